"""The statements of multi-dispatch operators and kernels: loops, conditions, temporaries and stores."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tvm import tirx
from tvm.ir import Expr
from tvm.script.ir_builder import tirx as T

from relax_passes.ir.exprs import Size, is_one

Buffer = Any

# The annotation of a loop from `together`, and the most threads that share one. Every device has so many.
TOGETHER, TEAM_SIZE = "relax_passes.together", 128
# The scope of a team's buffers. In plain "shared", TVM would place barriers of its own, or fail to.
TEAM_SCOPE = "shared.x1"


def index(value: Any) -> Any:
    return tirx.IntImm("int64", value) if isinstance(value, int) else value


def unravel(flat: Any, sizes: Sequence[Any]) -> list[Any]:
    """Row-major indices of `flat`. They need not be in range unless it is."""
    # TVM cannot see that a batch of one needs no division by a symbolic size, which is slow to run.
    if len(sizes) > 1 and is_one(sizes[0]) and not all(isinstance(size, int | tirx.IntImm) for size in sizes):
        return [flat * 0, *unravel(flat, sizes[1:])]
    indices = []
    for size in reversed(sizes[1:]):
        indices.append(flat % size)
        flat = flat // size
    return [flat, *reversed(indices)] if sizes else []


@contextmanager
def for_each(sizes: Sequence[Size]) -> Iterator[list[Any]]:
    """A parallel loop over every index of `sizes`. It cannot nest."""
    sizes = [int(size) if isinstance(size, tirx.IntImm) else size for size in sizes]
    # Over no indices, the body is dead, but it must not divide by a constant zero.
    divisors = [max(size, 1) if isinstance(size, int) else size for size in sizes]
    with T.parallel(index(math.prod(sizes))) as flat:
        yield unravel(flat, divisors)


def together(count: int) -> Any:
    """A loop inside `for_each` that a team of threads (a workgroup) divides, with a barrier at its end.

    They exchange values through buffers in `TEAM_SCOPE`. Nothing may stand beside such loops but
    allocations and `repeat`, since each thread of the team would run it.
    """
    return T.serial(index(count), annotations={TOGETHER: True})


def repeat(count: Any) -> Any:
    """A loop that runs in order."""
    return T.serial(index(count).astype("int64"))


def vector_lanes(width: int) -> Any:
    """A loop over the lanes of one vector."""
    return T.vectorized(index(width)) if width > 1 else T.unroll(index(1))


@contextmanager
def when(*conditions: Any) -> Iterator[None]:
    with T.If(tirx.all(*conditions) if conditions else tirx.const(True, "bool")), T.Then():
        yield


def allocate(name: str, shape: Sequence[Size], dtype: str, scope: str = "local") -> Buffer:
    buffer = tirx.decl_buffer([index(size) for size in shape], dtype, name, scope=scope, layout=None)
    T.add_to_parent(tirx.AllocBuffer(buffer))
    return buffer


def scratch(shape: Sequence[Size], dtype: str) -> Buffer:
    """A temporary tensor, made outside `for_each`."""
    # It is accessed through a view, because TVM would otherwise shrink it to sizes that exist only inside a
    # kernel.
    storage = allocate("scratch", shape, str(dtype), "global")
    view = tirx.decl_buffer(storage.shape, str(dtype), "scratch", scope="global", layout=None)
    T.add_to_parent(tirx.DeclBuffer(view, data=storage.data))
    return view


def variable(initial: Expr) -> Buffer:
    """A thread's scalar variable inside `for_each`.

    Read it as `v[0]`, and set it with `assign(v, [0], …)`.
    """
    initial = index(initial)
    buffer = allocate("variable", [1], str(initial.ty))
    assign(buffer, [0], initial)
    return buffer


def assign(buffer: Buffer, indices: Sequence[Any], value: Any) -> None:
    value = tirx.const(value, str(buffer.dtype)) if isinstance(value, int | float) else value
    T.add_to_parent(tirx.BufferStore(buffer, value, [index(i) for i in indices]))


def let(value: Any) -> Any:
    """Names a value, so that using it twice does not repeat its expression."""
    return T.Bind(value)
