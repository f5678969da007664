"""Scalar operations that TVM's LLVM back end cannot build, or whose results differ from a device's."""

from collections.abc import Callable
from functools import partial

import tvm
import tvm_ffi
from tvm import tirx

from relax_passes.ir.compute import Scalar, widened
from relax_passes.ir.search import contains


@tirx.transform.prim_func_pass(opt_level=0, name="MendScalars")
def mend_scalars(func: tirx.PrimFunc, *_: object) -> tirx.PrimFunc:
    rules = [
        ((tirx.EQ, tirx.NE, tirx.Add, tirx.Mul), _bools_as_integers),
        ((tirx.Div, tirx.FloorDiv, tirx.Mod, tirx.FloorMod), _divide_without_trapping),
        ((tirx.Min, tirx.Max), _extreme_with_nan),
        (tvm.ir.Call, _buildable_function),
    ]
    return func.with_body(tvm_ffi.structural_map(func.body, rules))


def _bools_as_integers(operation: Scalar) -> Scalar:
    """Compute an operation on bools with integers, since TVM takes it for one on floats."""
    if str(operation.a.ty) != "bool":
        return operation
    return type(operation)(operation.a.astype("int8"), operation.b.astype("int8")).astype("bool")


def _divide_without_trapping(division: Scalar) -> Scalar:
    """Divide with NumPy's results. A processor traps on a divisor of 0, and on the lowest integer over -1."""
    dtype = str(division.ty)
    if "float" in dtype:
        return _in_wide_floats(type(division), division.a, division.b)
    if not contains(division.b, tvm.ir.TensorLoad):
        return division
    # Named, so that nested divisions do not grow exponentially.
    a, b = tirx.Var("dividend", dtype), tirx.Var("divisor", dtype)
    # An offset that turns those two divisors into 1. TVM would simplify a select away, or fail on its
    # condition.
    shift = b.equal(tirx.const(0, dtype)).astype(dtype)
    if not dtype.startswith("u"):
        shift += b.equal(tirx.const(-1, dtype)).astype(dtype) * tirx.const(2, dtype)
    result = type(division)(a, b + shift)
    if isinstance(division, tirx.Div | tirx.FloorDiv):
        result *= tirx.const(1, dtype) - shift
    return tirx.Let(a, division.a, tirx.Let(b, division.b, result))


def _extreme_with_nan(extreme: Scalar) -> Scalar:
    """A min or max that propagates NaN.

    TVM compares and selects, which passes on only the second operand's NaN.
    """
    if "float" not in str(extreme.ty):
        return _bools_as_integers(extreme)
    name = "llvm.maximum" if isinstance(extreme, tirx.Max) else "llvm.minimum"
    return _in_wide_floats(
        lambda a, b: tirx.call_llvm_pure_intrin(str(a.ty), name, a, b), extreme.a, extreme.b
    )


def _buildable_function(call: Scalar) -> Scalar:
    """Replace calls that TVM cannot build: it has no `fmod` here, and few functions for float16."""
    if getattr(call.op, "name", "") == "tirx.fmod":
        return _in_wide_floats(tirx.Mod, *call.args)
    if not all(str(part.ty) == "float16" for part in (call, *call.args)):
        return call
    return _in_wide_floats(partial(tirx.call_intrin, "float32", call.op), *call.args)


def _in_wide_floats(operation: Callable[..., Scalar], *operands: Scalar) -> Scalar:
    return operation(*map(widened, operands)).astype(str(operands[0].ty))
