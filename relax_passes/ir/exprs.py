"""Helpers for Relax expressions and types. Each takes time linear in its argument."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import tvm
import tvm_ffi
from tvm import relax
from tvm.ir import Expr, Type, Var

Size: TypeAlias = int | Expr


def variables(*roots: Any) -> list[Var]:
    """The variables and symbolic sizes that `roots` mention, in order, each once."""
    found: dict[Var, None] = {}

    def visit(item: Any) -> tvm_ffi.WalkResult:
        if isinstance(item, Var):
            found[item] = None
        # Not entering a variable's type keeps `params[i]` cheap however long the tuple is.
        return tvm_ffi.WalkResult.SKIP

    tvm_ffi.structural_walk(list(roots), ((Var, tvm.ir.GlobalVar, relax.FuncType), visit), order="pre")
    return list(found)


def substitute(root: Any, replacements: Mapping[Var, Expr]) -> Any:
    """`root`, an expression or a type, with its variables replaced."""
    return tvm_ffi.structural_mutate(root, (Var, lambda var, _mutator: replacements.get(var, var)))


def with_type(expr: Expr, ty: Type) -> Expr:
    """Sets the type of a new expression. A builder would infer it, but only by walking all of it again."""
    relax.expr._update_type(expr, ty)
    return expr


def op_name(expr: Expr) -> str:
    """The operator that `expr` calls, such as "nn.pad", or "" if it calls none."""
    if isinstance(expr, tvm.ir.Call) and isinstance(expr.op, tvm.ir.Op):
        return expr.op.name.removeprefix("relax.")
    return ""


def attributes(call: tvm.ir.Call) -> dict[str, Any]:
    """A call's attributes, as keyword arguments for its operator."""
    fields = type(call.attrs).__tvm_ffi_type_info__.fields
    return {field.name: getattr(call.attrs, field.name) for field in fields}


def shape_of(ty: Type) -> list[Size] | None:
    """A tensor's sizes, the fixed ones as `int`; None where they are unknown."""
    if not isinstance(ty, relax.TensorType) or not isinstance(ty.shape, relax.ShapeExpr):
        return None
    return [size.value if isinstance(size, tvm.tirx.IntImm) else size for size in ty.shape.values]


def fixed_bytes(ty: Type) -> int:
    """The total bytes of the type's tensors whose shapes are fixed."""
    if isinstance(ty, relax.TupleType):
        return sum(map(fixed_bytes, ty.fields))
    sizes = shape_of(ty)
    if sizes is None or not all(isinstance(size, int) for size in sizes):
        return 0
    return math.prod(sizes) * tvm.DataType(str(ty.dtype)).itemsize


def is_one(size: Size) -> bool:
    return isinstance(size, int) and size == 1


def same_size(a: Size, b: Size) -> bool:
    """Whether two sizes are provably equal."""
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    return bool(tvm.sym.Analyzer().can_prove_equal(relax.prim_value(a), relax.prim_value(b)))


def same_shape(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) == len(b) and all(map(same_size, a, b))


def same_type(a: Type, b: Type) -> bool:
    if tvm_ffi.structural_equal(a, b):
        return True
    shape_a, shape_b = shape_of(a), shape_of(b)
    if shape_a is None or shape_b is None:
        return False
    return str(a.dtype) == str(b.dtype) and same_shape(shape_a, shape_b)


def relax_functions(mod: tvm.IRModule) -> dict[str, relax.Function]:
    """A module's Relax functions, sorted by name."""
    functions = {gvar.name_hint: func for gvar, func in mod.functions.items()}
    return {
        name: functions[name] for name in sorted(functions) if isinstance(functions[name], relax.Function)
    }
