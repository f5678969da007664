"""The fused operators that ONNX Runtime's optimizer leaves in published files."""

from collections.abc import Callable, Sequence

from tvm import relax
from tvm.ir import Expr
from tvm.relax.op import nn

from relax_passes.errors import Error
from relax_passes.frontends.onnx.converters.convolution import convolved, with_bias
from relax_passes.frontends.onnx.converters.norms import layer_norm
from relax_passes.frontends.onnx.converters.products import gemm, matmul, scaled
from relax_passes.frontends.onnx.converters.registry import Result, converts_microsoft
from relax_passes.frontends.onnx.node import Node
from relax_passes.ir.compute import compute
from relax_passes.ir.sizes import larger
from relax_passes.operators.indexing import slice_axis


def _activated(node: Node, data: Expr, parameters: Sequence[float]) -> Expr:
    def constant(value: float) -> Expr:
        return relax.const(value, node.dtype(0))

    def clip(x: Expr, low: float, high: float) -> Expr:
        return relax.op.minimum(relax.op.maximum(x, constant(low)), constant(high))

    def hard_sigmoid(x: Expr, slope: float, offset: float) -> Expr:
        return clip(x * constant(slope) + constant(offset), 0, 1)

    activations: dict[str, Callable[..., Expr]] = {
        "": lambda x, *_: x,
        "Relu": lambda x, *_: nn.relu(x),
        "Tanh": lambda x, *_: relax.op.tanh(x),
        "Sigmoid": lambda x, *_: relax.op.sigmoid(x),
        "Softplus": lambda x, *_: nn.softplus(x),
        "LeakyRelu": lambda x, *given: nn.leakyrelu(x, given[0]),
        "Clip": clip,
        "HardSigmoid": hard_sigmoid,
        "HardSwish": lambda x, *_: x * hard_sigmoid(x, 1 / 6, 0.5),
    }
    name = node.attrs.get("activation", "")
    if name not in activations:
        raise Error(f"the activation {name} is not supported; export the model without this fusion")
    return activations[name](node.builder.emit(data), *parameters)


@converts_microsoft("FusedConv")
def _fused_conv(node: Node) -> Result:
    result = with_bias(node, convolved(node, node.tensor(0), node.tensor(1)), node.optional(2))
    result = relax.op.add(result, node.tensor(3)) if node.has(3) else result
    return _activated(node, result, node.attrs.get("activation_params", ()))


@converts_microsoft("FusedGemm")
def _fused_gemm(node: Node) -> Result:
    parameters = [node.attrs[name] for name in ("activation_alpha", "activation_beta") if name in node.attrs]
    return _activated(node, gemm(node, node.tensor(0), node.tensor(1), node.optional(2)), parameters)


@converts_microsoft("FusedMatMul", "TransposeMatMul")
def _fused_matmul(node: Node) -> Result:
    def operand(index: int, letter: str) -> Expr:
        axes = list(range(len(node.shape(index))))
        if node.attrs.get(f"transBatch{letter}"):
            axes = [*axes[1:-1], 0, axes[-1]]
        if node.attrs.get(f"trans{letter}"):
            axes[-2:] = reversed(axes[-2:])
        return node.tensor(index) if axes == sorted(axes) else relax.op.permute_dims(node.tensor(index), axes)

    return scaled(node, matmul(node, operand(0, "A"), operand(1, "B")), node.attrs.get("alpha", 1))


@converts_microsoft("Gelu", "BiasGelu", "FastGelu")
def _gelu(node: Node) -> Result:
    data = relax.op.add(*node.broadcast()) if node.has(1) else node.tensor(0)
    return nn.gelu_tanh(data) if node.op_type == "FastGelu" else nn.gelu(data)


@converts_microsoft("GemmFastGelu")
def _gemm_gelu(node: Node) -> Result:
    product = matmul(node, node.tensor(0), node.tensor(1))
    return nn.gelu_tanh(product + node.tensor(2) if node.has(2) else product)


@converts_microsoft("QuickGelu")
def _quick_gelu(node: Node) -> Result:
    data = node.tensor(0)
    return data * relax.op.sigmoid(scaled(node, data, node.attrs.get("alpha", 1.702)))


@converts_microsoft("BiasSplitGelu")
def _bias_split_gelu(node: Node) -> Result:
    data = node.builder.emit(relax.op.add(*node.broadcast()))
    half = node.shape(1)[0] // 2
    return slice_axis(node.builder, data, -1, 0, half) * nn.gelu(
        slice_axis(node.builder, data, -1, half, 2 * half)
    )


@converts_microsoft("BiasAdd")
def _bias_add(node: Node) -> Result:
    data, bias, skip = node.broadcast()
    return data + bias + skip


@converts_microsoft("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _skip_layer_norm(node: Node) -> Result:
    if node.wants(1) or node.wants(2):
        raise Error("its mean and deviation are not supported; export the model for inference")
    is_rms, epsilon = "Simplified" in node.op_type, node.attrs.get("epsilon", 1e-12)
    bias = 3 if is_rms else 4
    data, *terms = node.broadcast(0, *([bias] if node.has(bias) else []), 1)
    total = node.builder.emit(sum(terms, start=data))
    if is_rms:
        return [nn.rms_norm(total, node.tensor(2), [-1], epsilon), None, None, total]
    return [layer_norm(node, total, node.tensor(2), node.optional(3), epsilon), None, None, total]


@converts_microsoft("EmbedLayerNormalization")
def _embed_layer_norm(node: Node) -> Result:
    builder = node.builder
    batch, tokens = node.shape(0)

    def rows(table: int, indices: Expr) -> Expr:
        return relax.op.take(node.tensor(table), indices, 0, mode="wrap")

    for given, table in ((0, 2), (1, 4), (8, 3)):
        if node.has(given):
            node.check_indices(given, node.shape(table)[:1], allows_negative=False)
    if node.has(8):
        positions = node.broadcast(8, 0)[0]
    else:
        node.context.require_zero([larger(tokens - node.shape(3)[0], 0)], "it has more tokens than positions")
        positions = compute(builder, "arange", [tokens], lambda at: at[0])
    total = rows(2, node.tensor(0)) + rows(3, positions)
    if node.has(1):
        total += rows(4, node.context.conformed(node.tensor(1), [batch, tokens]))
    total = builder.emit(total)
    lengths = relax.op.sum(node.tensor(7), [1]) if node.has(7) else relax.op.zeros([batch], "int32")
    return [
        layer_norm(node, total, node.tensor(5), node.optional(6), node.attrs.get("epsilon", 1e-12)),
        lengths,
        total,
    ]
