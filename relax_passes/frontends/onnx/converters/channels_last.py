"""ONNX Runtime's operators on images whose channels come last, as its diffusion optimizer writes them."""

from tvm import relax
from tvm.ir import Expr
from tvm.relax.op import nn

from relax_passes.frontends.onnx.broadcasting import stretched
from relax_passes.frontends.onnx.converters.convolution import convolved, with_bias
from relax_passes.frontends.onnx.converters.registry import Result, convert_as, converts_microsoft
from relax_passes.frontends.onnx.node import Node
from relax_passes.ir.compute import converted, emitted, reshaped, sizes


def to_channels_first(node: Node, image: Expr, is_last: bool = True) -> Expr:
    image = emitted(node.builder, image)
    rank = len(sizes(image))
    order = [0, rank - 1, *range(1, rank - 1)]
    return node.builder.emit(relax.op.permute_dims(image, order)) if is_last else image


def to_channels_last(node: Node, image: Expr, is_last: bool = True) -> Expr:
    image = emitted(node.builder, image)
    order = [0, *range(2, len(sizes(image))), 1]
    return node.builder.emit(relax.op.permute_dims(image, order)) if is_last else image


@converts_microsoft("NhwcConv")
def _convolution(node: Node) -> Result:
    data, weight = (to_channels_first(node, node.tensor(index)) for index in (0, 1))
    return to_channels_last(node, with_bias(node, convolved(node, data, weight), node.optional(2)))


@converts_microsoft("NhwcMaxPool")
def _max_pool(node: Node) -> Result:
    return to_channels_last(node, convert_as("MaxPool", node, [to_channels_first(node, node.tensor(0))]))


@converts_microsoft("GroupNorm", "SkipGroupNorm")
def _group_norm(node: Node) -> Result:
    builder, attrs = node.builder, node.attrs
    is_last = bool(attrs.get("channels_last", 1))
    total = to_channels_first(node, node.tensor(0), is_last)
    shape = sizes(total)
    for index in filter(node.has, (3, 4)):
        own = node.shape(index)
        if len(own) == len(shape):
            term = to_channels_first(node, node.tensor(index), is_last)
        else:  # one value for each channel, and perhaps for each image
            term = reshaped(builder, node.tensor(index), [*own, *[1] * (len(shape) - 2)])
        total = builder.emit(total + stretched(node.context, term, shape))
    scale, shift = (node.context.conformed(node.tensor(index), shape[1:2]) for index in (1, 2))
    operands = (converted(builder, tensor, node.dtype(0)) for tensor in (total, scale, shift))
    axes = list(range(2, len(shape)))
    result = nn.group_norm(*operands, attrs["groups"], 1, axes, attrs.get("epsilon", 1e-5))
    result = nn.silu(result) if attrs.get("activation") else result
    return [to_channels_last(node, result, is_last), to_channels_last(node, total, is_last)]
