"""Expressions of sizes and scalars, as JSON data. The compiler folds them here, and librvk evaluates them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

# A number, a name, or (operator, *operands).
Expr = int | float | str | tuple[Any, ...]


def _truncating_divide(left: int, right: int) -> int:
    quotient = abs(left) // abs(right) if right else 0
    return quotient if (left < 0) == (right < 0) else -quotient


def _shift_left(value: int, count: int) -> int:
    return ((value << (count & 63)) + 2**63) % 2**64 - 2**63


_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    # A zero divisor comes from an empty tensor, whose result is empty too.
    "//": lambda left, right: left // right if right else 0,
    "%": lambda left, right: left % right if right else 0,
    "truncdiv": _truncating_divide,
    "truncmod": lambda left, right: left - right * _truncating_divide(left, right),
    "min": min,
    "max": max,
    "<<": _shift_left,
    ">>": lambda value, count: value >> (count & 63),
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "select": lambda condition, yes, no: yes if condition else no,
    "clz": lambda value, bits: bits - (value % (1 << bits)).bit_length(),
    "int": int,
    "float": float,
}


def evaluate(expr: Expr, values: Mapping[str, Any]) -> Any:
    if isinstance(expr, str):
        return values[expr]
    if isinstance(expr, tuple):
        return _OPERATORS[expr[0]](*(evaluate(operand, values) for operand in expr[1:]))
    return expr


def apply(name: str, *operands: Expr) -> Expr:
    """The expression for an operator, folded if its operands are numbers."""
    expr = (name, *operands)
    return evaluate(expr, {}) if all(isinstance(operand, int | float) for operand in operands) else expr


def format_expr(expr: Expr) -> str:
    if not isinstance(expr, tuple):
        return str(expr)
    name, *operands = map(format_expr, expr)
    return f"{name}({', '.join(operands)})" if name.isalpha() else f"({f' {name} '.join(operands)})"
