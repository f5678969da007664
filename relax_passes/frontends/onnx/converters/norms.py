"""Normalizations, as the single operators that the passes fold and the kernels fuse."""

from collections.abc import Sequence

from tvm import relax, te, tirx
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.frontends.onnx.broadcasting import stretched
from relax_passes.frontends.onnx.converters.registry import Result, converts
from relax_passes.frontends.onnx.node import Node
from relax_passes.ir.compute import (
    Indices,
    Scalar,
    converted,
    dtype,
    elementwise,
    emitted,
    filled,
    is_inside,
    reduce,
    reshaped,
    sizes,
    wide_type,
    widened,
)
from relax_passes.ir.exprs import Size, is_one, same_shape
from relax_passes.ir.sizes import is_fixed, replaced

# The only types for which Relax has norms.
_NORM_TYPES = ("float16", "float32")


def _parameter(node: Node, tensor: Expr, shape: Sequence[Size], of: str) -> Expr:
    return converted(node.builder, node.context.conformed(tensor, shape), of)


def layer_norm(node: Node, data: Expr, scale: Expr, bias: Expr | None, epsilon: float, rank: int = 1) -> Expr:
    """Layer norm over the last `rank` axes."""
    data = emitted(node.builder, data)
    shape = sizes(scale)
    of = dtype(data)
    data = node.context.conformed(data, [*sizes(data)[:-rank], *shape])
    bias = filled(shape, 0, of) if bias is None else _parameter(node, bias, shape, of)
    axes = list(range(len(sizes(data))))[-rank:]
    return relax.op.nn.layer_norm(data, converted(node.builder, scale, of), bias, axes, epsilon)


def _has_plain_parameters(node: Node, rank: int) -> bool:
    shapes = [node.shape(index) for index in (1, 2) if node.has(index)]
    is_whole = all(is_one(a) == is_one(b) for a, b in zip(shapes[0], node.shape(0)[-rank:], strict=False))
    is_alike = len(shapes[0]) == rank and same_shape(shapes[0], shapes[-1]) and node.dtype(0) == node.dtype(1)
    return is_whole and is_alike and node.dtype(0) in _NORM_TYPES


def _stretched_over_data(node: Node, index: int) -> Expr:
    """A scale or a bias, whose symbolic sizes may turn out to be 1."""
    own = node.shape(index)
    target = [a if is_fixed(a) else b for a, b in zip(own, node.shape(0)[-len(own) :], strict=True)]
    return stretched(node.context, node.tensor(index), target)


@converts("LayerNormalization")
def _layer_norm(node: Node) -> Result:
    rank = len(node.shape(0)) - node.axis()
    if node.wants(1) or node.wants(2):
        return None
    if not _has_plain_parameters(node, rank):
        return _layer_norm_with_broadcasting(node, rank) if node.dtype(0) in _NORM_TYPES else None
    bias = _stretched_over_data(node, 2) if node.has(2) else None
    return layer_norm(node, node.tensor(0), _stretched_over_data(node, 1), bias, node.attrs["epsilon"], rank)


def _layer_norm_with_broadcasting(node: Node, rank: int) -> Expr:
    """ONNX's own definition flattens the scale and the bias, and so cannot take one for each sample."""
    builder, shape = node.builder, node.shape(0)
    data = converted(builder, node.tensor(0), "float32")
    ones = emitted(builder, filled(shape[-rank:], 1, "float32"))
    result = layer_norm(node, data, ones, None, node.attrs["epsilon"], rank)
    for index, combine in ((1, relax.op.multiply), (2, relax.op.add)):
        if node.has(index):
            parameter = stretched(node.context, node.tensor(index), shape)
            result = combine(result, converted(builder, parameter, "float32"))
    return converted(builder, result, node.dtype(0))


@converts("RMSNormalization", "SimplifiedLayerNormalization")
def _rms_norm(node: Node) -> Result:
    shape = node.shape(0)
    axis = node.axis(node.attrs.get("axis", -1))
    if not _has_plain_parameters(node, len(shape) - axis):
        return None
    scale = _stretched_over_data(node, 1)
    data = node.context.conformed(node.tensor(0), [*shape[:axis], *sizes(scale)])
    return relax.op.nn.rms_norm(data, scale, list(range(axis, len(shape))), node.attrs.get("epsilon", 1e-5))


def _channel_operands(node: Node, count: Size) -> list[Expr]:
    data = node.context.conformed(node.tensor(0), replaced(node.shape(0), 1, count))
    return [
        data,
        *(_parameter(node, node.tensor(i), [count], node.dtype(0)) for i in range(1, len(node.inputs))),
    ]


@converts("InstanceNormalization")
def _instance_norm(node: Node) -> Result:
    operands = _channel_operands(node, node.shape(1)[0])
    axes = list(range(2, len(node.shape(0))))
    if node.dtype(0) in _NORM_TYPES:
        return relax.op.nn.instance_norm(*operands, 1, axes, node.attrs["epsilon"])
    data, *parameters = operands
    scale, shift = (relax.op.reshape(each, [-1, *[1] * len(axes)]) for each in parameters)
    variance = relax.op.variance(data, axes, True) + relax.const(node.attrs["epsilon"], node.dtype(0))
    return (data - relax.op.mean(data, axes, True)) / relax.op.sqrt(variance) * scale + shift


@converts("GroupNormalization")
def _group_norm(node: Node) -> Result:
    if node.opset < 21 or node.dtype(0) not in _NORM_TYPES or len(node.shape(0)) < 3:
        return None
    operands = _channel_operands(node, node.shape(1)[0])
    axes = list(range(2, len(node.shape(0))))
    return relax.op.nn.group_norm(*operands, node.attrs["num_groups"], 1, axes, node.attrs["epsilon"])


@converts("BatchNormalization")
def _batch_norm(node: Node) -> Result:
    rank = len(node.shape(0))
    is_training = node.attrs.get("training_mode")
    has_one_type = all(node.dtype(index) == node.dtype(0) for index in range(5))
    if is_training or rank < 2 or len(node.shape(1)) != 1 or not has_one_type:
        return _batch_norm_as_formula(node)
    operands = _channel_operands(node, node.shape(1)[0])
    norm = relax.op.nn.batch_norm(*operands, axis=1, epsilon=node.attrs["epsilon"], training=False)
    return relax.TupleGetItem(norm, 0)


def _batch_norm_as_formula(node: Node) -> Result:
    """Batch norm where `nn.batch_norm` lacks it: training, mixed types, and parameters over several axes."""
    builder = node.builder
    rank = len(node.shape(0))
    epsilon = node.attrs["epsilon"]
    real = wide_type(node.dtype(0))
    data = converted(builder, node.tensor(0), real)
    channels = sizes(data)[1 : 1 + len(node.shape(1))] or [1]  # a vector has one channel
    spread_shape = [*channels, *[1] * (rank - 1 - len(channels))]
    scale, bias, *statistics = (
        reshaped(builder, _parameter(node, node.tensor(i), channels, real), spread_shape) for i in range(1, 5)
    )
    running: list[Expr] = []
    if node.attrs.get("training_mode"):
        axes, momentum = [0, *range(2, rank)], node.attrs["momentum"]
        fresh = [reshaped(builder, f(data, axes), sizes(scale)) for f in (relax.op.mean, relax.op.variance)]
        for old, new in zip(statistics, fresh, strict=True):
            blend = elementwise(builder, "running", lambda a, b: a * momentum + b * (1 - momentum), old, new)
            running.append(converted(builder, reshaped(builder, blend, channels), node.dtype(3)))
        statistics = fresh

    def normalized(x: Scalar, gamma: Scalar, beta: Scalar, mean: Scalar, variance: Scalar) -> Scalar:
        return ((x - mean) / tirx.sqrt(variance + epsilon) * gamma + beta).astype(node.dtype(0))

    return [elementwise(builder, "batch_norm", normalized, data, scale, bias, *statistics), *running]


@converts("LRN")
def _local_response_norm(node: Node) -> Result:
    shape, attrs = node.shape(0), node.attrs

    def square(at: Indices, taps: Indices, source: te.Tensor) -> Scalar:
        channel = at[1] + taps[0] - (attrs["size"] - 1) // 2
        value = widened(source(*replaced(at, 1, channel)))
        return tirx.if_then_else(is_inside([channel], shape[1:2]), value * value, tirx.const(0, dtype(value)))

    def divided(value: Scalar, total: Scalar) -> Scalar:
        base = total * (attrs["alpha"] / attrs["size"]) + attrs["bias"]
        return (widened(value) / tirx.pow(base, tirx.const(attrs["beta"], dtype(base)))).astype(dtype(value))

    sums = reduce(node.builder, "local_squares", shape, [attrs["size"]], square, node.tensor(0))
    return elementwise(node.builder, "lrn", divided, node.tensor(0), sums)


@converts("LpNormalization")
def _lp_normalization(node: Node) -> Result:
    p = node.attrs["p"]
    data = converted(node.builder, node.tensor(0), wide_type(node.dtype(0)))
    if p not in (1, 2):
        raise Error(f"p is {p}; ONNX allows 1 and 2")
    sums = relax.op.sum(relax.op.abs(data) if p == 1 else relax.op.square(data), [node.axis()], keepdims=True)

    def divided(value: Scalar, total: Scalar) -> Scalar:
        quotient = value / (total if p == 1 else tirx.sqrt(total))
        return tirx.Select(total.equal(0), tirx.const(0, dtype(value)), quotient).astype(node.dtype(0))

    return elementwise(node.builder, "lp_normalization", divided, data, sums)
