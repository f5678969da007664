"""Layer, instance and RMS norm, which sum in at least float32 and subtract the mean before squaring.

TVM's instance_norm suffers cancellation, its layer_norm refuses float64 and bfloat16, and its rms_norm is
wrong on large float64 values.
"""

import math
from collections.abc import Callable, Sequence

from tvm import relax, te, tirx
from tvm.ir import Call, Expr

from relax_passes.ir.compute import real_type

_Element = Callable[[Sequence[Expr]], Expr]


def layer_norm(builder: relax.BlockBuilder, call: Call) -> Expr:
    attrs = call.attrs
    return _lower(builder, call, "layer_norm", attrs.axes, attrs.scale, attrs.center)


def instance_norm(builder: relax.BlockBuilder, call: Call) -> Expr:
    attrs = call.attrs
    return _lower(builder, call, "instance_norm", [attrs.channel_axis], attrs.scale, attrs.center)


def rms_norm(builder: relax.BlockBuilder, call: Call) -> Expr:
    return _lower(builder, call, "rms_norm", call.attrs.axes, scales=True, shifts=False)


def _lower(
    builder: relax.BlockBuilder,
    call: Call,
    name: str,
    parameter_axes: Sequence[int],
    scales: bool,
    shifts: bool,
) -> Expr:
    def compute(data: te.Tensor, *parameters: te.Tensor) -> te.Tensor:
        axes = sorted(axis % data.ndim for axis in call.attrs.axes)
        dtype = real_type(str(data.dtype))

        def wide(indices: Sequence[Expr]) -> Expr:
            return data(*indices).astype(dtype)

        mean = None if name == "rms_norm" else _mean(data, axes, wide, dtype, "sum")

        def centered(indices: Sequence[Expr]) -> Expr:
            return wide(indices) if mean is None else wide(indices) - mean(indices)

        variance = _mean(data, axes, lambda at: centered(at) * centered(at), dtype, "sum_of_squares")

        def element(*indices: Expr) -> Expr:
            value = centered(indices) / tirx.sqrt(variance(indices) + tirx.const(call.attrs.epsilon, dtype))
            channel = [indices[axis] for axis in parameter_axes]
            if scales:
                value *= parameters[0](*channel).astype(dtype)
            if shifts:
                value += parameters[1](*channel).astype(dtype)
            return value.astype(data.dtype)

        return te.compute(data.shape, element, name=name)

    return builder.call_te(compute, *call.args, primfunc_name_hint=name)


def _mean(data: te.Tensor, axes: list[int], term: _Element, dtype: str, name: str) -> _Element:
    """The mean of `term` over `axes`, as a function of an index into `data`."""
    kept = [axis for axis in range(data.ndim) if axis not in axes]
    reduced = {axis: te.reduce_axis((0, data.shape[axis]), f"k{axis}") for axis in axes}

    def total(*outer: Expr) -> Expr:
        indices = {**dict(zip(kept, outer, strict=True)), **reduced}
        return te.sum(term([indices[axis] for axis in range(data.ndim)]), axis=list(reduced.values()))

    sums = te.compute([data.shape[axis] for axis in kept], total, name=name)
    count = relax.prim_value(math.prod(data.shape[axis] for axis in axes)).astype(dtype)
    return lambda indices: sums(*(indices[axis] for axis in kept)) / count
