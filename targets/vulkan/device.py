"""What a device can do, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tvm.target import Target


class Feature(str, Enum):
    """An optional Vulkan ability that a kernel may depend on."""

    FLOAT16 = "shaderFloat16"
    FLOAT64 = "shaderFloat64"
    INT64 = "shaderInt64"
    STORAGE8 = "storageBuffer8BitAccess"
    STORAGE16 = "storageBuffer16BitAccess"
    BUFFER_ADDRESS = "bufferDeviceAddress"
    PRESERVE_NAN16 = "shaderSignedZeroInfNanPreserveFloat16"
    PRESERVE_NAN32 = "shaderSignedZeroInfNanPreserveFloat32"
    PRESERVE_NAN64 = "shaderSignedZeroInfNanPreserveFloat64"
    ROUND_TO_EVEN16 = "shaderRoundingModeRTEFloat16"


class DeviceClass(str, Enum):
    """Selects kernel configs. It never affects which kernels are correct."""

    DESKTOP = "desktop"
    MOBILE = "mobile"
    CPU = "cpu"


@dataclass(frozen=True)
class DeviceInfo:
    """Features and limits. The defaults are what Vulkan 1.1 guarantees."""

    name: str = "Vulkan 1.1 minimum"
    driver: str = ""
    device_class: DeviceClass = DeviceClass.MOBILE
    features: frozenset[Feature] = frozenset()
    subgroup_size: int = 1
    max_invocations: int = 128
    max_workgroup_size: tuple[int, int, int] = (128, 128, 64)
    max_shared_bytes: int = 16384
    max_push_constant_bytes: int = 128
    max_storage_buffers: int = 4
    max_storage_buffer_bytes: int = 1 << 27
    # Loop iterations that one invocation may run before the driver silently leaves its loops.
    loop_budget: int | None = None

    @classmethod
    def from_target(cls, target: Target) -> DeviceInfo:
        raise NotImplementedError
