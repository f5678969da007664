"""Resizing along any axes. Coordinates are exact fractions, so no device's rounding picks another pixel."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from tvm import relax, te, tirx
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.ir import compute as formulas
from relax_passes.ir.compute import (
    Indices,
    Scalar,
    checked_axis,
    clamped,
    compute,
    dtype,
    emitted,
    int64,
    is_inside,
    real_type,
    reduce,
    saturated,
)
from relax_passes.ir.exprs import Size, same_size
from relax_passes.ir.sizes import ceil_div, is_always, is_fixed, larger, simplified, smaller

_ROUNDINGS: dict[str, Callable[[Scalar, Size], Scalar]] = {
    "floor": lambda top, bottom: top // bottom,
    "ceil": ceil_div,
    "ceil_if_shrinking": ceil_div,
    "round_prefer_floor": lambda top, bottom: (2 * top + (bottom - 1)) // (2 * bottom),
    "round_prefer_ceil": lambda top, bottom: (2 * top + bottom) // (2 * bottom),
}
# How far from its centre each filter reaches.
REACH = {"linear": 1, "cubic": 2}


def filter_weight(mode: str, distance: Scalar, cubic_a: float = -0.75) -> Scalar:
    x = tirx.abs(distance)
    zero = tirx.const(0, dtype(distance))
    if mode == "linear":
        return tirx.max(1 - x, zero)
    near = ((cubic_a + 2) * x - (cubic_a + 3)) * x * x + 1
    far = (x - 1) * (x - 2) * (x - 2) * cubic_a
    return tirx.Select(x <= 1, near, tirx.Select(x < 2, far, zero))


def as_fraction(number: float | Fraction) -> Fraction:
    """A simple fraction that is the same float32: 0.6 means 3/5."""
    if isinstance(number, Fraction):
        return number
    candidates = (Fraction(number).limit_denominator(2**bits) for bits in range(4, 25, 2))
    return next((c for c in candidates if np.float32(float(c)) == np.float32(number)), Fraction(number))


@dataclass(frozen=True)
class _Axis:
    """Element `i` of the result lies at `(slope · i + offset) / divisor` in the input."""

    old: Size
    new: Size
    slope: Size
    offset: Size
    divisor: Size
    # The scale, as a fraction.
    grown: Size
    shrunk: Size

    def numerator(self, position: Scalar) -> Scalar:
        return position * self.slope + self.offset

    @property
    def is_identity(self) -> bool:
        return (
            same_size(self.old, self.new)
            and same_size(self.slope, self.divisor)
            and same_size(self.offset, 0)
        )


def _axis(
    coordinates: str,
    old: Size,
    new: Size,
    scale: Fraction | None,
    region: Sequence[float],
    copies_equal: bool,
) -> _Axis:
    if (scale is None or copies_equal) and same_size(old, new):
        scale = Fraction(1)
    elif scale is None and is_fixed(old, new) and old and new:
        scale = Fraction(new, old)
    # The scale is p / q.
    p, q = (larger(new, 1), old) if scale is None else (scale.numerator, scale.denominator)
    if copies_equal and scale is not None and 1 < scale < 2 and not is_always(new < old):
        # Only such a scale can round down to the old size. It then counts as 1.
        p = simplified(q + smaller(new - old, 1) * (p - q))
    low, high = map(as_fraction, region)
    unit = math.lcm(low.denominator, high.denominator)
    start, end = int(low * unit) * (old - 1), int(high * unit) * (old - 1)
    gaps = larger(new - 1, 1)
    has_gaps = smaller(larger(new - 1, 0), 1)
    if coordinates == "pytorch_antialias_corners":
        # PyTorch's antialiasing takes only the scale from the corners, and stays with half pixels.
        p, q = gaps, larger((old - 1) * has_gaps, 1)
    lines = {
        "asymmetric": (q, 0, p),
        "half_pixel": (2 * q, q - p, 2 * p),
        "pytorch_half_pixel": (2 * q, (q - p) * has_gaps, 2 * p),
        "half_pixel_symmetric": (2 * q, q - p + old * p - new * q, 2 * p),
        "tf_half_pixel_for_nn": (2 * q, q, 2 * p),
        "align_corners": (old - 1, 0, gaps),
        "pytorch_antialias_corners": (2 * (old - 1), (old - 1) * has_gaps - gaps, 2 * gaps),
        # A single element lies in the middle of the region.
        "tf_crop_and_resize": (
            2 * (end - start),
            2 * start * gaps + (end - start) * (1 - has_gaps),
            2 * unit * gaps,
        ),
    }
    if coordinates not in lines:
        raise Error(f"the coordinate mode {coordinates!r} is unknown; use one of {', '.join(lines)}")
    slope, offset, divisor = map(simplified, lines[coordinates])
    return _Axis(old, new, slope, offset, divisor, p, q)


def resize(
    builder: relax.BlockBuilder,
    data: Expr,
    sizes: Mapping[int, Size],
    scales: Mapping[int, float | Fraction] | None = None,
    *,
    mode: str = "nearest",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
    cubic_a: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
    regions: Mapping[int, Sequence[float]] | None = None,
    fill: float = 0.0,
    copies_equal: bool = False,
) -> Expr:
    """Resize to `sizes`, by axis. Coordinates follow `scales` where given, else the sizes' ratio.

    `regions` and `fill` are for `tf_crop_and_resize`: the part to keep, and the value outside the input.
    With `copies_equal`, an axis whose size stays is copied whatever its scale.
    """
    data = emitted(builder, data)
    shape, axes = formulas.sizes(data), {}
    if (mode != "nearest" and mode not in REACH) or rounding not in _ROUNDINGS:
        raise Error(f"the mode {mode!r} with rounding {rounding!r} is unknown; use nearest, linear or cubic")
    for axis, size in sizes.items():
        scale = as_fraction(scales[axis]) if scales and axis in scales else None
        old = shape[checked_axis(axis, len(shape))]
        grows_from_nothing = is_always(old < 1) and is_always(size > 0)
        if is_always(size < 0) or (scale is not None and scale <= 0) or grows_from_nothing:
            raise Error(f"cannot resize axis {axis} from {old} to {size}")
        line = _axis(
            coordinates, old, simplified(size), scale, (regions or {}).get(axis, (0, 1)), copies_equal
        )
        if not line.is_identity:
            axes[axis % len(shape)] = line
    if not axes:
        return data
    if mode == "nearest":
        result = _nearest(builder, data, axes, rounding)
    else:
        result, smoothing = data, _Filter(mode, cubic_a, exclude_outside, antialias)
        # A wide filter is cheaper one axis at a time.
        for part in [{axis: line} for axis, line in axes.items()] if antialias else [axes]:
            result = smoothing.apply(builder, result, part)
        if dtype(result) != dtype(data):
            result = formulas.elementwise(builder, "astype", lambda x: saturated(x, dtype(data)), result)
    return _fill_outside(builder, result, axes, fill) if coordinates == "tf_crop_and_resize" else result


def _new_shape(data: Expr, axes: Mapping[int, _Axis]) -> list[Size]:
    return [axes[axis].new if axis in axes else size for axis, size in enumerate(formulas.sizes(data))]


def _nearest(builder: relax.BlockBuilder, data: Expr, axes: Mapping[int, _Axis], rounding: str) -> Expr:
    def element(at: Indices, source: te.Tensor) -> Scalar:
        place = list(at)
        for axis, line in axes.items():
            is_floor = rounding == "ceil_if_shrinking" and is_always(line.grown >= line.shrunk)
            own = "floor" if is_floor else rounding
            place[axis] = clamped(_ROUNDINGS[own](line.numerator(at[axis]), line.divisor), 0, line.old - 1)
        return source(*place)

    return compute(builder, "resize", _new_shape(data, axes), element, data)


def _fill_outside(builder: relax.BlockBuilder, data: Expr, axes: Mapping[int, _Axis], fill: float) -> Expr:
    def element(at: Indices, source: te.Tensor) -> Scalar:
        places = [int64(line.numerator(at[axis])) for axis, line in axes.items()]
        inside = is_inside(places, [(line.old - 1) * line.divisor + 1 for line in axes.values()])
        return tirx.Select(inside, source(*at), tirx.const(fill, "float32").astype(dtype(data)))

    return compute(builder, "extrapolate", formulas.sizes(data), element, data)


@dataclass(frozen=True)
class _Filter:
    mode: str
    cubic_a: float
    exclude_outside: bool
    antialias: bool

    def reach(self, line: _Axis) -> Size:
        own = REACH[self.mode]
        return larger(ceil_div(own * line.shrunk, line.grown), own) if self.antialias else own

    def tap(self, line: _Axis, position: Scalar, tap: Scalar, real: str) -> tuple[Scalar, Scalar]:
        """Where a tap reads, and its weight."""
        top, shift = int64(line.numerator(position)), tap + (1 - self.reach(line))
        place = top // line.divisor + shift
        # `abs` hides these ranges from TVM, whose interval arithmetic fails on a symbolic float factor.
        part = tirx.abs((top % line.divisor).astype(real)) / int64(line.divisor).astype(real)
        distance = tirx.abs(shift.astype(real) - part)
        if self.antialias:
            distance *= tirx.min(int64(line.grown).astype(real) / int64(line.shrunk).astype(real), 1)
        weight = filter_weight(self.mode, distance, self.cubic_a)
        if self.exclude_outside:
            weight = tirx.Select(is_inside([place], [line.old]), weight, tirx.const(0, real))
        return clamped(place, 0, line.old - 1), weight

    def table(self, builder: relax.BlockBuilder, line: _Axis, real: str) -> Expr:
        """The weights of each element's taps, which add up to 1."""
        shape = [line.new, 2 * self.reach(line)]
        weights = compute(builder, "weights", shape, lambda at: self.tap(line, at[0], at[1], real)[1])
        if not self.antialias and not self.exclude_outside:
            return weights
        return builder.emit(weights / relax.op.sum(weights, [1], keepdims=True))

    def apply(self, builder: relax.BlockBuilder, data: Expr, axes: Mapping[int, _Axis]) -> Expr:
        real = real_type(dtype(data))
        tables = [self.table(builder, line, real) for line in axes.values()]

        def term(at: Indices, taps: Indices, source: te.Tensor, *weights: te.Tensor) -> Scalar:
            place, factors = list(at), []
            for (axis, line), tap, table in zip(axes.items(), taps, weights, strict=True):
                place[axis] = self.tap(line, at[axis], tap, real)[0]
                factors.append(table(at[axis], tap))
            return math.prod(factors[1:], start=factors[0]) * source(*place).astype(real)

        extents = [formulas.sizes(table)[1] for table in tables]
        return reduce(builder, "resize", _new_shape(data, axes), extents, term, data, *tables)
