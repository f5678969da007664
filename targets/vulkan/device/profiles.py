"""Devices to compile for without having one."""

from __future__ import annotations

from dataclasses import replace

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
