"""Hides from TVM's simplifiers the expressions that they get wrong.

When TVM flattens a buffer, it may turn `(i % 4 + 1) // 2` into `(i + 1) % 4 // 2`. Rolls, flips and slices of
reshaped tensors all divide such shifted or reversed indices. One term that it cannot read makes it leave the
whole index alone, so we add a zero that only the SPIR-V emitter understands.
"""

from __future__ import annotations

from collections.abc import Collection

import tvm
import tvm_ffi
from tvm import tirx
from tvm.ir import Expr

from relax_passes.ir.search import contains, find_all

_COMPARISONS = (tirx.EQ, tirx.NE, tirx.LT, tirx.LE, tirx.GT, tirx.GE)


def shield_shifted_divisions(body: tirx.Stmt, symbols: Collection[tirx.Var]) -> tirx.Stmt:
    """Hide divisions of shifted indices from the simplifier.

    `symbols` are the kernel's symbolic sizes, which shift an index as a constant does.
    """

    def is_constant(expr: Expr) -> bool:
        return all(variable in symbols for variable in tirx.analysis.undefined_vars(expr))

    def is_shifted(expr: Expr) -> bool:
        if isinstance(expr, tirx.Add):
            return any(is_constant(side) or is_shifted(side) for side in (expr.a, expr.b))
        if isinstance(expr, tirx.Mul | tirx.FloorDiv | tirx.FloorMod | tirx.Min | tirx.Max):
            return is_shifted(expr.a) or is_shifted(expr.b)
        if isinstance(expr, tirx.IntImm):
            return bool(expr.value < 0)
        return not isinstance(expr, tirx.Var)

    def shield(load: tvm.ir.TensorLoad) -> Expr:
        divisions = find_all(load.indices, (tirx.FloorDiv, tirx.FloorMod, tirx.Div, tirx.Mod))
        shifted = next((d.a for d in divisions if is_shifted(d.a) and not is_constant(d.a)), None)
        if shifted is None:
            return load
        *outer, last = load.indices
        zero = tirx.call_pure_extern("bool", "never", shifted).astype(str(last.ty))
        return tirx.BufferLoad(load.source, [*outer, last + zero])

    def hide_index(cast: tirx.Cast) -> Expr:
        """Hide an index's cast. TVM fails on a let-bound float that an index and a symbolic size bound."""
        is_index = str(cast.value.ty) in ("int32", "int64") and not contains(cast, tvm.ir.TensorLoad)
        return opaque(cast) if symbols and is_index else cast

    return tvm_ffi.structural_map(body, [(tvm.ir.TensorLoad, shield), (tirx.Cast, hide_index)])


def shield_cancellations(value: Expr) -> Expr:
    """Hide float operands that TVM would cancel.

    TVM folds `x - x`, `(x + y) - y` and `x == x` of floats, also where two tensors turn out to be one.
    """

    def shield(operation: Expr) -> Expr:
        is_literal = isinstance(operation.b, tirx.FloatImm) and not isinstance(operation, tirx.Sub)
        if is_literal or not str(operation.b.ty).startswith("float"):
            return operation
        return type(operation)(operation.a, opaque(operation.b))

    return tvm_ffi.structural_map(value, ((tirx.Sub, tirx.Div, *_COMPARISONS), shield))


def opaque(value: Expr) -> Expr:
    """The same float, hidden from TVM, which would fold `x * 0` and the like as if there were no NaN."""
    dtype = str(value.ty)
    return tirx.call_pure_extern(dtype, "opaque", value) if dtype.startswith("float") else value
