"""What a device can do, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from enum import Enum
from typing import Any, NamedTuple

from targets.vulkan.errors import UnsupportedError
from targets.vulkan.support.json_data import frozen


class Feature(str, Enum):
    """An optional Vulkan ability that a kernel may depend on."""

    FLOAT16 = "shaderFloat16"
    FLOAT64 = "shaderFloat64"
    INT8 = "shaderInt8"
    INT64 = "shaderInt64"
    STORAGE8 = "storageBuffer8BitAccess"
    STORAGE16 = "storageBuffer16BitAccess"
    BUFFER_ADDRESS = "bufferDeviceAddress"
    PRESERVE_NAN16 = "shaderSignedZeroInfNanPreserveFloat16"
    PRESERVE_NAN32 = "shaderSignedZeroInfNanPreserveFloat32"
    PRESERVE_NAN64 = "shaderSignedZeroInfNanPreserveFloat64"
    # Rounding to even can be set for float16 alone, or for floats of all widths together.
    ROUND_TO_EVEN16 = "shaderRoundingModeRTEFloat16"
    ROUND_TO_EVEN = "shaderRoundingModeRTE"
    INTEGER_DOT = "shaderIntegerDotProduct"
    # Basic and arithmetic subgroup operations in compute shaders.
    SUBGROUP_ARITHMETIC = "subgroupArithmetic"
    # Shuffles in compute shaders, with full subgroups of a known size.
    SUBGROUP_SHUFFLE = "subgroupShuffle"
    # Tensor cores. This implies the Vulkan memory model and all that shuffles need.
    COOPERATIVE_MATRIX = "cooperativeMatrix"


class DeviceClass(str, Enum):
    """Selects kernel configs. It never affects which kernels are correct."""

    DESKTOP = "desktop"
    MOBILE = "mobile"
    CPU = "cpu"


class MmaShape(NamedTuple):
    """A product that a subgroup does on tensor cores: accumulator[m, n] += a[m, k] · b[k, n]."""

    m: int
    n: int
    k: int
    a: str = "float16"
    b: str = "float16"
    accumulator: str = "float32"


# Kernels index tensors with signed 32-bit integers.
MAX_ELEMENTS = 2**31 - 1
_TENSOR_CORE_FEATURES = {Feature.COOPERATIVE_MATRIX, Feature.SUBGROUP_SHUFFLE, Feature.FLOAT16}


@dataclass(frozen=True)
class DeviceInfo:
    """Features and limits. The defaults are what Vulkan 1.1 guarantees."""

    name: str = "Vulkan 1.1 minimum"
    driver: str = ""
    device_class: DeviceClass = DeviceClass.MOBILE
    features: frozenset[Feature] = frozenset()
    subgroup_size: int = 1
    # The other sizes that a kernel may ask for.
    other_subgroup_sizes: tuple[int, ...] = ()
    # NVIDIA's multiprocessors, AMD's compute units or Arm's shader cores, where the driver reports them.
    cores: int | None = None
    max_invocations: int = 128
    max_workgroup_size: tuple[int, int, int] = (128, 128, 64)
    max_shared_bytes: int = 16384
    max_push_constant_bytes: int = 128
    max_storage_buffers: int = 4
    max_storage_buffer_bytes: int = 1 << 27
    # Loop iterations that one invocation may run before the driver silently leaves its loops.
    loop_budget: int | None = None
    mma_shapes: tuple[MmaShape, ...] = ()
    # For a profile: the shapes that only some of its devices have, at the profile's subgroup size.
    optional_mma_shapes: tuple[MmaShape, ...] = ()
    # The most memory that the device could hold. A profile states none.
    memory_bytes: int | None = None

    @property
    def matrix_shapes(self) -> tuple[tuple[int, int, int], ...]:
        """(M, N, K) of the products that take float16 and accumulate in float32."""
        return tuple(shape[:3] for shape in self.mma_shapes if shape == MmaShape(*shape[:3]))

    def with_tensor_cores(self, shape: MmaShape) -> DeviceInfo:
        """The record for those of a profile's devices that have `shape`, one of its optional shapes."""
        features = self.features | _TENSOR_CORE_FEATURES
        return replace(self, features=features, mma_shapes=(shape,), optional_mma_shapes=())

    def require_room(self, size: int) -> None:
        """Refuse a size beyond the device's memory.

        Drivers that overcommit would grant it, and the system would then end the process.
        """
        if self.memory_bytes is not None and size > self.memory_bytes:
            raise UnsupportedError(
                f"The model needs at least {size >> 20} MiB, but {self.name} has "
                f"{self.memory_bytes >> 20} MiB. Use smaller shapes, a narrower precision or another device."
            )

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> DeviceInfo:
        """The record as librvk gives it."""
        fields = {key: frozen(value) for key, value in data.items()}
        fields["device_class"] = DeviceClass(data["device_class"])
        fields["features"] = frozenset(map(Feature, data["features"]))
        fields["mma_shapes"] = tuple(MmaShape(*shape) for shape in data["mma_shapes"])
        return cls(**fields)

    def to_json(self) -> dict[str, Any]:
        features = sorted(feature.value for feature in self.features)
        return asdict(self) | {"features": features, "matrix_shapes": self.matrix_shapes}
