"""Operators that draw random numbers."""

from collections.abc import Sequence

import numpy as np
from tvm import relax
from tvm.ir import Expr
from tvm.relax import op

from relax_passes.errors import Error
from relax_passes.frontends.onnx.converters.registry import Result, converts
from relax_passes.frontends.onnx.node import Node
from relax_passes.frontends.onnx.values import checked_dtype
from relax_passes.ir.compute import converted, real_type, wide_type
from relax_passes.ir.exprs import Size
from relax_passes.operators.scans import scan


def _own_seed(node: Node) -> int | None:
    return int(np.float32(node.attrs["seed"]).view(np.uint32)) if "seed" in node.attrs else None


def _result_type(node: Node) -> str:
    return checked_dtype(node.attrs["dtype"]) if "dtype" in node.attrs else node.dtype(0)


def _uniform(node: Node, shape: Sequence[Size], of: str) -> Expr:
    return node.context.random.uniform(shape, of, _own_seed(node))


@converts("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def _random(node: Node) -> Result:
    shape, to = node.shape(0) if node.has(0) else list(node.attrs["shape"]), _result_type(node)
    if "float" not in to or any(isinstance(size, int) and size < 0 for size in shape):
        raise Error(f"it would give {to}{shape}; give it a float type, and sizes of 0 or more")
    if "Normal" in node.op_type:
        drawn = node.context.random.normal(shape, wide_type(to), _own_seed(node))
        start, scale = node.attrs["mean"], node.attrs["scale"]
    else:
        drawn = converted(node.builder, _uniform(node, shape, to), wide_type(to))
        start, scale = node.attrs["low"], node.attrs["high"] - node.attrs["low"]
    scaled = op.multiply(drawn, relax.const(scale, wide_type(to)))
    return converted(node.builder, op.add(scaled, relax.const(start, wide_type(to))), to)


@converts("Bernoulli")
def _bernoulli(node: Node) -> Result:
    wide = real_type(node.dtype(0))
    chances = converted(node.builder, node.tensor(0), wide)
    return converted(node.builder, op.less(_uniform(node, node.shape(0), wide), chances), _result_type(node))


@converts("Multinomial")
def _multinomial(node: Node) -> Result:
    """A sample's class is how many running sums of the probabilities a uniform number reaches."""
    builder, (batch, classes) = node.builder, node.shape(0)
    sums = scan(builder, op.nn.softmax(converted(builder, node.tensor(0), "float32"), 1), 1)
    total = op.strided_slice(sums, [1], [classes - 1], [classes], assume_inbound=True)
    drawn = op.multiply(_uniform(node, [batch, node.attrs["sample_size"]], "float32"), total)
    is_reached = op.less_equal(op.expand_dims(sums, 1), op.expand_dims(drawn, 2))
    return converted(builder, op.sum(op.astype(is_reached, "int32"), 2), _result_type(node))


@converts("Dropout")
def _dropout(node: Node) -> Result:
    shape, own = node.shape(0), node.dtype(0)
    if not node.value(2) or (node.is_known(1) and node.value(1, 0.5) == 0):
        return [node.input(0), op.ones(shape, "bool" if node.opset >= 10 else own)]
    builder, wide = node.builder, wide_type(own)
    ratio = converted(builder, node.scalar(1, 0.5, wide), wide)
    is_kept = builder.emit(op.greater_equal(_uniform(node, shape, wide), ratio))
    factor = op.divide(op.astype(is_kept, wide), op.subtract(relax.const(1, wide), ratio))
    return [converted(builder, op.multiply(converted(builder, node.tensor(0), wide), factor), own), is_kept]
