"""Operators that only move elements."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from tvm import relax, tirx
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.frontends.torch.converters.registry import converts
from relax_passes.frontends.torch.node import Node, Operand
from relax_passes.frontends.torch.symbols import choose
from relax_passes.ir.compute import Indices, Scalar, compute, int64, reduce, sizes, widened
from relax_passes.ir.exprs import Size, same_shape
from relax_passes.ir.sizes import (
    ceil_div,
    is_empty,
    is_fixed,
    larger,
    replaced,
    smaller,
    without,
)
from relax_passes.ir.statements import unravel
from relax_passes.operators.bits import bit_cast
from relax_passes.operators.indexing import slice_bound
from relax_passes.operators.padding import pad

converts("alias", "clone", "detach", "lift_fresh_copy", "_to_copy")(lambda node, x, *_: node.cast(x))
converts("convert_element_type", "view_of", "clone", library="prims")(lambda node, x, *_: node.cast(x))
converts("view", "_unsafe_view", "unsqueeze", "squeeze.dim", "squeeze.dims")(
    lambda n, x, *_: n.reshape(x, n.shape)
)
converts("squeeze", "split_dim", "collapse_view", library="prims")(
    lambda node, x, *_: node.reshape(x, node.shape)
)
converts("view.dtype")(lambda node, x, _dtype: bit_cast(node.builder, x, node.dtype))
converts("_neg_view")(lambda _node, x: -x)
converts("expand")(lambda node, x, *_: node.broadcast(x, node.shape))
converts("copy")(lambda node, _old, new, *_: node.full(new))
converts("permute")(Node.permute)
converts("transpose", library="prims")(Node.permute)


def _moved(node: Node, name: str, x: Expr, source: Callable[[Indices], Indices], shape: Any = None) -> Expr:
    shape = node.shape if shape is None else shape
    return compute(node.builder, name, shape, lambda at, data: data(*map(int64, source(at))), x)


@converts("broadcast_in_dim", library="prims")
def _broadcast_in_dim(node: Node, x: Expr, shape: list[Size], axes: list[int]) -> Expr:
    own = dict(zip(axes, sizes(x), strict=True))
    return node.broadcast(node.reshape(x, [own.get(axis, 1) for axis in range(len(shape))]), node.shape)


def _range(size: Size, start: Size | None, end: Size | None, step: Size) -> tuple[Size, Size]:
    """The first index and the length of a slice."""
    first = slice_bound(0 if start is None else start, size)
    last = size if end is None else slice_bound(end, size)
    return first, larger(ceil_div(last - first, step), 0)


def _part(node: Node, x: Expr, axis: int, first: Size, count: Size, step: Size = 1) -> Expr:
    shape = replaced(sizes(x), axis, count)
    if same_shape(shape, sizes(x)):
        return x
    return _moved(node, "strided_slice", x, lambda at: replaced(at, axis, first + at[axis] * step), shape)


@converts("slice.Tensor")
def _slice(node: Node, x: Expr, axis: int, start: Size | None, end: Size | None, step: Size) -> Expr:
    first, count = _range(sizes(x)[axis], start, end, step)
    if not node.symbols.unknowns(node.source.meta["val"].shape[axis]):
        node.require_equal(count, node.shape[axis])
        count = node.shape[axis]
    return _part(node, x, axis, first, count, step)


@converts("split_with_sizes")
def _split(node: Node, x: Expr, counts: list[Size], axis: int) -> list[Expr]:
    node.require_equal(sum(counts), sizes(x)[axis])
    return [_part(node, x, axis, *part) for part in zip(accumulate([0, *counts]), counts, strict=False)]


@converts("select.int")
def _select(node: Node, x: Expr, axis: int, position: Size) -> Expr:
    size, axis = sizes(x)[axis], axis % x.ty.ndim
    position = choose(position < 0, position + size, position)
    node.require(position >= 0)
    node.require(position < size)
    return _moved(node, "select", x, lambda at: [*at[:axis], position, *at[axis:]], without(sizes(x), axis))


@converts("slice_scatter")
def _slice_scatter(
    node: Node, x: Expr, part: Expr, axis: int, start: Size | None, end: Size | None, step: Size
) -> Expr:
    first, count = _range(sizes(x)[axis], start, end, step)
    node.require_equal(count, sizes(part)[axis])
    if is_empty(sizes(part)) or same_shape(sizes(part), sizes(x)):
        return x if is_empty(sizes(part)) else node.cast(part)

    def element(at: Indices, old: Any, new: Any) -> Scalar:
        offset = at[axis] - first
        is_new = tirx.all(offset >= 0, offset < count * step, (offset % step).equal(0))
        return tirx.if_then_else(is_new, new(*replaced(at, axis, offset // step)), old(*at))

    return compute(node.builder, "slice_scatter", sizes(x), element, x, node.cast(part))


@converts("cat")
def _concatenate(node: Node, parts: list[Expr], axis: int) -> Expr:
    shape = node.shape
    parts = [node.cast(part) for part in parts if not is_empty(sizes(part))]
    parts = [node.conform(part, replaced(shape, axis, sizes(part)[axis])) for part in parts]
    if len(parts) < 2:
        return parts[0] if parts else node.full(0)
    return relax.op.concat(parts, axis % len(shape))


@converts("repeat")
def _repeat(node: Node, x: Expr, _counts: list[Size]) -> Expr:
    own = sizes(x)
    return _moved(
        node, "tile", x, lambda at: [at[axis] % larger(n, 1) for axis, n in enumerate(own, -len(own))]
    )


@converts("rev", library="prims")
@converts("flip")
def _flip(node: Node, x: Expr, axes: list[int]) -> Expr:
    shape = sizes(x)
    flipped = {axis % max(len(shape), 1) for axis in axes}
    return _moved(
        node, "flip", x, lambda at: [shape[a] - 1 - i if a in flipped else i for a, i in enumerate(at)]
    )


@converts("diagonal")
def _diagonal(node: Node, x: Expr, offset: int, first: int, second: int) -> Expr:
    shifts = {first % x.ty.ndim: max(-offset, 0), second % x.ty.ndim: max(offset, 0)}

    def source(at: Indices) -> Indices:
        others = iter(at)
        return [at[-1] + shifts[axis] if axis in shifts else next(others) for axis in range(x.ty.ndim)]

    length = larger(smaller(*(sizes(x)[axis] - shift for axis, shift in shifts.items())), 0)
    return _moved(node, "diagonal", x, source, [*node.shape[:-1], length])


@converts("unfold")
def _unfold(node: Node, x: Expr, axis: int, size: Size, step: Size) -> Expr:
    if not x.ty.ndim:
        return node.broadcast(x, node.shape)
    axis %= x.ty.ndim
    node.require(size <= sizes(x)[axis])
    return _moved(node, "unfold", x, lambda at: replaced(at[:-1], axis, at[axis] * step + at[-1]))


@converts("unfold_backward")
def _overlap_add(node: Node, frames: Expr, _shape: list[Size], axis: int, size: Size, step: Size) -> Expr:
    """Sums windows back into the axis that `unfold` cut them from, as an inverse STFT does."""
    if not node.shape:
        return node.reshape(relax.op.sum(frames), [])
    axis %= len(node.shape)

    def term(at: Indices, taps: Indices, data: Any) -> Scalar:
        frame, offset = at[axis] // step - taps[0], at[axis] % step + taps[0] * step
        value = widened(data(*replaced(at, axis, frame), offset))
        is_covered = tirx.all(frame >= 0, frame < sizes(frames)[axis], offset < size)
        return tirx.if_then_else(is_covered, value, tirx.const(0, value.ty))

    return node.cast(reduce(node.builder, "overlap_add", node.shape, [ceil_div(size, step)], term, frames))


@converts("as_strided")
def _as_strided(node: Node, x: Expr, _shape: list[Size], strides: list[Size], offset: Size | None) -> Expr:
    """The strides refer to PyTorch's storage, which we can follow where `x` fills it in some order."""
    example, size = node.source.args[0].meta["val"], node.symbols.size
    order = list(example.dim_order())
    if not example.permute(order).is_contiguous():
        raise Error("its operand is a view with gaps; call .contiguous() on it first")
    stored = [sizes(x)[axis] for axis in order]
    first = 0 if offset is None else offset - size(example.storage_offset())
    last = first + sum((count - 1) * stride for count, stride in zip(node.shape, strides, strict=True))
    if not is_empty(node.shape):
        node.require(first >= 0)
        node.require(last < math.prod(stored))

    def source(at: Indices) -> Indices:
        place = unravel(int64(first) + sum(i * stride for i, stride in zip(at, strides, strict=True)), stored)
        return [place[order.index(axis)] for axis in range(len(order))]

    return _moved(node, "as_strided", x, source)


@converts("pad")
def _pad(node: Node, x: Expr, widths: Sequence[Size], mode: str, value: Operand = None) -> Expr:
    """`widths` start at the last axis."""
    given = list(zip(widths[::2], widths[1::2], strict=True))
    pairs = [*[(0, 0)] * (x.ty.ndim - len(given)), *reversed(given)]
    value = 0 if value is None else value
    is_exact = isinstance(value, float) or (isinstance(value, int) and float(value) == value)
    if is_fixed(*widths) and is_exact:
        return relax.op.nn.pad(x, [width for pair in pairs for width in pair], mode, float(value))
    return pad(node.builder, x, pairs, mode, node.cast(value), crops_first=mode == "circular")


converts("constant_pad_nd")(lambda node, x, widths, value: _pad(node, x, widths, "constant", value))
for _rank in (1, 2, 3):
    converts(f"reflection_pad{_rank}d")(lambda node, x, widths: _pad(node, x, widths, "reflect"))
    converts(f"replication_pad{_rank}d")(lambda node, x, widths: _pad(node, x, widths, "replicate"))
