"""A compiled kernel and its interface: the one definition that emitter and runtime share."""

from __future__ import annotations

from dataclasses import dataclass

from targets.vulkan.device import Feature

# An integer expression as JSON data: a number, a name, or (operator, left, right).
# The operators are "+", "-", "*", "//" (floor), "%" (floor), "min" and "max".
IntExpr = int | str | tuple[str, "IntExpr", "IntExpr"]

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
    loop_iterations: IntExpr
