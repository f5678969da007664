"""TVM's passes that turn bfloat16 into float32 skip named values, and then read the bits as an integer.

So each named value that involves bfloat16 becomes a local variable, which they do handle. They
keep such a variable in float32, so a cast has to round by itself.
"""

from __future__ import annotations

import tvm
import tvm_ffi
from tvm import tirx
from tvm.ir import Expr

from relax_passes.ir.search import contains, find_all
from relax_passes.ir.statements import index


def UnnameBfloat16() -> tvm.transform.Pass:
    def transform(
        func: tirx.PrimFunc, _mod: tvm.IRModule, _context: tvm.transform.PassContext
    ) -> tirx.PrimFunc:
        variables = {
            bind.var: tirx.decl_buffer([index(1)], str(bind.var.ty), scope="local", layout=None)
            for bind in find_all(func.body, tirx.Bind)
            if _involves_bfloat16(bind.value)
        }
        if not variables:
            return func

        def assignment(bind: tirx.Bind) -> tirx.Stmt:
            if (local := variables.get(bind.var)) is None:
                return bind
            return tirx.SeqStmt([tirx.AllocBuffer(local), tirx.BufferStore(local, bind.value, [index(0)])])

        def read(variable: tirx.Var) -> Expr:
            return variables[variable][index(0)] if variable in variables else variable

        body = tvm_ffi.structural_map(func.body, (tirx.Bind, assignment))
        return func.with_body(tvm_ffi.structural_map(body, [(tirx.Var, read), (tirx.Cast, _rounded)]))

    return tirx.transform.prim_func_pass(transform, opt_level=0, name="UnnameBfloat16")


def _rounded(cast: tirx.Cast) -> Expr:
    if str(cast.ty) != "bfloat16":
        return cast
    value = cast.value.astype("float32")
    bits = tirx.reinterpret("uint32", value)
    upper_half = tirx.const(0xFFFF0000, "uint32")
    nearest = tirx.reinterpret("float32", bits + 0x7FFF + (bits >> 16 & 1) & upper_half)
    return tirx.Select(tirx.isnan(value), tirx.const(float("nan"), "float32"), nearest).astype("bfloat16")


def _involves_bfloat16(value: Expr) -> bool:
    kinds = (tirx.Var, tirx.Cast, tirx.FloatImm, tvm.ir.TensorLoad, tvm.ir.Call)
    return contains(value, kinds, lambda part: str(part.ty) == "bfloat16")
