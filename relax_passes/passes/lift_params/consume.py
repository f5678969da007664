"""TVM's option `consume_params`, which lets a transform free the raw weights as it goes."""

import tvm
from tvm import relax
from tvm.ir import Var

from relax_passes.ir.exprs import variables, with_type


def consume_weights(func: relax.Function) -> relax.Function:
    """Makes the transform drop each weight from the caller's tuple as soon as it has read it."""
    builder = relax.BlockBuilder()
    weights = func.params[-1]
    values = [binding.value for block in func.body.blocks for binding in block.bindings]
    others = [value for value in values if not isinstance(value, relax.TupleGetItem)]
    if weights in set(variables(*others, func.body.body)):
        return func  # it hands on the whole tuple, or empties it already
    fetched: dict[int, Var] = {}
    blocks = []
    for block in func.body.blocks:
        bindings = []
        for binding in block.bindings:
            value = binding.value
            bindings.append(binding)
            if isinstance(value, relax.TupleGetItem) and value.tuple_value.same_as(weights):
                if value.index in fetched:
                    bindings[-1] = relax.VarBinding(binding.var, fetched[value.index])
                    continue
                fetched[value.index] = binding.var
                index = relax.prim_value(value.index, "int32")
                unit = tvm.ir.TupleType([])
                reset = relax.call_pure_packed("vm.builtin.tuple_reset_item", weights, index, ty_args=unit)
                kind = relax.DataflowVar if isinstance(block, relax.DataflowBlock) else Var
                bindings.append(relax.VarBinding(kind("_", unit), builder.normalize(reset)))
        blocks.append(type(block)(bindings))
    body = with_type(relax.SeqExpr(blocks, func.body.body), func.body.ty)
    return relax.Function(func.params, body, func.ret_ty, func.is_pure, func.attrs)
