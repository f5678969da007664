"""What a device can do, as plain data."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, replace
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple

from targets.vulkan.errors import UnsupportedError

if TYPE_CHECKING:
    from tvm.target import Target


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
    # Tensor cores. With the Vulkan memory model and all that shuffles need.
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
    # Of a profile: the shapes that some of its devices have, at the profile's subgroup size.
    optional_mma_shapes: tuple[MmaShape, ...] = ()
    # The most that it could hold. A profile states none.
    memory_bytes: int | None = None

    @property
    def matrix_shapes(self) -> tuple[tuple[int, int, int], ...]:
        """(M, N, K) of the products that take float16 and accumulate in float32."""
        return tuple(shape[:3] for shape in self.mma_shapes if shape == MmaShape(*shape[:3]))

    def with_tensor_cores(self, shape: MmaShape) -> DeviceInfo:
        """Those of a profile's devices that have this one of its optional shapes."""
        features = self.features | _TENSOR_CORE_FEATURES
        return replace(self, features=features, mma_shapes=(shape,), optional_mma_shapes=())

    def require_room(self, size: int) -> None:
        """Drivers that overcommit would grant such memory, and the system would then end the process."""
        if self.memory_bytes is not None and size > self.memory_bytes:
            raise UnsupportedError(
                f"The model needs at least {size >> 20} MiB, but {self.name} has "
                f"{self.memory_bytes >> 20} MiB. Use smaller shapes, a narrower precision or another device."
            )

    def to_json(self) -> dict[str, Any]:
        features = sorted(feature.value for feature in self.features)
        return asdict(self) | {"features": features, "matrix_shapes": self.matrix_shapes}

    @classmethod
    def from_target(cls, target: Target) -> DeviceInfo:
        """What `target` says of the device. A plain "vulkan" target has no optional feature."""
        attrs = target.attrs
        extras = dict(str(entry).partition("=")[::2] for entry in attrs.get("mattr", ()))
        threads = int(extras.get("max_invocations", attrs["max_num_threads"]))
        x, y, z = (int(attrs.get(f"max_block_size_{axis}", threads)) for axis in "xyz")
        device = replace(
            _UNSTATED,
            device_class=DeviceClass(extras.get("device_class", _UNSTATED.device_class)),
            features=frozenset(f for f in Feature if f.value in extras or attrs.get(_FLAGS.get(f, ""))),
            subgroup_size=int(extras.get("subgroup_size", 1)),
            max_invocations=threads,
            max_workgroup_size=(x, y, z),
            other_subgroup_sizes=tuple(json.loads(extras.get("other_subgroup_sizes", "[]"))),
        )
        stated: dict[str, Any] = {
            field: type(getattr(device, field))(attrs[key]) for field, key in _ATTRS.items() if key in attrs
        }
        stated |= {field: int(extras[field]) for field in _OPTIONAL_LIMITS if field in extras}
        for field in _SHAPE_LISTS:
            stated[field] = tuple(MmaShape(*shape) for shape in json.loads(extras.get(field, "[]")))
        return replace(device, **stated)

    def to_target(self) -> Target:
        """A TVM target that holds the whole record; `mattr` takes what the target kind has no field for."""
        from tvm.target import Target

        extras = [f.value for f in Feature if f in self.features and f not in _FLAGS]
        extras += [
            f"device_class={self.device_class.value}",
            f"subgroup_size={self.subgroup_size}",
            f"max_invocations={self.max_invocations}",
            *(
                f"{name}={json.dumps(getattr(self, name))}"
                for name in ("other_subgroup_sizes", *_SHAPE_LISTS)
            ),
        ]
        extras += [f"{field}={limit}" for field in _OPTIONAL_LIMITS if (limit := getattr(self, field))]
        # TVM's own schedules take these two as the size to launch, not as a limit.
        threads = min(256, self.max_invocations, self.max_workgroup_size[0])
        return Target(
            {
                "kind": "vulkan",
                "mattr": extras,
                "max_num_threads": threads,
                "max_threads_per_block": threads,
                # Above 1, TVM assumes an order of threads that Vulkan does not promise.
                "thread_warp_size": 1,
                **{f"max_block_size_{a}": n for a, n in zip("xyz", self.max_workgroup_size, strict=True)},
                **{key: getattr(self, field) for field, key in _ATTRS.items()},
                **{key: feature in self.features for feature, key in _FLAGS.items()},
            }
        )


_OPTIONAL_LIMITS = ("cores", "loop_budget", "memory_bytes")
_SHAPE_LISTS = ("mma_shapes", "optional_mma_shapes")
# The fields of TVM's target kind that hold our fields and features.
_ATTRS = {
    "name": "device_name",
    "driver": "driver_name",
    "max_shared_bytes": "max_shared_memory_per_block",
    "max_push_constant_bytes": "max_push_constants_size",
    "max_storage_buffers": "max_per_stage_descriptor_storage_buffer",
    "max_storage_buffer_bytes": "max_storage_buffer_range",
}
_FLAGS = {
    Feature.FLOAT16: "supports_float16",
    Feature.FLOAT64: "supports_float64",
    Feature.INT64: "supports_int64",
    Feature.INTEGER_DOT: "supports_integer_dot_product",
    Feature.STORAGE8: "supports_8bit_buffer",
    Feature.STORAGE16: "supports_16bit_buffer",
}

# TVM's own pipeline knows no limits on bindings. Where a target states none, compiling is lenient,
# and the runtime checks each kernel against the real device.
_UNSTATED = DeviceInfo(name="any Vulkan device", max_storage_buffers=1024, max_storage_buffer_bytes=1 << 31)
