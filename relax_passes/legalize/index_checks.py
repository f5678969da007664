"""Adds a check before each of Relax's operators that says nothing of an index out of range."""

import tvm
from tvm import relax
from tvm.ir import Call, Expr

from relax_passes.ir.compute import dtype, sizes
from relax_passes.ir.exprs import op_name, shape_of
from relax_passes.ir.rewrite.calls import call_pass
from relax_passes.ir.sizes import is_fixed, product
from relax_passes.operators.bounds import check_indices

_ALONG_AN_AXIS = ("take", "gather_elements", "scatter_elements")
_BY_COORDINATES = ("gather_nd", "scatter_nd")
_BY_TENSORS = ("index_tensor", "index_put")


def CheckIndices() -> tvm.transform.Pass:
    return call_pass("CheckIndices", _trusts_its_indices, _checked)


def _trusts_its_indices(call: Call, _mod: tvm.IRModule) -> bool:
    name = op_name(call)
    if name not in (*_ALONG_AN_AXIS, *_BY_COORDINATES, *_BY_TENSORS, "nn.nll_loss"):
        return False
    types = [call.args[0].ty, *getattr(call.args[1].ty, "fields", [call.args[1].ty])]
    return all(shape_of(ty) is not None for ty in types) and (name != "take" or call.attrs.mode == "fast")


def _checked(builder: relax.BlockBuilder, call: Call, _mod: tvm.IRModule) -> Expr:
    name = op_name(call)
    shape = sizes(call.args[0])
    indices = call.args[1]
    if name in _ALONG_AN_AXIS:
        limit = product(shape) if call.attrs.axis is None else shape[int(call.attrs.axis)]
        check_indices(builder, f"'{name}'", indices, [limit])
    elif name in _BY_COORDINATES and is_fixed(count := sizes(indices)[-1]):
        check_indices(
            builder, f"'{name}'", indices, shape[int(getattr(call.attrs, "batch_dims", 0)) :][:count]
        )
    elif name in _BY_TENSORS:
        is_tuple = isinstance(indices.ty, relax.TupleType)
        tensors = [indices[axis] for axis in range(len(indices.ty.fields))] if is_tuple else [indices]
        for tensor, limit in zip(tensors, shape, strict=False):
            check_indices(builder, f"'{name}'", tensor, [limit])
    elif name == "nn.nll_loss":
        is_ignored = relax.op.equal(indices, relax.const(call.attrs.ignore_index, dtype(indices)))
        labels = relax.op.where(is_ignored, relax.const(0, dtype(indices)), indices)
        check_indices(builder, "'nll_loss'", labels, [shape[min(1, len(shape) - 1)]], allows_negative=False)
    return call
