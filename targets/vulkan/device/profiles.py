"""Two tables: devices to compile for without having one, and what drivers get wrong."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from targets.vulkan.device.info import DeviceClass, DeviceInfo, Feature, MmaShape

# The first three are floors that we chose. The vendors' rows are cautious figures for their recent GPUs,
# and have not been checked on one; each kernel is checked against the real device when it is loaded.
_MOBILE = DeviceInfo(
    name="mobile GPU", max_invocations=256, max_workgroup_size=(256, 256, 64), max_storage_buffers=16
)
_DESKTOP = DeviceInfo(
    name="desktop GPU",
    device_class=DeviceClass.DESKTOP,
    features=frozenset({Feature.INT64, Feature.STORAGE8, Feature.STORAGE16}),
    subgroup_size=32,
    max_invocations=1024,
    max_workgroup_size=(1024, 1024, 64),
    max_shared_bytes=32768,
    max_storage_buffers=31,
)
_RICH = _DESKTOP.features | {Feature.FLOAT16, Feature.SUBGROUP_ARITHMETIC}
_WITH_DOT = _RICH | {Feature.INTEGER_DOT}
_PHONE = frozenset({Feature.FLOAT16, Feature.STORAGE16})
_GIB = 1 << 30
# NVIDIA has had the first since Turing and AMD since RDNA3. Intel's Xe2 has the second.
_SQUARE, _FLAT = MmaShape(16, 16, 16), MmaShape(8, 16, 16)

PROFILES = {
    # The required limits of the Vulkan 1.1 specification.
    "minimum": DeviceInfo(),
    "mobile": _MOBILE,
    "desktop": replace(_DESKTOP, optional_mma_shapes=(_SQUARE, _FLAT)),
    "nvidia": replace(
        _DESKTOP,
        name="NVIDIA GPU",
        features=_WITH_DOT,
        max_shared_bytes=49152,
        max_storage_buffer_bytes=_GIB,
        optional_mma_shapes=(_SQUARE,),
    ),
    # Within what RADV reports for navi21 and navi31.
    "amd": replace(
        _DESKTOP,
        name="AMD GPU",
        features=_WITH_DOT,
        subgroup_size=64,
        max_storage_buffer_bytes=_GIB,
        optional_mma_shapes=(_SQUARE,),
    ),
    "intel": replace(
        _DESKTOP,
        name="Intel GPU",
        features=_WITH_DOT,
        max_invocations=512,
        max_workgroup_size=(512, 512, 64),
        optional_mma_shapes=(_FLAT,),
    ),
    "apple": replace(_DESKTOP, name="Apple GPU", device_class=DeviceClass.MOBILE, features=_RICH),
    "adreno": replace(_MOBILE, name="Adreno GPU", features=_PHONE, subgroup_size=64, max_shared_bytes=32768),
    "mali": replace(_MOBILE, name="Mali GPU", features=_PHONE, subgroup_size=16, max_shared_bytes=32768),
}

# What a driver says of a device, under Vulkan's names.
Report = Mapping[str, Any]
# Values of VkDriverId: AMD's two own drivers, Intel's and Mesa's for Intel, and Qualcomm's.
_AMD_DRIVERS, _INTEL_DRIVERS, _QUALCOMM_DRIVER = (1, 2), (5, 6), 8


def _is_old_lavapipe(report: Report) -> bool:
    """Its faults were seen on Mesa 22.3 and not on 26.2. The versions between are assumed to have them."""
    return report["driverName"] == "llvmpipe" and bool(re.match(r"Mesa (1\d|2[0-5])\.", report["driverInfo"]))


def _is_amds_own_before_rdna3(report: Report) -> bool:
    """RDNA3 was the first to have a dot product of signed by unsigned bytes."""
    is_rdna3 = report["integerDotProduct4x8BitPackedMixedSignednessAccelerated"]
    return report["driverID"] in _AMD_DRIVERS and not is_rdna3


def _is_intel_before_xe2(report: Report) -> bool:
    """Xe2 was the first to have no subgroups of 8."""
    return report["driverID"] in _INTEL_DRIVERS and report["minSubgroupSize"] < 16


def _without_tensor_cores(device: DeviceInfo) -> DeviceInfo:
    return replace(device, features=device.features - {Feature.COOPERATIVE_MATRIX}, mma_shapes=())


# Which devices have the fault, and the correction.
QUIRKS: list[tuple[Callable[[Report], bool], Callable[[DeviceInfo], DeviceInfo]]] = [
    # It counts loop iterations, and silently leaves at this limit.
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
    # They are slower than plain multiply-adds there (ggml).
    (_is_intel_before_xe2, _without_tensor_cores),
]


def with_quirks(device: DeviceInfo, report: Report) -> DeviceInfo:
    for applies, correct in QUIRKS:
        if applies(report):
            device = correct(device)
    return device
