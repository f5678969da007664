"""Pooling over the axes after batch and channel, with ceil mode, dilation and uneven or symbolic padding."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from tvm import relax, te, tirx
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.ir.compute import (
    Indices,
    Scalar,
    compute,
    converted,
    dtype,
    emitted,
    identity,
    int64,
    is_inside,
    is_nan,
    reduce,
    sizes,
    widened,
)
from relax_passes.ir.exprs import Size, same_shape, same_size
from relax_passes.ir.sizes import ceil_div, is_always, is_fixed, larger, ravel, simplified, smaller


@dataclass(frozen=True)
class Window:
    size: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    before: Sequence[Size]
    after: Sequence[Size]
    ceil_mode: bool = False

    def __post_init__(self) -> None:
        lists = (self.size, self.strides, self.dilations, self.before, self.after)
        if len(set(map(len, lists))) > 1 or min([*self.size, *self.strides, *self.dilations], default=0) < 1:
            raise Error(f"expected a positive size, stride and dilation, and two pads, for each axis: {self}")

    def span(self, axis: int) -> int:
        return (self.size[axis] - 1) * self.dilations[axis] + 1

    def counts(self, lengths: Sequence[Size]) -> list[Size]:
        """How many windows fit along each axis."""
        if len(lengths) != len(self.size):
            raise Error(
                f"the window has {len(self.size)} axes, but the input has {len(lengths)} spatial ones"
            )
        result = []
        for axis, (length, stride) in enumerate(zip(lengths, self.strides, strict=True)):
            room = length + self.before[axis] + self.after[axis] - self.span(axis)
            count = (ceil_div(room, stride) if self.ceil_mode else room // stride) + 1
            if self.ceil_mode:  # no window starts in the padding at the end
                count = smaller(count, ceil_div(length + self.before[axis], stride))
            if is_always(count < 0):
                raise Error(f"a window of {list(self.size)} does not fit an input of {list(lengths)}")
            result.append(simplified(count))
        return result

    def overhangs(self, lengths: Sequence[Size]) -> bool:
        """Whether ceil mode may add a window that reaches past the padding."""
        return not same_shape(self.counts(lengths), replace(self, ceil_mode=False).counts(lengths))

    def source(self, at: Indices, taps: Indices) -> list[Scalar]:
        return [
            at[axis] * self.strides[axis] + tap * self.dilations[axis] - self.before[axis]
            for axis, tap in enumerate(taps)
        ]


def max_pool(builder: relax.BlockBuilder, data: Expr, window: Window) -> Expr:
    data = emitted(builder, data)
    if _is_plain(data, window):
        return _relax_pool(builder, "max", data, window)
    return _pool(builder, "max_pool", data, window, "max", lambda value: value)


def max_pool_indices(builder: relax.BlockBuilder, data: Expr, window: Window) -> Expr:
    """Where each window has its first maximum, as a row-major position among the spatial axes."""
    data = emitted(builder, data)
    lengths = sizes(data)[2:]
    window_max = _pool(builder, "max_pool", data, window, "max", widened)

    def term(at: Indices, taps: Indices, source: te.Tensor, maxima: te.Tensor) -> Scalar:
        place = window.source(at[2:], taps)
        none = identity("min", "int32")
        value = widened(source(*at[:2], *place))
        is_best = tirx.any(value.equal(maxima(*at)), is_nan(value))
        found = tirx.Select(is_best, int64(ravel(place, lengths)).astype("int32"), none)
        return tirx.if_then_else(is_inside(place, lengths), found, none)

    found = reduce(
        builder, "max_pool_indices", sizes(window_max), window.size, term, data, window_max, how="min"
    )
    return converted(builder, found, "int64")


def sum_pool(builder: relax.BlockBuilder, data: Expr, window: Window) -> Expr:
    data = emitted(builder, data)
    return converted(builder, _pool(builder, "sum_pool", data, window, "sum", widened), dtype(data))


def average_pool(
    builder: relax.BlockBuilder, data: Expr, window: Window, count_padding: bool = False
) -> Expr:
    """Average pooling.

    What ceil mode adds beyond the padding is never counted. A mean of integers rounds toward zero.
    """
    data = emitted(builder, data)
    if _is_plain(data, window) and "float" in dtype(data):
        return _relax_pool(builder, "avg", data, window, count_include_pad=count_padding)
    lengths = sizes(data)[2:]
    sums = _pool(builder, "avg_pool", data, window, "sum", widened)

    def taps(axis: int, start: Scalar) -> Scalar:
        low, high = (-window.before[axis], window.after[axis]) if count_padding else (0, 0)
        first, end = (
            ceil_div(limit - start, window.dilations[axis]) for limit in (low, lengths[axis] + high)
        )
        return tirx.max(tirx.min(end, window.size[axis]) - tirx.max(first, 0), 1)

    def mean(at: Indices, totals: te.Tensor) -> Scalar:
        starts = window.source(at[2:], [0] * len(lengths))
        count = int64(math.prod(taps(axis, start) for axis, start in enumerate(starts)))
        return tirx.div(totals(*at), count.astype(dtype(sums))).astype(dtype(data))

    return compute(builder, "mean", sizes(sums), mean, sums)


def adaptive_average_pool(builder: relax.BlockBuilder, data: Expr, counts: Mapping[int, Size]) -> Expr:
    """Average pooling to `counts`, by axis. Windows may overlap and differ in length."""
    data = emitted(builder, data)
    lengths = sizes(data)
    shape = [counts.get(axis, length) for axis, length in enumerate(lengths)]
    axes = [axis for axis in counts if not same_size(counts[axis], lengths[axis])]

    def window(axis: int, at: Indices) -> tuple[Scalar, Scalar]:
        return at[axis] * lengths[axis] // shape[axis], ceil_div((at[axis] + 1) * lengths[axis], shape[axis])

    def term(at: Indices, taps: Indices, source: te.Tensor) -> Scalar:
        place, inside = list(at), [tirx.const(True, "bool")]
        for axis, tap in zip(axes, taps, strict=True):
            start, end = window(axis, at)
            place[axis] = start + tap
            inside.append(start + tap < end)
        value = widened(source(*place))
        return tirx.if_then_else(tirx.all(*inside), value, tirx.const(0, dtype(value)))

    def mean(at: Indices, totals: te.Tensor) -> Scalar:
        count = int64(math.prod(end - start for start, end in (window(axis, at) for axis in axes)))
        return tirx.div(totals(*at), count.astype(dtype(sums))).astype(dtype(data))

    # No window is longer than this.
    extents = [ceil_div(lengths[axis], larger(shape[axis], 1)) + 1 for axis in axes]
    sums = reduce(builder, "adaptive_avg_pool", shape, extents, term, data)
    return compute(builder, "mean", shape, mean, sums)


def _is_plain(data: Expr, window: Window) -> bool:
    """Whether Relax's own operator, into which the passes fold pads, is right."""
    lengths, pads = sizes(data)[2:], [*window.before, *window.after]
    is_floor = not window.overhangs(lengths)
    return (
        is_floor and len(lengths) <= 3 and is_fixed(*pads) and min(pads) >= 0 and max(window.dilations) == 1
    )


def _relax_pool(builder: relax.BlockBuilder, kind: str, data: Expr, window: Window, **options: bool) -> Expr:
    operator = getattr(relax.op.nn, f"{kind}_pool{len(window.size)}d")
    pads = (*window.before, *window.after)
    return builder.emit(operator(data, tuple(window.size), tuple(window.strides), pads, **options))


def _pool(
    builder: relax.BlockBuilder,
    name: str,
    data: Expr,
    window: Window,
    how: str,
    read: Callable[[Scalar], Scalar],
) -> Expr:
    shape = sizes(data)

    def term(at: Indices, taps: Indices, source: te.Tensor) -> Scalar:
        place = window.source(at[2:], taps)
        value = read(source(*at[:2], *place))
        return tirx.if_then_else(is_inside(place, shape[2:]), value, identity(how, dtype(value)))

    return reduce(builder, name, [*shape[:2], *window.counts(shape[2:])], window.size, term, data, how=how)
