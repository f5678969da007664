"""Quantizes a weight in groups: searches for each group's scale and offset, and then rounds to its codes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tvm import relax, te, tirx
from tvm.ir import Call, Expr

from relax_passes.ir.compute import Scalar
from relax_passes.ir.exprs import shape_of
from relax_passes.ir.multi_dispatch import multi_dispatch_call
from relax_passes.ir.sizes import ceil_div
from relax_passes.ir.statements import Buffer, allocate, assign, for_each, let, repeat, variable, when
from relax_passes.operators.grouped_weights import Grouping

_REFINEMENTS = 2
# Finer grids than this gain nothing from a search.
_MAX_SEARCHED_BITS = 4
# The inverse of a smaller step could overflow.
_SMALLEST_STEP = 1e-30


class _Fit(NamedTuple):
    """The variables of the best grid so far. `explained` is the values' squares less the squared error."""

    step: Buffer
    offset: Buffer
    explained: Buffer


def fit_groups(builder: relax.BlockBuilder, weight: Expr, grouping: Grouping) -> Call:
    """The `affine` of a weight, in float16.

    Each end of the grid is tried on a group's extreme, and half a step to either side of it. Least squares
    fits a line through the codes of each, and then refines the best.
    """
    shape = shape_of(weight.ty) or []
    axis = grouping.axis
    top = (1 << grouping.bits) - 1
    groups = [ceil_div(n, grouping.size) if i == axis else n for i, n in enumerate(shape)]
    reach = int(grouping.bits <= _MAX_SEARCHED_BITS)

    def fit(source: Buffer, affine: Buffer) -> None:
        with for_each(groups) as at:
            first = at[axis] * grouping.size
            count = let(tirx.min(shape[axis] - first, grouping.size))
            values = allocate("values", [grouping.size], "float32")
            with repeat(count) as i:
                assign(values, [i], source[(*at[:axis], first + i, *at[axis + 1 :])].astype("float32"))
            lowest, span = _move_to_zero(values, count)
            best = _Fit(*(variable(x) for x in (span / top, _float(0), _float(0))))
            with repeat(2 * reach + 1) as low_end, repeat(2 * reach + 1) as high_end:
                below, above = ((end - reach).astype("float32") / 2 for end in (low_end, high_end))
                step = let(span / (top + below + above))
                _try_grid(values, count, (step, below * step), top, best)
            with repeat(_REFINEMENTS):
                _try_grid(values, count, (best.step[0], best.offset[0]), top, best)
            assign(affine, [*at, 0], (best.step[0] * grouping.divisor).astype("float16"))
            assign(affine, [*at, 1], (lowest + best.offset[0]).astype("float16"))

    return multi_dispatch_call(
        builder, "fit_groups", fit, [weight], [relax.TensorType([*groups, 2], "float16")]
    )


def encode_groups(builder: relax.BlockBuilder, weight: Expr, affine: Expr, grouping: Grouping) -> Call:
    """The `codes` of a weight."""

    def encode(weight: te.Tensor, affine: te.Tensor) -> te.Tensor:
        def element(*at: Any) -> Any:
            scale, offset = (affine(*grouping.group_of(at), i).astype("float32") for i in range(2))
            code = _nearest(
                weight(*at).astype("float32"),
                _inverse(scale / grouping.divisor),
                offset,
                (1 << grouping.bits) - 1,
            )
            return code.astype("uint8")

        return te.compute(weight.shape, element, name="encode")

    return builder.call_te(encode, weight, affine)


def _float(value: float) -> Scalar:
    return tirx.const(value, "float32")


def _inverse(step: Scalar) -> Scalar:
    return tirx.Select(step > _SMALLEST_STEP, 1 / step, _float(0))


def _nearest(value: Scalar, inverse_step: Scalar, offset: Scalar, top: int) -> Scalar:
    position = (value - offset) * inverse_step + 0.5
    position = tirx.Select(position > 0, position, _float(0))
    return tirx.Select(position < top, position, _float(top)).astype("int32")


def _move_to_zero(values: Buffer, count: Scalar) -> tuple[Scalar, Scalar]:
    """Subtract the least value, so that sums of squares keep their digits. Gives it, and the values' span."""
    lowest, highest = variable(values[0]), variable(values[0])
    with repeat(count) as i:
        assign(lowest, [0], tirx.min(lowest[0], values[i]))
        assign(highest, [0], tirx.max(highest[0], values[i]))
    with repeat(count) as i:
        assign(values, [i], values[i] - lowest[0])
    return lowest[0], highest[0] - lowest[0]


def _try_grid(values: Buffer, count: Scalar, grid: Sequence[Scalar], top: int, best: _Fit) -> None:
    """Round to a grid, which is a step and an offset. The line through those codes may become the `best`."""
    inverse_step, start = variable(_inverse(grid[0])), variable(grid[1])
    codes, squares, total, products = sums = [variable(_float(0)) for _ in range(4)]
    with repeat(count) as i:
        code = let(_nearest(values[i], inverse_step[0], start[0], top).astype("float32"))
        for running, term in zip(sums, (code, code * code, values[i], code * values[i]), strict=True):
            assign(running, [0], running[0] + term)
    n = count.astype("float32")
    spread = let(n * squares[0] - codes[0] * codes[0])
    with when(spread > 0):
        step = let((n * products[0] - codes[0] * total[0]) / spread)
        offset = let((total[0] - step * codes[0]) / n)
        explained = let(step * products[0] + offset * total[0])
        with when(explained >= best.explained[0]):
            for kept, value in zip(best, (step, offset, explained), strict=True):
                assign(kept, [0], value)
