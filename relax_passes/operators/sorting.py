"""Sorting, top-k and arg-max. Ties keep their order, and NaN counts as the largest value."""

from typing import Any

from tvm import relax, te, tirx
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.ir.compute import (
    Indices,
    Scalar,
    checked_axis,
    compute,
    converted,
    dtype,
    elementwise,
    emitted,
    int64,
    is_nan,
    reduce,
    reshaped,
    sizes,
    widened,
)
from relax_passes.ir.exprs import Size
from relax_passes.ir.multi_dispatch import emit_multi_dispatch
from relax_passes.ir.sizes import is_always, is_empty, larger, replaced, simplified, smaller, without
from relax_passes.ir.statements import assign, for_each, let, repeat, scratch, variable, when
from relax_passes.operators.indexing import gather_elements


def is_below(a: Scalar, b: Scalar) -> Scalar:
    """1 if `a` sorts before `b`, else 0.

    It is not a boolean, since TVM turns `not a < b` into `b <= a`, which is wrong for NaN.
    """
    a, b = widened(a), widened(b)
    return tirx.any(a < b, is_nan(a).astype("int32") < is_nan(b).astype("int32")).astype("int32")


def comparable(builder: relax.BlockBuilder, data: Expr) -> Expr:
    data = emitted(builder, data)
    return converted(builder, data, "int32") if dtype(data) == "bool" else data


def argsort(builder: relax.BlockBuilder, data: Expr, axis: int, descending: bool = False) -> Expr:
    """A merge sort. In each round, an element finds its place by a binary search in the neighbouring run."""
    data = comparable(builder, data)
    axis = checked_axis(axis, len(sizes(data)))
    if is_empty(sizes(data)):
        return converted(builder, data, "int64")

    def precedes(a: Scalar, b: Scalar) -> Scalar:
        return is_below(b, a) if descending else is_below(a, b)

    def body(source: Any, result: Any) -> None:
        length = simplified(source.shape[axis])
        rounds = simplified(sum(smaller(larger(length - 1, 0) // 2**bit, 1) for bit in range(31)))
        orders = scratch([2, *source.shape], "int32")
        with for_each(source.shape) as at:
            assign(orders, [0, *at], at[axis].astype("int32"))
        with repeat(rounds) as level, for_each(source.shape) as at:

            def key(position: Scalar) -> Scalar:
                origin = orders[(level % 2, *replaced(at, axis, position))]
                return let(source[tuple(replaced(at, axis, int64(origin)))])

            width = let(int64(1) << level)
            is_second, own = let((at[axis] >> level) & 1), key(at[axis])
            first = let((at[axis] >> (level + 1)) << (level + 1))
            neighbour = let(first + (1 - is_second) * width)
            passed = variable(int64(0))
            with repeat(level + 1) as step:
                count = let(passed[0] + (width >> step))
                with when(tirx.all(count <= width, neighbour + count <= length)):
                    other = key(neighbour + count - 1)
                    is_ahead = tirx.Select(is_second > 0, 1 - precedes(own, other), precedes(other, own))
                    assign(passed, [0], tirx.Select(is_ahead > 0, count, passed[0]))
            place = at[axis] - is_second * width + passed[0]
            assign(orders, [1 - level % 2, *replaced(at, axis, place)], orders[(level % 2, *at)])
        with for_each(source.shape) as at:
            assign(result, at, int64(orders[(rounds % 2, *at)]))

    result_type = relax.TensorType(sizes(data), "int64")
    return emit_multi_dispatch(builder, "argsort", body, [data], [result_type])


def top_k(
    builder: relax.BlockBuilder, data: Expr, k: Size, axis: int, largest: bool = True
) -> tuple[Expr, Expr]:
    data = emitted(builder, data)
    order = argsort(builder, data, axis, descending=largest)
    shape = sizes(data)
    if is_always(k < 0) or is_always(k > shape[axis]):
        raise Error(f"cannot take the top {k} of {shape[axis]} elements")

    def leading(at: Indices, whole: te.Tensor) -> Scalar:
        return whole(*replaced(at, axis, tirx.min(at[axis], shape[axis] - 1)))

    indices = compute(builder, "top_k", replaced(shape, axis, k), leading, order)
    return gather_elements(builder, data, indices, axis), indices


def arg_extreme(
    builder: relax.BlockBuilder,
    data: Expr,
    axis: int,
    largest: bool = True,
    keepdims: bool = False,
    last: bool = False,
) -> Expr:
    """The index of the first or `last` extreme. NaN beats every number, as in NumPy."""
    data = comparable(builder, data)
    shape = sizes(data)
    length = shape[checked_axis(axis, len(shape))]
    kept = replaced(shape, axis, 1)
    if is_empty([length]):
        raise Error(f"axis {axis} is empty, so it has no extreme")

    def value(at: Indices, taps: Indices, source: te.Tensor) -> Scalar:
        return widened(source(*replaced(at, axis, taps[0])))

    def rank(at: Indices, taps: Indices, source: te.Tensor, extremes: te.Tensor) -> Scalar:
        own, position = value(at, taps, source), length - 1 - taps[0] if last else taps[0]
        among_numbers = tirx.Select(own.equal(extremes(*at)), length + position, int64(2 * length))
        return tirx.Select(is_nan(own), position, among_numbers).astype("int32")

    def position(best: Scalar) -> Scalar:
        found = int64(best) % length
        return length - 1 - found if last else found

    extremes = reduce(builder, "extreme", kept, [length], value, data, how="max" if largest else "min")
    ranks = reduce(builder, "arg_extreme", kept, [length], rank, data, extremes, how="min")
    result = elementwise(builder, "position", position, ranks)
    return result if keepdims else reshaped(builder, result, without(shape, axis))
