"""Adaptive average pooling. TVM's lowering has loops of varying length, which no GPU schedule takes."""

from tvm import relax
from tvm.ir import Call, Expr

from relax_passes.ir.compute import sizes
from relax_passes.operators.pooling import adaptive_average_pool


def adaptive_avg_pool(builder: relax.BlockBuilder, call: Call) -> Expr:
    layout = call.attrs.layout
    if layout != call.attrs.out_layout or not isinstance(call.ty.shape, relax.ShapeExpr):
        return call
    counts = {axis: size for axis, size in enumerate(sizes(call)) if layout[axis] in "DHW"}
    return adaptive_average_pool(builder, call.args[0], counts)
