"""Extremes of floats. TVM's start from the largest finite number, so they lose an infinite result."""

from tvm import relax, te
from tvm.ir import Call, Expr

from relax_passes.exprs import op_name, shape_of
from relax_passes.operators.compute import Indices, Scalar, reduce, sizes


def extreme(builder: relax.BlockBuilder, call: Call) -> Expr:
    shape, attrs, name = shape_of(call.args[0].ty), call.attrs, op_name(call)
    if shape is None:
        return call
    axes = list(range(len(shape))) if attrs.axis is None else sorted(int(a) % len(shape) for a in attrs.axis)

    def term(at: Indices, taps: Indices, source: te.Tensor) -> Scalar:
        kept = iter(i for axis, i in enumerate(at) if not attrs.keepdims or axis not in axes)
        return source(*(taps[axes.index(axis)] if axis in axes else next(kept) for axis in range(len(shape))))

    return reduce(builder, name, sizes(call), [shape[axis] for axis in axes], term, call.args[0], how=name)
