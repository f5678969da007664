"""A compiled kernel and its interface: the one definition that emitter and runtime share."""

from __future__ import annotations

import base64
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from targets.vulkan.device.info import DeviceInfo, Feature, MmaShape
from targets.vulkan.errors import UnsupportedError
from targets.vulkan.plan.expression import Expr
from targets.vulkan.support.json_data import frozen

# Workgroups along one grid axis that every device can launch at once.
GUARANTEED_GRID = 65535
# The approximate size of a SPIR-V arithmetic instruction.
_BYTES_PER_INSTRUCTION = 20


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
    work: Expr = 0

    def check_fits(self, device: DeviceInfo) -> None:
        """Raise unless `device` has the features and limits that this kernel needs."""
        remedy = "Compile the model for this device, or choose another."
        if missing := self.features - device.features:
            names = ", ".join(sorted(feature.value for feature in missing))
            raise UnsupportedError(
                f"The kernel {self.name} needs {names}, which {device.name} lacks. {remedy}"
            )
        if self.subgroup_size not in (None, device.subgroup_size, *device.other_subgroup_sizes):
            raise UnsupportedError(
                f"The kernel {self.name} needs subgroups of {self.subgroup_size}, "
                f"but those of {device.name} have {device.subgroup_size}. {remedy}"
            )
        if self.matrix_shape and MmaShape(*self.matrix_shape, *self.matrix_types) not in device.mma_shapes:
            offered = [shape[:3] for shape in device.mma_shapes if shape[3:] == self.matrix_types]
            raise UnsupportedError(
                f"The kernel {self.name} needs cooperative matrices of {self.matrix_shape} for "
                f"{self.matrix_types[0]}, but {device.name} has {offered}. {remedy}"
            )
        pushed = 0 if self.arguments_in_buffer else self.argument_bytes
        needs = [
            (math.prod(self.workgroup_size), device.max_invocations, "invocations per workgroup"),
            (self.shared_bytes, device.max_shared_bytes, "bytes of shared memory"),
            (pushed, device.max_push_constant_bytes, "bytes of push constants"),
            (len(self.bindings) + self.arguments_in_buffer, device.max_storage_buffers, "storage buffers"),
        ]
        for axis, size, limit in zip("xyz", self.workgroup_size, device.max_workgroup_size, strict=True):
            needs.append((size, limit, f"invocations along {axis}"))
        if device.loop_budget is not None and isinstance(self.loop_iterations, int):
            needs.append((self.loop_iterations, device.loop_budget, "loop iterations per invocation"))
        for needed, limit, what in needs:
            if needed > limit:
                raise UnsupportedError(
                    f"The kernel {self.name} needs {needed} {what}, "
                    f"but {device.name} allows {limit}. {remedy}"
                )

    def fits(self, device: DeviceInfo) -> bool:
        try:
            self.check_fits(device)
        except UnsupportedError:
            return False
        return True

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {
            "spirv": base64.b64encode(self.spirv).decode(),
            "features": sorted(feature.value for feature in self.features),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Kernel:
        fields = {key: frozen(value) for key, value in data.items()}
        fields["spirv"] = base64.b64decode(data["spirv"])
        fields["features"] = frozenset(map(Feature, data["features"]))
        fields["bindings"] = tuple(Binding(**binding) for binding in data["bindings"])
        fields["scalars"] = tuple(Scalar(**scalar) for scalar in data["scalars"])
        if "work" not in fields:
            # Formats 1 and 2 count only iterations. None of those can run more than the whole code.
            instructions = len(fields["spirv"]) // _BYTES_PER_INSTRUCTION
            fields["work"] = ("*", ("+", fields["loop_iterations"], 1), instructions)
        return cls(**fields)
