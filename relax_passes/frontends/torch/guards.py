"""What an exported graph assumes about sizes. Outside that, it may compute something else than the model."""

import ast
import operator
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from relax_passes.frontends.torch.private import (
    ValueRanges,
    bound_sympy,
    detect_fake_mode,
    guard_texts,
    int_oo,
    pytree,
)
from relax_passes.frontends.torch.private import sympy_functions as functions

_OPERATIONS: dict[type | str, Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.USub: operator.neg},
    **{ast.Div: operator.truediv, ast.FloorDiv: functions.FloorDiv, ast.Mod: functions.PythonMod},
    **{ast.Eq: sympy.Eq, ast.NotEq: sympy.Ne, ast.Lt: sympy.Lt, ast.LtE: sympy.Le},
    **{ast.Gt: sympy.Gt, ast.GtE: sympy.Ge, ast.And: sympy.And, ast.Or: sympy.Or, ast.Not: sympy.Not},
    **{"min": functions.Min, "max": functions.Max, "sym_min": functions.Min, "sym_max": functions.Max},
    **{"floor": functions.FloorToInt, "ceil": functions.CeilToInt, "trunc": functions.TruncToInt},
    **{"float": functions.ToFloat, "sym_float": functions.ToFloat, ast.Pow: operator.pow},
}


def assumptions(exported: ExportedProgram, decomposed: ExportedProgram) -> list[sympy.Basic]:
    """PyTorch traces every size as if it were at least 2, and still lets it be 0 or 1. So do we."""
    values = [node.meta.get("val") for node in decomposed.graph.find_nodes(op="placeholder")]
    mode = detect_fake_mode(values)
    if mode is None or mode.shape_env is None:
        return []
    environment = mode.shape_env
    # A decomposition's `!=` only rules out a shortcut. The model's own may stand for a branch.
    found = [guard.expr for guard in environment.guards if not isinstance(guard.expr, sympy.Ne)]
    found += [*_ranges(exported), *_recorded_guards(exported)]
    conditions = dict.fromkeys(environment.replace(condition) for condition in found)
    return [c for c in conditions if not any(_excludes_0_or_1(part) for part in sympy.Or.make_args(c))]


def _excludes_0_or_1(condition: sympy.Basic) -> bool:
    if isinstance(condition, sympy.Ne):
        return bool({0, 1} & set(condition.args)) and "Mod" not in str(condition)
    from_2 = {symbol: ValueRanges(2, int_oo) for symbol in condition.free_symbols if symbol.is_integer}
    return bound_sympy(condition, from_2).lower is sympy.true


def _ranges(exported: ExportedProgram) -> Iterator[sympy.Basic]:
    for size, bounds in exported.range_constraints.items():
        if bounds.lower.is_Integer and bounds.lower > 2:
            yield sympy.Ge(size, bounds.lower)
        if bounds.upper.is_Integer:
            yield sympy.Le(size, bounds.upper)


def _recorded_guards(exported: ExportedProgram) -> Iterator[sympy.Basic]:
    """A saved program has its guards only as Python text, such as `L['x'].size()[0] % 2 == 0`."""
    texts = guard_texts(exported)
    arguments = _arguments(exported) if texts else {}
    for text in texts:
        try:
            yield _read(ast.parse(text, mode="eval").body, arguments)
        except (LookupError, TypeError, AttributeError, SyntaxError):
            warnings.warn(f"The model was exported assuming {text}, which is not checked.", stacklevel=2)


def _arguments(exported: ExportedProgram) -> dict[str, Any]:
    specs = zip(
        exported.graph_signature.input_specs, exported.graph.find_nodes(op="placeholder"), strict=True
    )
    flat = [node.meta.get("val") for spec, node in specs if spec.kind == InputKind.USER_INPUT]
    positional, keywords = pytree.tree_unflatten(flat, exported.call_spec.in_spec)
    names = exported.module_call_graph[0].signature.forward_arg_names or ()
    named = dict(zip(names, positional, strict=False))
    starred: dict[str, list[Any]] = {}
    for name, value in named.items():
        starred.setdefault(name.rpartition("_")[0], []).append(value)
    return {"flat_args": flat, "args": positional, "kwargs": keywords, **starred, **named, **keywords}


def _read(node: ast.expr, arguments: dict[str, Any]) -> Any:
    """Without `eval`, since the text comes from a file."""

    def apply(name: type | str, *operands: ast.expr) -> Any:
        values = [_read(operand, arguments) for operand in operands]
        return _OPERATIONS[name](
            *(v.node.expr if isinstance(v, torch.SymInt) else sympy.sympify(v, strict=True) for v in values)
        )

    match node:
        case ast.Constant(value):
            return value
        case ast.Name("L"):
            return arguments
        case ast.Subscript(value, index):
            return _read(value, arguments)[_read(index, arguments)]
        case ast.Attribute(value, name) if not name.startswith("_"):
            return getattr(_read(value, arguments), name)
        case ast.Call(ast.Attribute(value, "size" | "stride" as method), []):
            return getattr(_read(value, arguments), method)()
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), operands):
            return apply(name, *operands)
        case ast.UnaryOp(op, operand):
            return apply(type(op), operand)
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return apply(type(op), left, right)
        case ast.BoolOp(op, operands):
            return apply(type(op), *operands)
    raise TypeError(ast.dump(node))
