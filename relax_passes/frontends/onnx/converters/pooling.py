"""Pooling, and the windows that it shares with convolutions."""

import dataclasses
from collections.abc import Sequence

from tvm import relax, te, tirx

from relax_passes.errors import Error
from relax_passes.frontends.onnx.converters.registry import Result, converts
from relax_passes.frontends.onnx.node import Node
from relax_passes.ir.compute import (
    Indices,
    Scalar,
    compute,
    converted,
    is_inside,
    real_type,
    reduce,
    reshaped,
    sizes,
    widened,
)
from relax_passes.ir.exprs import Size
from relax_passes.ir.sizes import larger, product, ravel, simplified
from relax_passes.ir.statements import unravel
from relax_passes.operators import pooling
from relax_passes.operators.indexing import scatter_elements
from relax_passes.operators.pooling import Window


def window_of(node: Node, size: Sequence[int], lengths: Sequence[Size] = ()) -> Window:
    """The window that the node's attributes describe, over an input of these `lengths`."""
    attrs, rank = node.attrs, len(size)
    pads, mode = attrs.get("pads") or [0] * 2 * rank, attrs.get("auto_pad") or "NOTSET"
    strides, dilations = (attrs.get(name) or [1] * rank for name in ("strides", "dilations"))
    window = Window(size, strides, dilations, pads[:rank], pads[rank:], bool(attrs.get("ceil_mode")))
    if mode not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER") or min(pads) < 0:
        raise Error(f"the padding {mode} {pads} is not valid")
    if mode == "NOTSET":
        return window
    totals = [0] * rank
    if mode != "VALID" and lengths:
        totals = [larger(window.span(i) - 1 - (n - 1) % strides[i], 0) for i, n in enumerate(lengths)]
    less = [simplified(total // 2) for total in totals]
    more = [simplified((total + 1) // 2) for total in totals]
    before, after = (less, more) if mode == "SAME_UPPER" else (more, less)
    return dataclasses.replace(window, before=before, after=after)


def _window(node: Node) -> Window:
    return window_of(node, node.attrs["kernel_shape"], node.shape(0)[2:])


@converts("MaxPool")
def _max_pool(node: Node) -> Result:
    data = node.tensor(0)
    window = _window(node)
    values = pooling.max_pool(node.builder, data, window)
    _, channels, *lengths = node.shape(0)
    if not node.wants(1):
        return values

    def in_whole_tensor(at: Indices, within_plane: te.Tensor) -> Scalar:
        position = within_plane(*at)
        if node.attrs["storage_order"]:
            position = ravel(unravel(position, lengths)[::-1], lengths[::-1])
        return (at[0] * channels + at[1]) * product(lengths) + position

    indices = pooling.max_pool_indices(node.builder, data, window)
    return [values, compute(node.builder, "indices", sizes(indices), in_whole_tensor, indices)]


@converts("AveragePool")
def _average_pool(node: Node) -> Result:
    window = _window(node)
    counts_padding = bool(node.attrs.get("count_include_pad"))
    if counts_padding and window.overhangs(node.shape(0)[2:]) and max(window.dilations) > 1:
        # Without dilation, PyTorch settles it.
        raise Error(
            "ONNX and ONNX Runtime disagree on dilations with ceil_mode and count_include_pad; "
            "pad the input instead of using ceil_mode"
        )
    return pooling.average_pool(node.builder, node.tensor(0), window, counts_padding)


@converts("LpPool", "GlobalLpPool")
def _lp_pool(node: Node) -> Result:
    p, of = node.attrs["p"], node.dtype(0)
    real = real_type(of)
    powers = relax.op.power(relax.op.abs(converted(node.builder, node.tensor(0), real)), relax.const(p, real))
    if node.op_type == "LpPool":
        sums = pooling.sum_pool(node.builder, powers, _window(node))
    else:
        sums = relax.op.sum(powers, list(range(2, len(node.shape(0)))), keepdims=True)
    return converted(node.builder, relax.op.power(sums, relax.const(1 / p, real)), of)


@converts("MaxUnpool")
def _max_unpool(node: Node) -> Result:
    builder = node.builder
    own = node.shape(0)
    window = window_of(node, node.attrs["kernel_shape"])
    lengths = [
        (length - 1) * window.strides[axis] + window.size[axis] - window.before[axis] - window.after[axis]
        for axis, length in enumerate(own[2:])
    ]
    shape = node.sizes(2) or [*own[:2], *lengths]
    values, indices = (reshaped(builder, node.tensor(index), [product(own)]) for index in (0, 1))
    node.check_indices(1, [product(shape)], allows_negative=False)
    zeros = relax.op.zeros([product(shape)], node.dtype(0))
    return reshaped(builder, scatter_elements(builder, zeros, indices, values, 0), shape)


@converts("Col2Im")
def _col2im(node: Node) -> Result:
    batch, rows, _ = node.shape(0)
    lengths = node.sizes(1)
    window = window_of(node, node.values(2) or [])
    counts = window.counts(lengths)
    taps_per_channel = product(window.size)

    def term(at: Indices, taps: Indices, source: te.Tensor) -> Scalar:
        offsets = [i - start for i, start in zip(at[2:], window.source([0] * len(taps), taps), strict=True)]
        blocks = [offset // stride for offset, stride in zip(offsets, window.strides, strict=True)]
        on_stride = [
            (offset % stride).equal(0) for offset, stride in zip(offsets, window.strides, strict=True)
        ]
        value = widened(
            source(at[0], at[1] * taps_per_channel + ravel(taps, window.size), ravel(blocks, counts))
        )
        return tirx.if_then_else(
            tirx.all(is_inside(blocks, counts), *on_stride), value, tirx.const(0, value.ty)
        )

    data = node.context.conformed(
        node.tensor(0), [batch, rows // taps_per_channel * taps_per_channel, product(counts)]
    )
    image = reduce(
        node.builder, "col2im", [batch, rows // taps_per_channel, *lengths], window.size, term, data
    )
    return converted(node.builder, image, node.dtype(0))
