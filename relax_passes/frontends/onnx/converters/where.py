"""`Where`, and the `atan2` that exporters spell with it, since ONNX has no such operator."""

from typing import Any

import tvm
from tvm import relax
from tvm.ir import Expr, Var
from tvm.relax import op

from relax_passes.frontends.onnx.broadcasting import stretched
from relax_passes.frontends.onnx.context import Context
from relax_passes.frontends.onnx.converters.registry import Result, converts
from relax_passes.frontends.onnx.node import Node
from relax_passes.ir.compute import dtype, sizes
from relax_passes.ir.exprs import op_name


@converts("Where")
def _where(node: Node) -> Result:
    condition, chosen, otherwise = node.broadcast()
    # The source framework gives 0 at the origin, where this spelling divides 0 by 0. An FFT often gives
    # exactly that for a silent bin, and one NaN in a vocoder's phase spoils the whole sound.
    if point := _point_of_atan2(node.context, condition, otherwise):
        zero = relax.const(0, dtype(otherwise))
        is_origin = op.logical_and(
            *(op.equal(stretched(node.context, each, sizes(otherwise)), zero) for each in point)
        )
        otherwise = op.where(is_origin, zero, otherwise)
    return op.where(condition, chosen, otherwise)


def _point_of_atan2(context: Context, condition: Expr, otherwise: Expr) -> list[Expr]:
    """`y` and `x`, if this is `where(x < 0, ..., atan(y / x))`, and else nothing."""

    def own(value: Expr) -> Expr:
        return context.before_broadcast.get(value, value)

    def operands(value: Expr, operator: str) -> list[Any]:
        value = own(value)
        made: Any = context.builder.lookup_binding(value) if isinstance(value, Var) else None
        return list(made.args) if op_name(made) == operator else []

    compared = operands(condition, "less")
    if not compared or not isinstance(compared[1], tvm.ir.GenericConst) or compared[1].value.numpy().any():
        return []
    point = [each for ratio in operands(otherwise, "atan") for each in operands(ratio, "divide")]
    return point if point and own(point[1]).same_as(own(compared[0])) else []
