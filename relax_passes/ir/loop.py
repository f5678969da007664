"""Loops that stay rolled. Relax has none, so one is a branch whose body lies between two marker calls.

The passes see an ordinary branch, which is taken if the loop runs at all. Only a back end that knows the
markers can run it: it repeats what lies between them.
"""

from __future__ import annotations

from collections.abc import Sequence

from tvm import relax
from tvm.ir import Expr, Type, Var

from relax_passes.ir.compute import dtype, int64, sizes
from relax_passes.ir.exprs import Size
from relax_passes.ir.multi_dispatch import multi_dispatch_call
from relax_passes.ir.statements import Buffer, assign, for_each

# (shape [count], *first states) -> (shape [iteration], *states)
BEGIN = "relax_passes.loop.begin"
# (shape [iteration, capacity], row) -> a tensor with room for this row, which keeps the earlier iterations'
ROWS = "relax_passes.loop.rows"
# (whether to go on, or an empty shape for always, *next states, *rows) -> (*last states, *rows)
END = "relax_passes.loop.end"


def begin_loop(
    builder: relax.BlockBuilder, count: Size, first: Sequence[Expr], shapes: Sequence[Sequence[Size]]
) -> tuple[Var, list[Var]]:
    """Start a loop of at least one iteration and at most `count`. It gives the iteration and the states.

    The states have these `shapes`, in which a new symbol stands for a size that may change.
    """
    types = [relax.ShapeType(ndim=1), *map(_without_sizes, first)]
    header = _marker(builder, BEGIN, [relax.ShapeExpr([int64(count)]), *first], relax.TupleType(types))
    iteration = Var(builder.get_unique_name("iteration"), "int64")
    builder.match_cast(builder.emit(header[0]), relax.ShapeType([iteration]))
    states = [
        builder.match_cast(builder.emit(header[index]), relax.TensorType(list(shape), dtype(state)), "state")
        for index, (state, shape) in enumerate(zip(first, shapes, strict=True), 1)
    ]
    return iteration, states


def append_row(builder: relax.BlockBuilder, iteration: Var, row: Expr, capacity: Size) -> Expr:
    """This iteration's `row` after the earlier ones. When room runs out, it is made for `capacity` rows."""
    numbers = relax.ShapeExpr([iteration, int64(capacity)])
    rows = _marker(builder, ROWS, [numbers, row], relax.TensorType([iteration + 1, *sizes(row)], dtype(row)))

    def write(target: Buffer, source: Buffer) -> None:
        with for_each(source.shape) as at:
            assign(target, [iteration, *at], source[tuple(at)])

    return builder.emit(multi_dispatch_call(builder, "append_row", write, [rows, row], [], updated=[0]))


def end_loop(builder: relax.BlockBuilder, goes_on: Expr | None, results: Sequence[Expr]) -> Expr:
    """End the loop's body. `results` are the next states, and then the tensors from `append_row`."""
    condition = relax.ShapeExpr([]) if goes_on is None else goes_on
    return _marker(builder, END, [condition, *results], relax.TupleType(list(map(_without_sizes, results))))


def _marker(builder: relax.BlockBuilder, name: str, arguments: Sequence[Expr], ty: Type) -> Expr:
    return builder.emit(relax.call_pure_packed(name, *arguments, ty_args=ty))


def _without_sizes(tensor: Expr) -> relax.TensorType:
    return relax.TensorType(ndim=len(sizes(tensor)), dtype=dtype(tensor))
