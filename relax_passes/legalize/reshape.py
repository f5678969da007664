"""Marks reshapes of symbolic sizes, so that a back end can index them more simply than TVM does."""

from tvm import relax, topi
from tvm.ir import Call, Expr

from relax_passes.ir.exprs import shape_of
from relax_passes.ir.sizes import is_fixed

# The attribute of a function that gives its input's elements, in order, in another shape.
RESHAPE = "relax_passes.reshape"


def reshape(builder: relax.BlockBuilder, call: Call) -> Expr:
    before, after = shape_of(call.args[0].ty), shape_of(call.ty)
    if before is None or after is None or is_fixed(*before, *after):
        return call.op.get_attr("FLegalize")(builder, call)
    return builder.call_te(
        topi.reshape,
        call.args[0],
        call.ty.shape,
        primfunc_name_hint="reshape",
        primfunc_attrs={RESHAPE: True},
    )
