"""Quantized operators, as dequantize, real arithmetic and quantize."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from tvm import relax
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.frontends.building import DTYPES
from relax_passes.frontends.onnx.broadcasting import stretched
from relax_passes.frontends.onnx.converters.channels_last import to_channels_first, to_channels_last
from relax_passes.frontends.onnx.converters.convolution import convolved, with_bias
from relax_passes.frontends.onnx.converters.products import gemm, matmul, scaled
from relax_passes.frontends.onnx.converters.registry import Result, convert_as, converts, converts_microsoft
from relax_passes.frontends.onnx.converters.shapes import concatenated
from relax_passes.frontends.onnx.node import Node
from relax_passes.frontends.onnx.values import checked_dtype
from relax_passes.ir.compute import checked_axis, compute, converted, reshaped
from relax_passes.ir.exprs import Size, is_one
from relax_passes.ir.sizes import ceil_div, product, replaced
from relax_passes.operators.quantization import centered, dequantize, quantize


def _stored(node: Node, index: int) -> Expr:
    """An input as a tensor. A weight of a type that Relax lacks is given in the nearest wider one."""
    value = node.input(index)
    if isinstance(value, np.ndarray) and node.dtype(index) not in DTYPES:
        return node.context.tensor(value.astype("float32" if "float" in node.dtype(index) else "int8"))
    return node.tensor(index)


def _along(node: Node, index: int, shape: Sequence[Size], axis: int) -> Expr:
    """A scale or zero point that broadcasts against `shape`: per tensor, per `axis`, or per block."""
    value = node.input(index)
    own = node.shape(index)
    block = node.attrs.get("block_size")
    if isinstance(value, np.ndarray) and value.size and np.all(value == value.flat[0]):
        return _stored(dataclasses.replace(node, inputs=[value.ravel()[:1].reshape(())]), 0)
    tensor = _stored(node, index)
    if is_one(product(own)):
        return reshaped(node.builder, tensor, [])
    axis = checked_axis(axis, len(shape))
    if block:
        tensor = node.context.conformed(tensor, replaced(shape, axis, ceil_div(shape[axis], block)))
        return compute(
            node.builder, "blocks", shape, lambda at, t: t(*replaced(at, axis, at[axis] // block)), tensor
        )
    if len(own) > 1:
        return stretched(node.context, tensor, shape)
    tensor = node.context.conformed(tensor, [shape[axis]])
    return reshaped(node.builder, tensor, [shape[axis], *[1] * (len(shape) - 1 - axis)])


def _zero_point(node: Node, index: int, data: int, axis: int) -> Expr | None:
    value = node.input(index)
    if value is None or (isinstance(value, np.ndarray) and not value.astype(bool).any()):
        return None
    return _along(node, index, node.shape(data), axis)


def _centered(node: Node, data: int, zero_point: int, axis: int) -> Expr:
    return centered(node.builder, node.tensor(data), _zero_point(node, zero_point, data, axis))


def _dequantized(node: Node, data: int, axis: int = 0, parameters: Sequence[int] = ()) -> Expr:
    """The input `data`, dequantized.

    `parameters` are the inputs for the scale and the zero point; by default the two after `data`.
    """
    scale, zero_point = parameters or (data + 1, data + 2)
    steps = _along(node, scale, node.shape(data), axis)
    zero = _zero_point(node, zero_point, data, axis)
    return dequantize(node.builder, _stored(node, data), steps, zero)


def _quantized(node: Node, real: Expr, scale: int, default_type: str = "") -> Expr:
    """Quantize `real` by the input numbered `scale`, and the zero point that follows it."""
    steps = converted(node.builder, node.scalar(scale), "float32")
    return quantize(node.builder, real, steps, node.scalar(scale + 1, 0, default_type))


def _bias(node: Node, index: int, *scales: int) -> Expr | None:
    """An integer bias, whose scale is the product of the operands'."""
    if not node.has(index):
        return None
    first, second = (converted(node.builder, node.tensor(scale), "float32") for scale in scales)
    return dequantize(node.builder, node.tensor(index), first * second, None)


@converts("QuantizeLinear")
@converts_microsoft("QuantizeLinear")
def _quantize_linear(node: Node) -> Result:
    shape = node.shape(0)
    axis = node.attrs.get("axis", 1)
    attrs = node.attrs
    of = checked_dtype(attrs["output_dtype"]) if attrs.get("output_dtype") else "uint8"
    if node.has(2) and node.dtype(2) not in DTYPES:
        raise Error(f"quantizing to {node.dtype(2)} is not supported; use 8- or 16-bit integers")
    real = checked_dtype(attrs["precision"]) if attrs.get("precision") else node.dtype(1)
    scale = converted(
        node.builder, _along(node, 1, shape, axis), real if "float" in real and real in DTYPES else "float32"
    )
    return quantize(
        node.builder,
        node.tensor(0),
        scale,
        _along(node, 2, shape, axis) if node.has(2) else relax.const(0, of),
    )


@converts("DequantizeLinear")
@converts_microsoft("DequantizeLinear")
def _dequantize_linear(node: Node) -> Result:
    to = checked_dtype(node.attrs["output_dtype"]) if node.attrs.get("output_dtype") else node.dtype(1)
    return converted(node.builder, _dequantized(node, 0, node.attrs.get("axis", 1)), to)


@converts("DynamicQuantizeLinear")
def _dynamic_quantize_linear(node: Node) -> Result:
    return list(_dynamically_quantized(node))


def _dynamically_quantized(node: Node) -> tuple[Expr, Expr, Expr]:
    builder, data = node.builder, node.tensor(0)
    zero, one, steps = (relax.const(value, "float32") for value in (0, 1, 255))
    low = builder.emit(relax.op.minimum(relax.op.min(data), zero))
    high = builder.emit(relax.op.maximum(relax.op.max(data), zero))
    scale = builder.emit(relax.op.where(relax.op.equal(low, high), one, (high - low) / steps))
    zero_point = quantize(builder, relax.op.negative(low), scale, relax.const(0, "uint8"))
    return quantize(builder, data, scale, zero_point), scale, zero_point


@converts("MatMulInteger")
def _matmul_integer(node: Node) -> Result:
    return matmul(node, _centered(node, 0, 2, -2), _centered(node, 1, 3, -1))


@converts_microsoft("MatMulInteger16")
def _matmul_of_shorts(node: Node) -> Result:
    wide = "uint32" if node.dtype(0) == node.dtype(1) == "uint16" else "int32"
    return matmul(node, *(converted(node.builder, node.tensor(index), wide) for index in (0, 1)))


@converts("QLinearMatMul")
def _qlinear_matmul(node: Node) -> Result:
    return _quantized(node, matmul(node, _dequantized(node, 0, -2), _dequantized(node, 3, -1)), 6)


@converts_microsoft("MatMulIntegerToFloat")
def _matmul_integer_to_float(node: Node) -> Result:
    result = matmul(node, _dequantized(node, 0, -2, (2, 4)), _dequantized(node, 1, -1, (3, 5)))
    result = converted(node.builder, result, node.dtype(2))
    return result + node.tensor(6) if node.has(6) else result


@converts_microsoft("DynamicQuantizeMatMul")
def _dynamic_quantize_matmul(node: Node) -> Result:
    result = matmul(node, dequantize(node.builder, *_dynamically_quantized(node)), _dequantized(node, 1, -1))
    return result + node.tensor(4) if node.has(4) else result


@converts_microsoft("QGemm")
def _qgemm(node: Node) -> Result:
    weights = _dequantized(node, 3, 0 if node.attrs.get("transB") else 1)
    bias = _bias(node, 6, 1, 4)
    bias = None if bias is None else scaled(node, bias, node.attrs.get("alpha", 1))
    result = gemm(node, _dequantized(node, 0), weights, bias)
    return _quantized(node, result, 7) if node.has(7) else result


@converts("ConvInteger")
def _conv_integer(node: Node) -> Result:
    return convolved(node, _centered(node, 0, 2, 1), _centered(node, 1, 3, 0))


@converts("QLinearConv")
@converts_microsoft("QLinearConv")
def _qlinear_conv(node: Node) -> Result:
    is_last = bool(node.attrs.get("channels_last"))
    data = to_channels_first(node, _dequantized(node, 0, 1), is_last)
    result = with_bias(node, convolved(node, data, _dequantized(node, 3, 0)), _bias(node, 8, 1, 4))
    return to_channels_last(node, _quantized(node, result, 6), is_last)


@converts_microsoft("QLinearAdd", "QLinearMul")
def _qlinear_binary(node: Node) -> Result:
    operands = dataclasses.replace(node, inputs=[_dequantized(node, 0), _dequantized(node, 3)]).broadcast()
    return _quantized(
        node, (relax.op.add if node.op_type == "QLinearAdd" else relax.op.multiply)(*operands), 6
    )


@converts_microsoft("QLinearSigmoid", "QLinearLeakyRelu")
def _qlinear_unary(node: Node) -> Result:
    data = _dequantized(node, 0)
    if node.op_type == "QLinearSigmoid":
        return _quantized(node, relax.op.sigmoid(data), 3)
    return _quantized(node, relax.op.nn.leakyrelu(data, node.attrs.get("alpha", 0.01)), 3)


@converts_microsoft("QLinearConcat")
def _qlinear_concat(node: Node) -> Result:
    parts = [_dequantized(node, first) for first in range(2, len(node.inputs), 3)]
    return _quantized(node, concatenated(node, parts, node.attrs["axis"]), 0, node.dtype(2))


@converts_microsoft("QLinearGlobalAveragePool")
def _qlinear_global_average_pool(node: Node) -> Result:
    rank = len(node.shape(0))
    axes = range(1, rank - 1) if node.attrs.get("channels_last") else range(2, rank)
    return _quantized(node, relax.op.mean(_dequantized(node, 0), list(axes), keepdims=True), 3)


@converts_microsoft("QLinearAveragePool")
def _qlinear_average_pool(node: Node) -> Result:
    is_last = bool(node.attrs.get("channels_last"))
    pooled = convert_as("AveragePool", node, [to_channels_first(node, _dequantized(node, 0), is_last)])
    return _quantized(node, to_channels_last(node, pooled, is_last), 3, node.dtype(0))


@converts_microsoft("QLinearSoftmax")
def _qlinear_softmax(node: Node) -> Result:
    opset = node.attrs["opset"]
    versioned = dataclasses.replace(node, opset=opset)
    result = convert_as("Softmax", versioned, [_dequantized(node, 0)], axis=-1 if opset >= 13 else 1)
    return _quantized(node, result, 3, node.dtype(0))


@converts_microsoft("QLinearWhere")
def _qlinear_where(node: Node) -> Result:
    result = convert_as("Where", node, [node.input(0), _dequantized(node, 1), _dequantized(node, 4)])
    return _quantized(node, result, 7, node.dtype(1))


@converts_microsoft("QAttention")
def _quantized_attention(node: Node) -> Result:
    operands = (_dequantized(node, 0, -1, (3, 6)), _dequantized(node, 1, -1, (4, 7)))
    data, weights = (converted(node.builder, operand, node.dtype(2)) for operand in operands)
    return convert_as("com.microsoft.Attention", node, [data, weights, *map(node.input, (2, 5, 8))])


@converts_microsoft("QEmbedLayerNormalization")
def _quantized_embed_layer_norm(node: Node) -> Result:
    tables = [_dequantized(node, i, 0, (i + 6, i + 11)) if node.has(i) else None for i in range(2, 7)]
    inputs = [*node.inputs[:2], *tables, node.input(7)]
    return convert_as("com.microsoft.EmbedLayerNormalization", node, inputs)


@converts_microsoft("DynamicQuantizeLSTM")
def _dynamic_quantize_lstm(node: Node) -> Result:
    def weights(index: int, first: int) -> Expr:
        # A scale serves a direction, or each of its columns.
        scale, zero_point = (
            reshaped(node.builder, node.tensor(i), [node.shape(i)[0], 1, product(node.shape(i)[1:])])
            for i in (first, first + 1)
        )
        real = dequantize(node.builder, node.tensor(index), scale, zero_point)
        return node.builder.emit(relax.op.permute_dims(real, [0, 2, 1]))

    rounded = dequantize(node.builder, *_dynamically_quantized(node))
    inputs = [rounded, weights(1, 8), weights(2, 10), *node.inputs[3:8]]
    return convert_as("LSTM", node, inputs, direction="forward", input_forget=0, rounds_to_bytes=1)
