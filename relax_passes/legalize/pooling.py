"""Adaptive average pooling. TVM's lowering has loops of varying length, which no GPU schedule takes."""

import math

from tvm import relax, te, tirx
from tvm.ir import Call, Expr


def adaptive_avg_pool(builder: relax.BlockBuilder, call: Call) -> Expr:
    layout = call.attrs.layout
    if layout != call.attrs.out_layout or not isinstance(call.ty.shape, relax.ShapeExpr):
        return call
    axes = [axis for axis, letter in enumerate(layout) if letter in "DHW"]

    def pool(data: te.Tensor, shape: list[Expr]) -> te.Tensor:
        def window(axis: int, position: Expr) -> tuple[Expr, Expr]:
            size, count = data.shape[axis], shape[axis]
            return position * size // count, tirx.ceildiv((position + 1) * size, count)

        # No window is longer than this.
        taps = [te.reduce_axis((0, tirx.ceildiv(data.shape[axis], shape[axis]) + 1)) for axis in axes]

        def total(*at: Expr) -> Expr:
            source, inside = list(at), []
            for axis, tap in zip(axes, taps, strict=True):
                start, end = window(axis, at[axis])
                source[axis] = start + tap
                inside.append(start + tap < end)
            return te.sum(
                tirx.if_then_else(tirx.all(*inside), data(*source), tirx.const(0, data.dtype)), taps
            )

        sums = te.compute(shape, total, name="sums")

        def mean(*at: Expr) -> Expr:
            windows = [window(axis, at[axis]) for axis in axes]
            return sums(*at) / tirx.Cast(data.dtype, math.prod(end - start for start, end in windows))

        return te.compute(shape, mean, name="mean")

    return builder.call_te(
        pool, call.args[0], list(call.ty.shape.values), primfunc_name_hint="adaptive_avg_pool"
    )
