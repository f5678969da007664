"""Shorthand for writing kernels with TVM's IR builder. All indices are int64 until TVM narrows them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from tvm import tirx
from tvm.script.ir_builder import tirx as T

from relax_passes.ir.sizes import ceil_div as ceil_div
from relax_passes.ir.statements import allocate as allocate
from relax_passes.ir.statements import assign as assign
from relax_passes.ir.statements import index as index
from relax_passes.ir.statements import let as let
from relax_passes.ir.statements import unravel as unravel
from relax_passes.ir.statements import vector_lanes as vector_lanes
from relax_passes.ir.statements import when as when

# A TIR expression or a Python number. TVM's expression classes carry no static types.
Expr = Any
Buffer = Any

# Scalars in a vector load.
LANES = 4


def fixed(size: Expr) -> Expr:
    """The size as a Python int if it is constant, and otherwise unchanged."""
    return int(size) if isinstance(size, tirx.IntImm) else size


def symbolic_product(sizes: Sequence[Expr]) -> Expr:
    return math.prod(size for size in map(fixed, sizes) if not isinstance(size, int))


def round_up(size: Expr, step: int) -> Expr:
    return ceil_div(size, step) * step


def divides(step: int, size: Expr) -> bool:
    size = fixed(size)
    return step == 1 or (isinstance(size, int) and size % step == 0)


def zero_unless(conditions: Sequence[Expr], value: Expr) -> Expr:
    return tirx.if_then_else(tirx.all(*conditions), value, tirx.const(0, value.ty)) if conditions else value


def serial(extent: Expr) -> Any:
    return T.serial(index(extent))


@contextmanager
def unrolled(*extents: int) -> Iterator[Any]:
    """Nested loops that the SPIR-V emitter unrolls, so that registers get constant indices."""
    with ExitStack() as stack:
        counters = [stack.enter_context(T.unroll(index(extent))) for extent in extents]
        yield counters[0] if len(counters) == 1 else counters


@contextmanager
def launch(grid: Sequence[Expr], threads: int) -> Iterator[tuple[list[Expr], Expr]]:
    """Open one dispatch, and yield the workgroup's indices and the thread's index within it."""
    with ExitStack() as stack:
        axes = zip("xyz", grid, strict=False)
        group = [stack.enter_context(T.launch_thread(f"blockIdx.{axis}", index(n))) for axis, n in axes]
        yield group, stack.enter_context(T.launch_thread("threadIdx.x", index(threads)))


@contextmanager
def thread_for_each(sizes: Sequence[Expr], threads: int) -> Iterator[list[Expr]]:
    """One dispatch with a thread for each index of `sizes`, the last axis varying fastest."""
    total = math.prod(map(fixed, sizes))
    with launch([ceil_div(total, threads)], threads) as ((group,), thread):
        flat = group * threads + thread
        with when(flat < total):
            yield unravel(flat, sizes)


def fill(buffer: Buffer, value: float) -> None:
    shape = [int(size) for size in buffer.shape]
    with unrolled(math.prod(shape)) as flat:
        assign(buffer, unravel(flat, shape), tirx.const(value, str(buffer.dtype)))


def barrier() -> None:
    T.evaluate(tirx.call_intrin("int32", "tirx.tvm_storage_sync", "shared"))


def subgroup_barrier() -> None:
    """Emit a subgroup barrier.

    Keep it out of branches: lavapipe goes wrong when subgroups reach different ones.
    """
    T.evaluate(tirx.call_extern("int32", "subgroup_barrier"))


def combined_by_shuffles(value: Expr, combine: Callable[[Expr, Expr], Expr], stride: int, count: int) -> Expr:
    """A butterfly all-reduce over `count` threads of a subgroup, `stride` apart. Both are powers of two."""
    for step in range(count.bit_length() - 1):
        own = let(value)
        value = combine(own, let(tirx.call_extern(str(value.ty), "shuffle_xor", own, stride << step)))
    return value


def vector_count(size: Expr, width: int) -> Expr:
    """The vectors of `width` that cover an axis and the padding that it has when packed."""
    return ceil_div(size, LANES) * (LANES // width)
