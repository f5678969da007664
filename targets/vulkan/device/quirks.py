"""What drivers get wrong, and how a device's record is corrected for it."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from targets.vulkan.device.info import DeviceClass, DeviceInfo, Feature

# What a driver says of a device, under Vulkan's names.
Report = Mapping[str, Any]
# Values of VkDriverId: AMD's two own drivers, Intel's and Mesa's for Intel, and Qualcomm's.
_AMD_DRIVERS, _INTEL_DRIVERS, _QUALCOMM_DRIVER = (1, 2), (5, 6), 8


def _is_old_lavapipe(report: Report) -> bool:
    """Whether the driver is lavapipe before Mesa 26.

    Its faults were seen on Mesa 22.3 and not on 26.2. The versions between are assumed to have them.
    """
    return report["driverName"] == "llvmpipe" and bool(re.match(r"Mesa (1\d|2[0-5])\.", report["driverInfo"]))


def _is_amds_own_before_rdna3(report: Report) -> bool:
    """Whether AMD's own driver runs a chip before RDNA3, the first with a mixed-sign byte dot product."""
    is_rdna3 = report["integerDotProduct4x8BitPackedMixedSignednessAccelerated"]
    return report["driverID"] in _AMD_DRIVERS and not is_rdna3


def _is_intel_before_xe2(report: Report) -> bool:
    """Whether the chip is Intel's and older than Xe2, the first to have no subgroups of 8."""
    return report["driverID"] in _INTEL_DRIVERS and report["minSubgroupSize"] < 16


def _without_tensor_cores(device: DeviceInfo) -> DeviceInfo:
    return replace(device, features=device.features - {Feature.COOPERATIVE_MATRIX}, mma_shapes=())


# Which devices have the fault, and the correction.
QUIRKS: list[tuple[Callable[[Report], bool], Callable[[DeviceInfo], DeviceInfo]]] = [
    # Old lavapipe counts loop iterations, and silently leaves loops at this limit.
    (_is_old_lavapipe, lambda device: replace(device, loop_budget=65535)),
    # `int64(thread index) < constant` takes the wrong branch. Emulated int64 is exact.
    (_is_old_lavapipe, lambda device: replace(device, features=device.features - {Feature.INT64})),
    # The CPU configs count on loads by address, which need int64 and are slow there even with it.
    (_is_old_lavapipe, lambda device: replace(device, device_class=DeviceClass.MOBILE)),
    # The next three are other projects' findings, which we have not tried.
    # Kernels with cooperative matrices break on Adreno (ncnn).
    (lambda report: report["driverID"] == _QUALCOMM_DRIVER, _without_tensor_cores),
    # These drivers report cooperative matrices on chips that have no tensor cores (ggml).
    (_is_amds_own_before_rdna3, _without_tensor_cores),
    # Cooperative matrices are slower than plain multiply-adds on these chips (ggml).
    (_is_intel_before_xe2, _without_tensor_cores),
]


def with_quirks(device: DeviceInfo, report: Report) -> DeviceInfo:
    for applies, correct in QUIRKS:
        if applies(report):
            device = correct(device)
    return device
