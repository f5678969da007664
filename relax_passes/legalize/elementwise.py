"""Elementwise operators whose lowering in TVM overflows, needs fixed sizes, or fails on some values."""

import numpy as np
import tvm
from tvm import relax, te, tirx
from tvm.ir import Call, Expr, GenericConst

from relax_passes.ir.compute import compute, dtype, elementwise, real_type, sizes
from relax_passes.ir.exprs import is_one, op_name, shape_of

# The operators that order their operands, for bools.
ON_BOOLS = {
    "less": lambda a, b: tirx.And(tirx.Not(a), b),
    "less_equal": lambda a, b: tirx.Or(tirx.Not(a), b),
    "greater": lambda a, b: tirx.And(a, tirx.Not(b)),
    "greater_equal": lambda a, b: tirx.Or(a, tirx.Not(b)),
    "maximum": tirx.Or,
    "minimum": tirx.And,
}


def ordering(builder: relax.BlockBuilder, call: Call) -> Expr:
    if not all(shape_of(operand.ty) is not None and dtype(operand) == "bool" for operand in call.args):
        return call.op.get_attr("FLegalize")(builder, call)
    return elementwise(builder, op_name(call), ON_BOOLS[op_name(call)], *call.args)


def division(builder: relax.BlockBuilder, call: Call) -> Expr:
    """Lower a division or remainder. By a literal integer 0 it gives 0, as it does by a 0 in the data."""
    divisor = call.args[1]
    if isinstance(divisor, tvm.ir.GenericConst) and "int" in dtype(call) and not divisor.value.numpy().any():
        return relax.op.zeros(call.ty.shape, dtype(call))
    return call.op.get_attr("FLegalize")(builder, call)


def prelu(builder: relax.BlockBuilder, call: Call) -> Expr:
    axis = call.attrs.axis
    has_one_slope = all(map(is_one, shape_of(call.args[1].ty) or ()))

    def compute(data: te.Tensor, slopes: te.Tensor) -> te.Tensor:
        def element(*indices: Expr) -> Expr:
            value = data(*indices)
            slope = slopes(*[0] * slopes.ndim) if has_one_slope else slopes(indices[axis])
            return tirx.Select(value > 0, value, value * slope)

        return te.compute(data.shape, element, name="prelu")

    return builder.call_te(compute, *call.args, primfunc_name_hint="prelu")


def softplus(builder: relax.BlockBuilder, call: Call) -> Expr:
    def compute(data: te.Tensor) -> te.Tensor:
        dtype = real_type(str(data.dtype))
        beta = tirx.const(call.attrs.beta, dtype)
        threshold = tirx.const(call.attrs.threshold, dtype)

        def element(*indices: Expr) -> Expr:
            value = data(*indices).astype(dtype)
            scaled = value * beta
            smooth = (tirx.max(scaled, tirx.const(0, dtype)) + tirx.log1p(tirx.exp(-tirx.abs(scaled)))) / beta
            return tirx.Select(scaled > threshold, value, smooth).astype(data.dtype)

        return te.compute(data.shape, element, name="softplus")

    return builder.call_te(compute, call.args[0], primfunc_name_hint="softplus")


def full(builder: relax.BlockBuilder, call: Call) -> Expr:
    """Lower `full` or `full_like`. TVM's lowering fails on a literal NaN or infinity."""
    value = call.args[1]
    if not isinstance(value, GenericConst) or np.isfinite(value.value.numpy()).all():
        return call.op.get_attr("FLegalize")(builder, call)
    return compute(builder, "full", sizes(call), lambda _at, fill: fill().astype(dtype(call)), value)
