"""A compiled kernel and its interface: what the emitter tells the runtime."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from targets.vulkan.device.info import Feature
from targets.vulkan.plan.expression import Expr
from targets.vulkan.support.json_data import frozen

# Workgroups along one grid axis that every device can launch at once.
GUARANTEED_GRID = 65535


@dataclass(frozen=True)
class Binding:
    """A tensor argument. Argument `i` is storage buffer `i` of descriptor set 0.

    Kernels read whole 16-byte vectors and may read element 0 of an empty tensor, so the bound
    range is the tensor's size rounded up to a non-zero multiple of 16 bytes.
    """

    dtype: str
    reads: bool
    writes: bool
    # Where in the argument block the kernel also wants the tensor's 64-bit device address.
    address_offset: int | None = None


@dataclass(frozen=True)
class Scalar:
    """A scalar argument, stored little-endian at `offset` of the argument block.

    `dtype` is int32, uint32, int64, uint64, float32 or float64. Narrower types and bool
    arrive widened to one of these.
    """

    name: str
    dtype: str
    offset: int


@dataclass(frozen=True)
class Kernel:
    """A SPIR-V 1.3 module with the entry point `main`, and how to call it.

    A call passes the tensors, then the scalars, then one extent for each of `launch_params`.
    """

    name: str
    spirv: bytes
    bindings: tuple[Binding, ...]
    scalars: tuple[Scalar, ...]
    # TVM's thread tags. The "blockIdx.*" extents are the grid; a missing axis is 1.
    launch_params: tuple[str, ...]
    workgroup_size: tuple[int, int, int]
    shared_bytes: int
    features: frozenset[Feature]
    # Size of the argument block, counted from offset 0.
    argument_bytes: int
    # False: the block is the push constants. True: it is the storage buffer after the tensors.
    arguments_in_buffer: bool
    # The grid may pass GUARANTEED_GRID, and is then launched in pieces. Push constant bytes 0 to 12
    # take the first workgroup of each piece as three uint32. Argument offsets then start at 16.
    takes_grid_origin: bool
    # Upper bound on the counted-loop iterations of one invocation; names are those of `scalars`.
    loop_iterations: Expr
    # If set, the kernel is built with full subgroups of exactly this size.
    subgroup_size: int | None = None
    # (M, N, K) of the cooperative matrices that it uses, and the types of A, B and the accumulator.
    matrix_shape: tuple[int, int, int] | None = None
    matrix_types: tuple[str, str, str] = ("float16", "float16", "float32")
    # Upper bound on the operations of one invocation, each about as long as a multiply-add.
    # Kernels of formats 1 and 2 have none, and the runtime estimates it.
    work: Expr | None = 0

    def interface(self) -> dict[str, Any]:
        """All but the code, as JSON data."""
        fields = vars(self) | {name: list(map(vars, getattr(self, name))) for name in ("bindings", "scalars")}
        return fields | {"spirv": None, "features": sorted(feature.value for feature in self.features)}

    @classmethod
    def from_interface(cls, data: Mapping[str, Any], spirv: bytes) -> Kernel:
        fields: dict[str, Any] = {"work": None} | {key: frozen(value) for key, value in data.items()}
        fields["spirv"] = spirv
        fields["features"] = frozenset(map(Feature, data["features"]))
        fields["bindings"] = tuple(Binding(**binding) for binding in data["bindings"])
        fields["scalars"] = tuple(Scalar(**scalar) for scalar in data["scalars"])
        return cls(**fields)

    def to_json(self) -> dict[str, Any]:
        return self.interface() | {"spirv": base64.b64encode(self.spirv).decode()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Kernel:
        return cls.from_interface(data, base64.b64decode(data["spirv"]))
