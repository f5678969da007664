"""Reading an image between its pixels: grid sampling, and the patches of a deformable convolution."""

from tvm import relax, te, tirx
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.ir.compute import (
    Indices,
    Scalar,
    clamped,
    compute,
    converted,
    dtype,
    emitted,
    int64,
    is_inside,
    reduce,
    sizes,
    widened,
)
from relax_passes.ir.exprs import Size, same_size
from relax_passes.ir.sizes import larger, product
from relax_passes.ir.statements import unravel
from relax_passes.operators.pooling import Window
from relax_passes.operators.resize import REACH, filter_weight

_PADDINGS = ("zeros", "border", "reflection")
_FARTHEST = 2.0**30  # keeps a coordinate's conversion to an integer defined


def _whole(coordinate: Scalar) -> Scalar:
    limit = tirx.const(_FARTHEST, dtype(coordinate))
    return int64(clamped(coordinate, -limit, limit).astype("int32"))


def _padded(position: Scalar, size: Size, padding: str, align_corners: bool) -> Scalar:
    if padding == "border":
        return clamped(position, 0, size - 1)
    if padding == "zeros":
        return position
    period = larger(2 * size - 2, 1) if align_corners else 2 * size
    position = position % period
    return tirx.min(position, period - position - int(not align_corners))


def _read(source: te.Tensor, plane: Indices, place: Indices, weight: Scalar) -> Scalar:
    value = source(*plane, *place).astype(dtype(weight)) * weight
    return tirx.if_then_else(is_inside(place, list(source.shape)[2:]), value, tirx.const(0, dtype(weight)))


def grid_sample(
    builder: relax.BlockBuilder,
    data: Expr,
    grid: Expr,
    mode: str = "linear",
    padding: str = "zeros",
    align_corners: bool = False,
) -> Expr:
    """Sample `data` at a grid.

    `grid[n, ..., :]` holds coordinates from -1 to 1, the last axis of `data` first.
    """
    data, grid = emitted(builder, data), emitted(builder, grid)
    batch, channels, *lengths = sizes(data)
    _, *points, rank = sizes(grid)
    if (mode != "nearest" and mode not in REACH) or padding not in _PADDINGS:
        raise Error(f"the mode {mode!r} with padding {padding!r} is unknown")
    if not same_size(rank, len(lengths)):
        raise Error(f"a grid of shape {sizes(grid)} does not fit an input of shape {sizes(data)}")

    def coordinate(at: Indices, axis: int, positions: te.Tensor) -> Scalar:
        shifted = widened(positions(at[0], *at[2:], len(lengths) - 1 - axis)) + 1
        size = int64(lengths[axis]).astype(dtype(shifted))
        return shifted * 0.5 * (size - 1) if align_corners else (shifted * size - 1) * 0.5

    def nearest(at: Indices, source: te.Tensor, positions: te.Tensor) -> Scalar:
        rounded = [_whole(tirx.nearbyint(coordinate(at, axis, positions))) for axis in range(len(lengths))]
        place = [_padded(p, size, padding, align_corners) for p, size in zip(rounded, lengths, strict=True)]
        return tirx.if_then_else(
            is_inside(place, lengths), source(*at[:2], *place), tirx.const(0, dtype(data))
        )

    def term(at: Indices, taps: Indices, source: te.Tensor, positions: te.Tensor) -> Scalar:
        place, weight = [], 1
        for axis, tap in enumerate(taps):
            exact, shift = coordinate(at, axis, positions), tap + (1 - REACH[mode])
            place.append(_padded(_whole(tirx.floor(exact)) + shift, lengths[axis], padding, align_corners))
            weight = filter_weight(mode, exact - tirx.floor(exact) - shift.astype(dtype(exact))) * weight
        return _read(source, at[:2], place, weight)

    shape = [batch, channels, *points]
    if mode == "nearest":
        return compute(builder, "grid_sample", shape, nearest, data, grid)
    result = reduce(builder, "grid_sample", shape, [2 * REACH[mode]] * len(lengths), term, data, grid)
    return converted(builder, result, dtype(data))


def deformed_patches(
    builder: relax.BlockBuilder, data: Expr, offsets: Expr, mask: Expr | None, window: Window, groups: int
) -> Expr:
    """[batch, channel, tap, *pixels]: what each tap of the window reads after its offset, times its mask."""
    data, offsets = emitted(builder, data), emitted(builder, offsets)
    batch, channels, *lengths = sizes(data)
    count = product(window.size)

    def term(
        at: Indices, corners: Indices, source: te.Tensor, shifts: te.Tensor, *masks: te.Tensor
    ) -> Scalar:
        image, channel, tap, *pixel = at
        own = channel // (channels // groups) * count + tap
        place, weight = [], widened(masks[0](image, own, *pixel)) if masks else 1
        for axis, start in enumerate(window.source(pixel, unravel(tap, window.size))):
            shift = widened(shifts(image, own * len(lengths) + axis, *pixel))
            place.append(start + _whole(tirx.floor(shift)) + corners[axis])
            distance = shift - tirx.floor(shift) - corners[axis].astype(dtype(shift))
            weight = filter_weight("linear", distance) * weight
        return _read(source, [image, channel], place, weight)

    shape = [batch, channels, count, *window.counts(lengths)]
    operands = [] if mask is None else [mask]
    result = reduce(builder, "deformed_patches", shape, [2] * len(lengths), term, data, offsets, *operands)
    return converted(builder, result, dtype(data))
