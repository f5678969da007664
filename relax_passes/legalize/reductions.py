"""Reductions whose lowering in TVM is wrong, or cannot be scheduled."""

import math

from tvm import relax
from tvm.ir import Call, Expr

from relax_passes.ir.compute import converted, dtype, reduce_axes, reshaped, sizes
from relax_passes.ir.exprs import op_name, shape_of
from relax_passes.ir.sizes import is_empty, product
from relax_passes.operators.sorting import arg_extreme


def mean(builder: relax.BlockBuilder, call: Call) -> Expr:
    """The mean of nothing is NaN, where TVM's lowering would divide by a literal 0."""
    if is_empty(shape_of(call.args[0].ty) or ()):
        return relax.op.full(sizes(call), relax.const(math.nan if "float" in dtype(call) else 0, dtype(call)))
    return call.op.get_attr("FLegalize")(builder, call)


def variance(builder: relax.BlockBuilder, call: Call) -> Expr:
    """Lower variance or std as two means, each of which gets a parallel kernel.

    TVM's one function may loop on the host.
    """
    data, axes = call.args[0], call.attrs.axis
    centered = builder.emit(data - relax.op.mean(data, axes, keepdims=True))
    result = relax.op.mean(centered * centered, axes, call.attrs.keepdims)
    return relax.op.sqrt(result) if op_name(call) == "std" else result


def extreme(builder: relax.BlockBuilder, call: Call) -> Expr:
    """Lower max or min.

    TVM starts from the largest finite number, which loses infinities and fails on bools.
    """
    data, attrs = call.args[0], call.attrs
    if shape_of(data.ty) is None:
        return call
    rank = data.ty.ndim
    axes = range(rank) if attrs.axis is None else sorted(int(axis) % rank for axis in attrs.axis)
    numbers = converted(builder, data, "uint8") if dtype(data) == "bool" else data
    return converted(builder, reduce_axes(builder, numbers, axes, attrs.keepdims, op_name(call)), dtype(data))


def position_of_extreme(builder: relax.BlockBuilder, call: Call) -> Expr:
    """Lower argmax or argmin.

    TVM reduces pairs of a value and an index, for which it may have no parallel schedule.
    """
    data, axis = call.args[0], call.attrs.axis
    if shape_of(data.ty) is None:
        return call
    if axis is None:
        data, axis = reshaped(builder, data, [product(sizes(data))]), 0
    found = arg_extreme(builder, data, int(axis), largest=op_name(call) == "argmax")
    return converted(builder, reshaped(builder, found, sizes(call)), dtype(call))
