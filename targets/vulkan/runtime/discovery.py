"""Finds the machine's Vulkan devices and describes them."""

from __future__ import annotations

import os
import sys
import threading
from dataclasses import dataclass
from functools import cache
from typing import Any

from targets.vulkan.device.info import DeviceClass, DeviceInfo, Feature, MmaShape
from targets.vulkan.device.quirks import Report, with_quirks
from targets.vulkan.errors import DeviceError, InputError
from targets.vulkan.runtime import native

_LOADERS = {
    "darwin": ["libvulkan.1.dylib", "/opt/homebrew/lib/libvulkan.1.dylib", "libMoltenVK.dylib"],
    "win32": ["vulkan-1.dll"],
}

# VkPhysicalDeviceType, best first.
_DISCRETE, _INTEGRATED, _VIRTUAL, _OTHER, _CPU = _RANKING = (2, 1, 3, 0, 4)
# AMD, NVIDIA and Intel, whose integrated GPUs are small desktop GPUs.
_DESKTOP_VENDORS = (0x1002, 0x10DE, 0x8086)
_ROUNDING_INDEPENDENT_FOR_ALL_WIDTHS = 1
_COMPUTE_STAGE, _LOCAL_HEAP = 0x20, 1
# Bits of VkSubgroupFeatureFlags. Both need the basic operations too.
_SUBGROUP_OPERATIONS = {Feature.SUBGROUP_ARITHMETIC: 0b101, Feature.SUBGROUP_SHUFFLE: 0b10001}
# The values of VkComponentTypeKHR that kernels can use.
_COMPONENT_TYPES = {0: "float16", 1: "float32", 3: "int8", 5: "int32", 7: "uint8"}
_CORE_COUNTS = ("shaderSMCount", "activeComputeUnitCount", "shaderCoreCount")

_lock = threading.Lock()


@dataclass(frozen=True)
class PhysicalDevice:
    handle: Any
    info: DeviceInfo
    report: Report

    @property
    def shares_host_memory(self) -> bool:
        return self.report["deviceType"] in (_INTEGRATED, _CPU)


def switch(name: str, choices: tuple[str, ...]) -> str | None:
    """The value of one of our environment variables, if it is set."""
    value = os.environ.get(f"RELAX_VULKAN_{name}")
    if value and value not in choices:
        raise InputError(f"RELAX_VULKAN_{name} is {value!r}. Set it to {' or '.join(choices)}, or unset it.")
    return value or None


def list_devices() -> tuple[PhysicalDevice, ...]:
    """The usable devices, best first."""
    with _lock:
        return _discover()


def find_device(index: int) -> PhysicalDevice:
    devices = list_devices()
    if not devices:
        raise DeviceError(
            "No Vulkan 1.1 device was found. Install your GPU's Vulkan driver, or the software driver "
            "lavapipe (on Debian and Ubuntu: apt install mesa-vulkan-drivers). "
            "If VK_DRIVER_FILES is set, check the file that it names."
        )
    if not 0 <= index < len(devices):
        choices = "; ".join(f"{i}: {device.info.name}" for i, device in enumerate(devices))
        raise DeviceError(f"There is no Vulkan device {index}. Choose one of these. {choices}")
    return devices[index]


def refuse_if_forked() -> None:
    """Raise in a forked process.

    Call it before taking a lock, which a thread that the fork left behind may hold.
    """
    native.function("refuse_if_forked")()


def take_validation_messages() -> list[str]:
    """What the validation layer has said since the last call."""
    return [str(message) for message in native.function("take_validation_messages")()]


@cache
def _discover() -> tuple[PhysicalDevice, ...]:
    chosen = os.environ.get("RELAX_VULKAN_LOADER")
    loaders = [chosen] if chosen else _LOADERS.get(sys.platform, ["libvulkan.so.1", "libvulkan.so"])
    found = native.function("list_devices")(loaders, switch("VALIDATE", ("0", "1")) == "1")
    return tuple(
        PhysicalDevice(handle, describe(report), report)
        for handle, report in sorted(found, key=lambda entry: _RANKING.index(entry[1]["deviceType"]))
    )


def _memory(report: Report) -> int:
    """The device's memory in bytes. Software drivers state a nominal heap, and use the host's."""
    if report["deviceType"] == _CPU and hasattr(os, "sysconf"):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    is_discrete = report["deviceType"] == _DISCRETE
    return sum(size for flags, size in report["memoryHeaps"] if flags & _LOCAL_HEAP or not is_discrete)


def _features(report: Report) -> frozenset[Feature]:
    features = {feature for feature in Feature if report.get(feature.value)}
    for feature, bits in _SUBGROUP_OPERATIONS.items():
        if report["supportedOperations"] & bits == bits and report["supportedStages"] & _COMPUTE_STAGE:
            features.add(feature)
    if not report["computeFullSubgroups"]:
        features.discard(Feature.SUBGROUP_SHUFFLE)
    if not report["vulkanMemoryModel"] or Feature.SUBGROUP_SHUFFLE not in features:
        features.discard(Feature.COOPERATIVE_MATRIX)
    if all(report[f"shaderRoundingModeRTEFloat{bits}"] for bits in (16, 32, 64)):
        features.add(Feature.ROUND_TO_EVEN)
    if report["roundingModeIndependence"] != _ROUNDING_INDEPENDENT_FOR_ALL_WIDTHS:
        features.discard(Feature.ROUND_TO_EVEN16)
    return frozenset(features)


def _device_class(report: Report) -> DeviceClass:
    if report["deviceType"] == _CPU:
        return DeviceClass.CPU
    is_desktop = report["deviceType"] == _DISCRETE or report["vendorID"] in _DESKTOP_VENDORS
    return DeviceClass.DESKTOP if is_desktop else DeviceClass.MOBILE


def _other_subgroup_sizes(report: Report) -> tuple[int, ...]:
    if not (report["subgroupSizeControl"] and report["requiredSubgroupSizeStages"] & _COMPUTE_STAGE):
        return ()
    sizes = (report["minSubgroupSize"] << shift for shift in range(8))
    return tuple(n for n in sizes if n <= report["maxSubgroupSize"] and n != report["subgroupSize"])


def _mma_shapes(report: Report) -> tuple[MmaShape, ...]:
    shapes = [
        MmaShape(m, n, k, *(_COMPONENT_TYPES[code] for code in types))
        for m, n, k, *types in report["mmaShapes"]
        if all(code in _COMPONENT_TYPES for code in types)
    ]
    return tuple(dict.fromkeys(shapes))


def describe(report: Report) -> DeviceInfo:
    """Our record, from the properties and features that a driver reports under their Vulkan names."""
    features = _features(report)
    x, y, z = report["maxComputeWorkGroupSize"]
    device = DeviceInfo(
        name=str(report["deviceName"]),
        driver=f"{report['driverName']} {report['driverInfo']}".strip(),
        device_class=_device_class(report),
        features=features,
        subgroup_size=report["subgroupSize"],
        other_subgroup_sizes=_other_subgroup_sizes(report),
        cores=max(report[name] for name in _CORE_COUNTS) or None,
        max_invocations=report["maxComputeWorkGroupInvocations"],
        max_workgroup_size=(x, y, z),
        max_shared_bytes=report["maxComputeSharedMemorySize"],
        max_push_constant_bytes=report["maxPushConstantsSize"],
        max_storage_buffers=report["maxPerStageDescriptorStorageBuffers"],
        max_storage_buffer_bytes=report["maxStorageBufferRange"],
        mma_shapes=_mma_shapes(report) if Feature.COOPERATIVE_MATRIX in features else (),
        memory_bytes=_memory(report) or None,  # RADV's stand-in for a chip has none
    )
    return with_quirks(device, report)
