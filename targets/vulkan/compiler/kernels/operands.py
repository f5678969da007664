"""How a family reads and writes tensors. `Operand` and `Result` hide fused operators and memory layouts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import tvm
from tvm import tirx

from relax_passes.ir.exprs import is_one, substitute, variables
from relax_passes.ir.search import find_all
from relax_passes.ir.sizes import ravel, replaced
from targets.vulkan.compiler.kernels.quantized import QuantizedWeight
from targets.vulkan.compiler.kernels.tir import (
    LANES,
    Buffer,
    Expr,
    allocate,
    assign,
    divides,
    fixed,
    index,
    unrolled,
    vector_lanes,
    when,
    zero_unless,
)

Indices = Sequence[Expr]
_LOAD_BITS = 128
# The most elements in a load.
_MAX_VECTOR_WIDTH = 32
# What a symbolic size counts as when strides are measured.
_SOME_SIZE = 1024


def below(position: Expr, limit: Expr) -> Expr:
    """`position < limit`, in a form that is the same for all lanes of a vector where it can be."""
    step = math.gcd(limit, _MAX_VECTOR_WIDTH) if isinstance(limit := fixed(limit), int) else 1
    return position // step < limit // step if step >= LANES else position < limit


@dataclass(frozen=True)
class Layout:
    """How an operand that is seen as rows by K lies in memory."""

    bits: int
    # Whether consecutive k are adjacent in memory. Otherwise consecutive rows are.
    is_k_major: bool = True
    # Whether consecutive rows are at most one load apart, as in a weight's panels.
    has_adjacent_rows: bool = False

    @property
    def per_load(self) -> int:
        return _LOAD_BITS // self.bits

    @property
    def k_per_load(self) -> int:
        return self.per_load if self.is_k_major else 1


@dataclass(frozen=True)
class Operand:
    shape: Sequence[Expr]
    dtype: str
    read: Callable[[Indices], Expr]
    # Indices past `shape` and inside this may be read, and give zero.
    padded_shape: Sequence[Expr] | None = None
    # Set for a quantized weight, whose codes and scales a kernel may also read separately.
    quantized: QuantizedWeight | None = None

    def layout(self, row_axis: int | None, k_axis: int) -> Layout:
        """How the operand lies in memory.

        This only affects speed, so it is guessed from the first tensor behind the fused operators.
        """
        bits, strides = (self.quantized.words if self.quantized else self)._storage
        row = math.inf if row_axis is None else strides[row_axis]
        k = strides[k_axis]
        is_k_major = k <= max(1, row)
        stored_bits = self.quantized.grouping.loaded_bits if self.quantized else bits
        return Layout(stored_bits, is_k_major, not is_k_major or row * bits <= _LOAD_BITS)

    @cached_property
    def _storage(self) -> tuple[int, list[float]]:
        """The bits of a stored element, and each axis's stride in elements."""
        axes = [tirx.Var("axis", "int64") for _ in self.shape]
        loads = find_all(self.read(axes), tvm.ir.TensorLoad)
        if not loads:
            return 32, [math.inf] * len(axes)
        position = index(ravel(list(loads[0].indices), list(loads[0].source.shape)))
        origin = dict.fromkeys(variables(position), index(_SOME_SIZE)) | dict.fromkeys(axes, index(0))

        def stride(axis: tirx.Var, size: Expr) -> float:
            step = substitute(position, origin | {axis: index(1)}) - substitute(position, origin)
            return (
                math.inf
                if is_one(size)
                else abs(getattr(tvm.sym.Analyzer().simplify(step), "value", math.inf))
            )

        return max(8, loads[0].ty.dtype.bits), list(map(stride, axes, self.shape))

    def load(self, indices: Indices) -> Expr:
        return self.read([index(i) for i in indices])

    def load_or_zero(self, indices: Indices, *axes: int, only_if: Sequence[Expr] = ()) -> Expr:
        """Load an element, or zero where an index on one of `axes` is past the end.

        TVM drops the bounds checks that it can prove.
        """
        limits = self.padded_shape or self.shape
        inside = [below(index(indices[axis]), limits[axis]) for axis in axes]
        return zero_unless([*only_if, *inside], self.load(indices))

    def load_broadcast(self, indices: Indices) -> Expr:
        """Load at the indices of a larger tensor, by NumPy's broadcasting rules."""
        return self.load(self.broadcast(indices))

    def broadcast(self, indices: Indices) -> list[Expr]:
        own = indices[len(indices) - len(self.shape) :]
        return [0 if is_one(size) else i for i, size in zip(own, self.shape, strict=True)]


@dataclass(frozen=True)
class Result:
    shape: Sequence[Expr]
    # The type of the values that the family gives, before the fused operators.
    dtype: str
    buffer: Buffer
    # The fused epilogue, which takes an element's indices and value, or its value in each of several slices.
    finish: Callable[..., Expr]
    # The axis that is stored last and padded to whole vectors, if any.
    packed_axis: int | None = None

    @classmethod
    def plain(cls, buffer: Buffer, shape: Sequence[Expr]) -> Result:
        return cls(shape, str(buffer.dtype), buffer, lambda _, value: value)

    @property
    def stored_bits(self) -> int:
        return int(tvm.DataType(str(self.buffer.dtype)).bits)

    @property
    def storage_order(self) -> list[int]:
        return storage_order(len(self.shape), self.packed_axis)

    def store(self, indices: Indices, value: Expr) -> None:
        """Store one element of a tensor that is not packed."""
        indices = [index(i) for i in indices]
        assign(self.buffer, indices, self.finish(indices, value.astype(self.dtype)))

    def store_vector(
        self,
        indices: Indices,
        axis: int,
        value: Callable[[Expr], Expr],
        width: int = LANES,
        other_slices: Sequence[Callable[[Expr], Expr]] = (),
    ) -> None:
        """Store `value(lane)` at the `width` elements from `indices` along `axis`.

        The vector is one of those that `vector_count` counts, so its lanes may be past the end.
        """
        size = self.shape[axis]
        first = index(indices[axis])
        is_whole = divides(LANES, size)
        is_padded = axis == self.packed_axis
        assert is_padded or self.packed_axis is None, "only a vector along the packed axis fills its padding"
        finished = allocate("finished", [width], str(self.buffer.dtype))
        with unrolled(width) as lane:
            position = first + lane if is_whole else tirx.min(first + lane, size - 1)
            at = [index(i) for i in replaced(indices, axis, position)]
            element = self.finish(at, *(each(lane).astype(self.dtype) for each in (value, *other_slices)))
            assign(finished, [lane], element if is_whole else zero_unless([first + lane < size], element))

        def put(lane: Expr) -> None:
            at = replaced(indices, axis, first + lane)
            assign(self.buffer, [at[other] for other in self.storage_order], finished[lane])

        if is_padded or (is_whole and axis == len(self.shape) - 1):
            with vector_lanes(width) as lane:
                put(lane)
        else:
            with unrolled(width) as lane, when(below(first + lane, size)):
                put(lane)


def storage_order(rank: int, packed_axis: int | None) -> list[int]:
    return sorted(range(rank), key=lambda axis: axis == packed_axis)


def buffer_operand(buffer: Buffer, shape: Sequence[Expr], packed_axis: int | None = None) -> Operand:
    order = storage_order(len(shape), packed_axis)

    def read(indices: Indices) -> Expr:
        return tirx.BufferLoad(buffer, [indices[axis] for axis in order])

    if packed_axis is None:
        return Operand(shape, str(buffer.dtype), read)
    return Operand(shape, str(buffer.dtype), read, replaced(shape, packed_axis, buffer.shape[-1]))
