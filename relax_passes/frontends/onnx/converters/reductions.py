"""Reductions, scans and softmax."""

import math
from collections.abc import Callable

from tvm import relax, tirx
from tvm.ir import Expr

from relax_passes.frontends.onnx.converters.registry import Result, converts
from relax_passes.frontends.onnx.node import Node
from relax_passes.ir.compute import (
    Scalar,
    compute,
    converted,
    dtype,
    elementwise,
    real_type,
    reshaped,
    sizes,
    wide_type,
)
from relax_passes.ir.sizes import product, replaced
from relax_passes.operators.scans import scan
from relax_passes.operators.sorting import arg_extreme

_PLAIN = {
    "ReduceSum": relax.op.sum,
    "ReduceMean": relax.op.mean,
    "ReduceProd": relax.op.prod,
    "ReduceMax": relax.op.max,
    "ReduceMin": relax.op.min,
}
# The functions that each operator applies before and after its sum.
_AROUND_A_SUM: dict[str, tuple[Callable[[Expr], Expr] | None, Callable[[Expr], Expr] | None]] = {
    "ReduceL1": (relax.op.abs, None),
    "ReduceL2": (relax.op.square, relax.op.sqrt),
    "ReduceSumSquare": (relax.op.square, None),
    "ReduceLogSum": (None, relax.op.log),
}


def _reducer(node: Node) -> Callable[..., Expr]:
    """A function that applies one of Relax's reductions over the node's axes."""
    axes = sorted({node.axis(axis) for axis in node.values(1, "axes") or ()})
    if not axes and not node.attrs.get("noop_with_empty_axes"):
        axes = list(range(len(node.shape(0))))

    def apply(
        operator: Callable[..., Expr], data: Expr, keepdims: bool = bool(node.attrs["keepdims"])
    ) -> Expr:
        return operator(data, axes, keepdims) if axes else data

    return apply


def _summable(of: str) -> str:
    return "int32" if of in ("bool", "int8", "uint8", "int16", "uint16") else of


@converts(*_PLAIN)
def _plain(node: Node) -> Result:
    of = node.dtype(0)
    data = converted(node.builder, node.tensor(0), _summable(node.dtype(0)))
    result = _reducer(node)(_PLAIN[node.op_type], data)
    if of == dtype(data):
        return result
    if node.op_type in ("ReduceMax", "ReduceMin"):  # over nothing, they give the limits of the narrow type
        low, high = (0, 1) if of == "bool" else (int(limit(of)) for limit in (tirx.min_value, tirx.max_value))
        result = relax.op.clip(result, low, high)
    return relax.op.astype(result, of)


@converts(*_AROUND_A_SUM)
def _around_a_sum(node: Node) -> Result:
    builder = node.builder
    before, after = _AROUND_A_SUM[node.op_type]
    data = converted(
        builder, node.tensor(0), real_type(node.dtype(0)) if after else wide_type(_summable(node.dtype(0)))
    )
    total = _reducer(node)(relax.op.sum, before(data) if before else data)
    return converted(builder, after(total) if after else total, node.dtype(0))


@converts("ReduceLogSumExp")
def _log_sum_exp(node: Node) -> Result:
    builder, apply = node.builder, _reducer(node)
    data = converted(builder, node.tensor(0), real_type(node.dtype(0)))

    def finite(value: Scalar) -> Scalar:
        return tirx.Select(
            tirx.abs(value) < tirx.const(math.inf, dtype(value)), value, tirx.const(0, dtype(value))
        )

    shift = elementwise(builder, "shift", finite, apply(relax.op.max, data, True))
    logarithm = builder.emit(relax.op.log(apply(relax.op.sum, relax.op.exp(data - shift))))
    return converted(builder, logarithm + reshaped(builder, shift, sizes(logarithm)), node.dtype(0))


@converts("ArgMax", "ArgMin")
def _arg_extreme(node: Node) -> Result:
    keepdims = bool(node.attrs["keepdims"])
    last = bool(node.attrs.get("select_last_index"))
    return arg_extreme(node.builder, node.tensor(0), node.axis(), node.op_type == "ArgMax", keepdims, last)


@converts("CumSum", "CumProd", "LogCumSumExp")
def _cumulative(node: Node) -> Result:
    how = {"CumSum": "sum", "CumProd": "prod", "LogCumSumExp": "logsumexp"}[node.op_type]
    exclusive, reverse = (bool(node.attrs.get(name)) for name in ("exclusive", "reverse"))
    return scan(node.builder, node.tensor(0), node.value(1, attribute="axis"), how, exclusive, reverse)


@converts("Softmax", "LogSoftmax", "Hardmax")
def _softmax(node: Node) -> Result:
    builder = node.builder
    data = node.tensor(0)
    shape = node.shape(0)
    axis = node.axis()
    if node.opset < 13:  # the axes from `axis` on count as one
        data = reshaped(builder, data, [*shape[:axis], product(shape[axis:])])
    if node.op_type == "Hardmax":
        result = compute(
            builder,
            "hardmax",
            sizes(data),
            lambda at, best: best(*replaced(at, axis, 0)).equal(at[axis]).astype(node.dtype(0)),
            arg_extreme(builder, data, axis, keepdims=True),
        )
    else:
        operator = relax.op.nn.softmax if node.op_type == "Softmax" else relax.op.nn.log_softmax
        result = operator(data, -1 if axis == len(sizes(data)) - 1 else axis)
    return result if len(sizes(data)) == len(shape) else reshaped(builder, result, shape)
