"""Convolutions: plain, transposed and deformable."""

from tvm import relax
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.frontends.onnx.converters.padding import padded
from relax_passes.frontends.onnx.converters.pooling import window_of
from relax_passes.frontends.onnx.converters.registry import Result, converts
from relax_passes.frontends.onnx.node import Node
from relax_passes.ir.compute import emitted, reshaped, sizes
from relax_passes.ir.sizes import is_fixed, larger, product, replaced, simplified
from relax_passes.operators.pooling import Window
from relax_passes.operators.sampling import deformed_patches


def _window(node: Node, data: Expr, weight: Expr) -> Window:
    size, lengths = sizes(weight)[2:], sizes(data)[2:]
    if (
        not is_fixed(*size)
        or not 1 <= len(size) == len(lengths) <= 3
        or node.attrs.get("kernel_shape", size) != size
    ):
        raise Error(f"expected a fixed kernel of 1 to 3 axes; got {sizes(weight)} for {sizes(data)}")
    return window_of(node, size, lengths)


def with_bias(node: Node, result: Expr, bias: Expr | None) -> Expr:
    if bias is None:
        return result
    result = emitted(node.builder, result)
    _, channels, *lengths = sizes(result)
    bias = node.context.conformed(bias, [channels])
    return relax.op.add(result, relax.op.reshape(bias, [1, channels, *[1] * len(lengths)]))


def convolved(node: Node, data: Expr, weight: Expr) -> Expr:
    data = emitted(node.builder, data)
    weight = emitted(node.builder, weight)
    groups = node.attrs.get("group", 1)
    window = _window(node, data, weight)
    window.counts(sizes(data)[2:])  # refuses a kernel that is larger than the input
    data = node.context.conformed(data, replaced(sizes(data), 1, sizes(weight)[1] * groups))
    pads = (*window.before, *window.after)
    if not is_fixed(*pads):
        # Pad to just what the windows cover, which is a simpler size than the sum of the pads.
        widths = [
            (before, (length - 1) // stride * stride + window.span(axis) - length - before)
            for axis, (length, before, stride) in enumerate(
                zip(sizes(data)[2:], window.before, window.strides, strict=True)
            )
        ]
        data = padded(node, data, [(0, 0), (0, 0), *widths])
        pads = (0,) * len(pads)
    operator = getattr(relax.op.nn, f"conv{len(window.size)}d")
    return operator(data, weight, tuple(window.strides), pads, tuple(window.dilations), groups)


@converts("Conv")
def _conv(node: Node) -> Result:
    return with_bias(node, convolved(node, node.tensor(0), node.tensor(1)), node.optional(2))


@converts("ConvTranspose")
def _conv_transpose(node: Node) -> Result:
    data = node.tensor(0)
    weight = node.tensor(1)
    attrs = node.attrs
    data = node.context.conformed(data, replaced(sizes(data), 1, sizes(weight)[0]))
    window = _window(node, data, weight)
    lengths = sizes(data)[2:]
    rank = len(lengths)
    extras = attrs.get("output_padding") or [0] * rank
    wanted = (attrs.get("output_shape") or [])[-rank:]
    if not wanted and attrs["auto_pad"].startswith("SAME"):
        wanted = [length * stride for length, stride in zip(lengths, window.strides, strict=True)]
    # What to crop from each end of the full result. A negative amount adds zeros.
    before = list(window.before)
    after = [a - extra for a, extra in zip(window.after, extras, strict=True)]
    for axis, size in enumerate(wanted):
        excess = simplified((lengths[axis] - 1) * window.strides[axis] + window.span(axis) - size)
        if not is_fixed(excess):
            raise Error("with output_shape it needs an input of fixed size; fix the input shapes")
        before[axis] = (larger(excess + extras[axis], 0) + (attrs["auto_pad"] != "SAME_UPPER")) // 2
        after[axis] = excess - before[axis]
    grown = [min(max(-amount, 0), stride - 1) for amount, stride in zip(after, window.strides, strict=True)]
    result = getattr(relax.op.nn, f"conv{rank}d_transpose")(
        data,
        weight,
        strides=tuple(window.strides),
        padding=(*before, *(max(amount, 0) for amount in after)),
        output_padding=tuple(grown),
        dilation=tuple(window.dilations),
        groups=attrs["group"],
    )
    zeros = [(0, max(-amount, 0) - own) for amount, own in zip(after, grown, strict=True)]
    return with_bias(
        node, padded(node, emitted(node.builder, result), [(0, 0), (0, 0), *zeros]), node.optional(2)
    )


@converts("DeformConv")
def _deform_conv(node: Node) -> Result:
    builder = node.builder
    data = node.tensor(0)
    weight = node.tensor(1)
    groups = node.attrs["group"]
    window = _window(node, data, weight)
    batch, _, *lengths = sizes(data)
    outputs, *each = sizes(weight)
    pixels = window.counts(lengths)
    taps = node.attrs["offset_group"] * product(window.size)
    data = node.context.conformed(data, [batch, each[0] * groups, *lengths])
    offsets = node.context.conformed(node.tensor(2), [batch, taps * len(lengths), *pixels])
    mask = node.context.conformed(node.tensor(4), [batch, taps, *pixels]) if node.has(4) else None
    patches = deformed_patches(builder, data, offsets, mask, window, node.attrs["offset_group"])
    result = relax.op.matmul(
        reshaped(builder, weight, [groups, outputs // groups, product(each)]),
        reshaped(builder, patches, [batch, groups, product(each), product(pixels)]),
    )
    return with_bias(node, reshaped(builder, result, [batch, outputs, *pixels]), node.optional(3))
