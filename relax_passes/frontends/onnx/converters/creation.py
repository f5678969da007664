"""Operators that make a tensor from sizes and positions."""

import math

import numpy as np
import onnx
from tvm import relax, te, tirx

from relax_passes.errors import Error
from relax_passes.frontends.onnx.converters.registry import Result, converts
from relax_passes.frontends.onnx.node import Node
from relax_passes.frontends.onnx.values import checked_dtype, is_symbolic
from relax_passes.ir.compute import Indices, Scalar, checked_axis, compute, int64, wide_type
from relax_passes.ir.run_time import sizes_from
from relax_passes.ir.sizes import ceil_div, is_fixed, larger, without


@converts("Constant")
def _constant(_node: Node) -> Result:
    raise Error("it holds no dense numbers")  # the importer has already evaluated those that do


@converts("ConstantOfShape")
def _constant_of_shape(node: Node) -> Result:
    value = onnx.numpy_helper.to_array(node.attrs["value"]) if "value" in node.attrs else np.float32(0)
    shape = node.sizes(0)
    fill = node.context.tensor(np.asarray(value).reshape(()))
    return relax.op.full(relax.ShapeExpr(shape), fill)


@converts("Range")
def _range(node: Node) -> Result:
    of = node.dtype(0)
    step = node.value(2)
    if step == 0:
        raise Error("its step is 0")
    if "float" in of:
        return _real_range(node, step)
    (start,) = node.sizes(0, signed=True)
    (limit,) = node.sizes(1, signed=True)
    count = larger(ceil_div(limit - start if step > 0 else start - limit, abs(step)), 0)
    if step == 1 and is_fixed(start) and start == 0 and not is_fixed(count):
        return relax.op.arange(0, count, 1, of)
    return compute(node.builder, "arange", [count], lambda at: (at[0] * step + start).astype(of))


def _real_range(node: Node, step: float) -> Result:
    of = node.dtype(0)
    real = wide_type(node.dtype(0))

    def length(_at: Indices, start: te.Tensor, limit: te.Tensor) -> Scalar:
        return tirx.max(int64(tirx.ceil((limit().astype(real) - start().astype(real)) / step)), 0)

    for index in (0, 1):
        node.context.ask_for(node.input(index))
    if node.is_known(0, 1) and not any(map(is_symbolic, node.inputs)):
        count = max(math.ceil((node.value(1) - node.value(0)) / step), 0)
    else:
        (count,) = sizes_from(
            node.builder, compute(node.builder, "count", [1], length, node.scalar(0), node.scalar(1))
        )

    def element(at: Indices, start: te.Tensor) -> Scalar:
        return (at[0].astype(real) * tirx.const(step, real) + start().astype(real)).astype(of)

    return compute(node.builder, "arange", [count], element, node.scalar(0))


@converts("EyeLike")
def _eye_like(node: Node) -> Result:
    of = checked_dtype(node.attrs["dtype"]) if "dtype" in node.attrs else node.dtype(0)
    return compute(
        node.builder, "eye", node.shape(0), lambda at: (at[1] - at[0]).equal(node.attrs["k"]).astype(of)
    )


@converts("Trilu")
def _trilu(node: Node) -> Result:
    def element(at: Indices, source: te.Tensor, diagonal: te.Tensor) -> Scalar:
        offset = at[-1] - at[-2]
        is_kept = offset >= diagonal() if node.attrs["upper"] else offset <= diagonal()
        return tirx.Select(is_kept, source(*at), tirx.const(0, node.dtype(0)))

    return compute(node.builder, "trilu", node.shape(0), element, node.tensor(0), node.scalar(1, 0, "int64"))


@converts("OneHot")
def _one_hot(node: Node) -> Result:
    depth = int(node.value(1)) if "float" in node.dtype(1) else node.sizes(1)[0]
    shape = node.shape(0)
    axis = checked_axis(node.attrs["axis"], len(shape) + 1)

    def element(at: Indices, indices: te.Tensor, values: te.Tensor) -> Scalar:
        hot = int64(indices(*without(at, axis)))
        return tirx.Select(tirx.any(hot.equal(at[axis]), hot.equal(at[axis] - depth)), values(1), values(0))

    values = node.context.conformed(node.tensor(2), [2])
    return compute(
        node.builder, "one_hot", [*shape[:axis], depth, *shape[axis:]], element, node.tensor(0), values
    )
