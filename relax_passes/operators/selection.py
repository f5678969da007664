"""Operators whose result has a size that depends on the data."""

from typing import Any, NamedTuple

from tvm import relax, te, tirx
from tvm.ir import Expr

from relax_passes.ir.compute import (
    Indices,
    Scalar,
    checked_axis,
    compute,
    dtype,
    elementwise,
    emitted,
    int64,
    picked,
    reshaped,
    sizes,
)
from relax_passes.ir.multi_dispatch import emit_multi_dispatch
from relax_passes.ir.run_time import sizes_from
from relax_passes.ir.sizes import is_empty, product, without
from relax_passes.ir.statements import assign, for_each, let, repeat, unravel, variable, when
from relax_passes.operators.indexing import scatter_elements
from relax_passes.operators.scans import scan
from relax_passes.operators.sorting import argsort, comparable, is_below


def _positions(builder: relax.BlockBuilder, data: Expr) -> Expr:
    """The flat positions of the elements that are not zero."""
    length = product(sizes(data))
    if is_empty([length]):
        return builder.emit(relax.op.zeros([0], "int64"))

    def flag(value: Scalar) -> Scalar:
        return tirx.Select(value.equal(tirx.const(0, dtype(value))), 0, 1)

    def total(_at: Indices, sums: te.Tensor) -> Scalar:
        return tirx.if_then_else(int64(length) > 0, int64(sums(length - 1)), int64(0))

    def body(marks: Any, sums: Any, result: Any) -> None:
        with for_each(marks.shape) as (at,), when(marks[at] > 0):
            assign(result, [int64(sums[at] - 1)], at)

    flags = elementwise(builder, "is_nonzero", flag, reshaped(builder, data, [length]))
    counts = scan(builder, flags, 0)
    result_type = relax.TensorType(
        sizes_from(builder, compute(builder, "count", [1], total, counts)), "int64"
    )
    return emit_multi_dispatch(builder, "nonzero", body, [flags, counts], [result_type])


def nonzero(builder: relax.BlockBuilder, data: Expr) -> Expr:
    """The indices of the nonzero elements: a row for each axis, and a column for each element."""
    data = emitted(builder, data)
    shape = sizes(data)
    positions = _positions(builder, data)
    if is_empty(shape) or not shape:
        return builder.emit(relax.op.zeros([len(shape), *sizes(positions)], "int64"))

    def element(at: Indices, flat: te.Tensor) -> Scalar:
        return picked(unravel(flat(at[1]), shape), at[0])

    return compute(builder, "unravel", [len(shape), *sizes(positions)], element, positions)


def compress(builder: relax.BlockBuilder, data: Expr, mask: Expr, axis: int) -> Expr:
    return _take(builder, data, _positions(builder, emitted(builder, mask)), axis)


def _take(builder: relax.BlockBuilder, data: Expr, indices: Expr, axis: int = 0) -> Expr:
    return builder.emit(relax.op.take(data, indices, axis, mode="wrap"))


class Unique(NamedTuple):
    values: Expr
    first_indices: Expr
    inverse: Expr
    counts: Expr


def unique(
    builder: relax.BlockBuilder, data: Expr, axis: int | None = None, ascending: bool = True
) -> Unique:
    """The distinct elements, or slices along `axis`: ascending, or else in the order that they come."""
    data = emitted(builder, data)
    if axis is None:
        data = reshaped(builder, data, [product(sizes(data))])
        keys = comparable(builder, data)
    else:
        keys = _ranks_of_slices(builder, data, checked_axis(axis, len(sizes(data))))
    (length,) = sizes(keys)
    order = argsort(builder, keys, 0)
    if is_empty([length]):
        return Unique(data, order, order, order)

    def starts_run(at: Indices, ordered: te.Tensor) -> Scalar:
        return tirx.Select(at[0] > 0, is_below(ordered(tirx.max(at[0] - 1, 0)), ordered(at[0])), 1)

    def run_length(at: Indices, first: te.Tensor) -> Scalar:
        return tirx.if_then_else(at[0] + 1 < first.shape[0], first(at[0] + 1), int64(length)) - first(at[0])

    flags = compute(builder, "starts_run", [length], starts_run, _take(builder, keys, order))
    starts = _positions(builder, flags)
    first_indices = _take(builder, order, starts)
    counts = compute(builder, "runs", sizes(starts), run_length, starts)
    runs = elementwise(builder, "run", lambda count: int64(count) - 1, scan(builder, flags, 0))
    inverse = scatter_elements(builder, order, order, runs, 0)
    if not ascending:
        arrival = argsort(builder, first_indices, 0)
        first_indices = _take(builder, first_indices, arrival)
        counts = _take(builder, counts, arrival)
        inverse = _take(builder, argsort(builder, arrival, 0), inverse)
    return Unique(_take(builder, data, first_indices, axis or 0), first_indices, inverse, counts)


def _ranks_of_slices(builder: relax.BlockBuilder, data: Expr, axis: int) -> Expr:
    """For each slice, how many come before it in dictionary order."""
    shape = sizes(data)
    moved = relax.op.permute_dims(data, [axis, *without(range(len(shape)), axis)])
    rows = reshaped(builder, moved, [shape[axis], product(without(shape, axis))])

    def body(source: Any, result: Any) -> None:
        with for_each(result.shape) as (row,):
            rank = variable(tirx.const(0, "int32"))
            with repeat(source.shape[0]) as other:
                order = variable(tirx.const(0, "int32"))
                with repeat(source.shape[1]) as column, when(order[0].equal(0)):
                    a, b = let(source[other, column]), let(source[row, column])
                    assign(order, [0], is_below(a, b) - is_below(b, a))
                assign(rank, [0], rank[0] + tirx.max(order[0], 0))
            assign(result, [row], rank[0])

    result_type = relax.TensorType([shape[axis]], "int32")
    return emit_multi_dispatch(builder, "rank_slices", body, [rows], [result_type])
