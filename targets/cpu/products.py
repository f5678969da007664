"""Leaves large products of weights to NumPy. TVM's plain loop nest takes a hundred times as long."""

import math

import numpy as np
import tvm
from tvm import relax
from tvm.ir import Call, Expr

from relax_passes.ir.exprs import op_name, shape_of
from relax_passes.ir.rewrite.calls import call_pass
from relax_passes.ir.sizes import is_fixed

_MATMUL = "targets.cpu.matmul"
_MIN_MULTIPLY_ADDS = 1 << 20


def MultiplyInNumPy() -> tvm.transform.Pass:
    """The pass that does so, for a module that runs in this process."""
    return call_pass("MultiplyInNumPy", _is_large_product, _numpy_call)


def _is_large_product(call: Call, _mod: tvm.IRModule) -> bool:
    if op_name(call) != "matmul":
        return False
    tensors = [*call.args, call]
    a, b, result = (shape_of(tensor.ty) for tensor in tensors)
    if not (a and b and result) or not is_fixed(*a, *b, *result):
        return False
    are_singles = all(str(tensor.ty.dtype) == "float32" for tensor in tensors)
    return are_singles and math.prod(result) * a[-1] >= _MIN_MULTIPLY_ADDS


def _numpy_call(_builder: relax.BlockBuilder, call: Call, _mod: tvm.IRModule) -> Expr:
    return relax.call_pure_packed(_MATMUL, *call.args, ty_args=call.ty)


@tvm.register_global_func(_MATMUL, override=True)
def _matmul(a: tvm.runtime.Tensor, b: tvm.runtime.Tensor) -> tvm.runtime.Tensor:
    with np.errstate(all="ignore"):
        return tvm.runtime.tensor(np.matmul(np.from_dlpack(a), np.from_dlpack(b)))
