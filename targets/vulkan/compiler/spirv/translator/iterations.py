"""Bounds on what one invocation does: its loop iterations, and its work.

Some drivers silently leave loops after a budget of iterations. All reset a GPU that a submit keeps busy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from relax_passes.ir.exprs import op_name
from relax_passes.ir.search import find_all
from targets.vulkan.plan.expression import Expr

# The costs of a tensor access and of a math function, in multiply-adds.
_ACCESS_COST, _FUNCTION_COST = 4, 16
_FREE_CALLS = ("prim.if_then_else", "tirx.reinterpret")
_OPERATORS = {
    tirx.Add: "+",
    tirx.Sub: "-",
    tirx.Mul: "*",
    tirx.Div: "//",
    tirx.FloorDiv: "//",
    tirx.Mod: "%",
    tirx.FloorMod: "%",
    tirx.Min: "min",
    tirx.Max: "max",
}


def loop_iterations(body: tirx.Stmt, scalars: Mapping[tirx.Var, str], *, unrolls: bool) -> Expr:
    """An upper bound on one invocation's loop iterations, in terms of the scalars' names.

    A loop that only its data limits counts as one iteration.
    """
    return _Counter(scalars, unrolls, lambda _: 0).count(body)


def work(body: tirx.Stmt, scalars: Mapping[tirx.Var, str], subgroup_size: int) -> Expr:
    """An upper bound on one invocation's operations, each about as long as a multiply-add."""

    def cost(node: Any) -> int:
        if isinstance(node, tirx.BufferStore | tvm.ir.TensorLoad):
            buffer = node.buffer if isinstance(node, tirx.BufferStore) else node.source
            return _ACCESS_COST if buffer.scope() == "global" else 0
        name = getattr(node.args[0], "value", None) if node.args else None
        if name == "fragment_mma":
            return math.prod(int(size) for size in node.args[1:4]) // subgroup_size
        is_free = name == "opaque" or op_name(node) in _FREE_CALLS
        return _FUNCTION_COST if "float" in str(node.ty) and not is_free else 0

    def statement_cost(statement: tirx.Stmt) -> int:
        nodes = find_all(statement, (tirx.BufferStore, tvm.ir.TensorLoad, tvm.ir.Call))
        return isinstance(statement, tirx.BufferStore) + sum(map(cost, nodes))

    return _Counter(scalars, True, statement_cost).count(body)


def _combine(operator: str, a: Expr, b: Expr) -> Expr:
    if isinstance(a, int) and isinstance(b, int) and operator in ("+", "*", "max"):
        return {"+": a + b, "*": a * b, "max": max(a, b)}[operator]
    if operator == "+" and 0 in (a, b):
        return a or b
    return 0 if operator == "*" and 0 in (a, b) else (operator, a, b)


class _Counter:
    def __init__(
        self, scalars: Mapping[tirx.Var, str], unrolls: bool, cost: Callable[[tirx.Stmt], int]
    ) -> None:
        """Count one for each iteration of a loop, and `cost` for each leaf statement."""
        self._scalars, self._unrolls, self._cost = scalars, unrolls, cost
        self._bindings: dict[tirx.Var, tvm.ir.Expr] = {}
        self._ranges: dict[tirx.Var, tvm.sym.IntSet] = {}

    def count(self, statement: tirx.Stmt | None) -> Expr:
        if isinstance(statement, tirx.SeqStmt):
            total: Expr = 0
            for part in statement.seq:
                total = _combine("+", total, self.count(part))
            return total
        if isinstance(statement, tirx.IfThenElse):
            # Invocations that share a SIMD vector run both sides.
            return _combine("+", self.count(statement.then_case), self.count(statement.else_case))
        if isinstance(statement, tirx.While):
            return _combine("+", self.count(statement.body), 1)
        if isinstance(statement, tirx.For):
            trip_count = self._enter(statement.loop_var, statement.min, statement.extent)
            unrolled = (
                self._unrolls and isinstance(trip_count, int) and statement.kind == tirx.ForKind.UNROLLED
            )
            inner = self.count(statement.body)
            if unrolled:
                return _combine("*", trip_count, inner)
            # The failing test at the end costs an iteration too.
            return _combine("+", _combine("*", trip_count, _combine("+", inner, 1)), 1)
        if isinstance(statement, tirx.AttrStmt):
            if statement.attr_key == "thread_extent":
                self._enter(statement.node.var, statement.value * 0, statement.value)
            return self.count(statement.body)
        if isinstance(statement, tirx.Bind):
            self._bindings[statement.var] = statement.value
        return (
            self._cost(statement)
            if isinstance(statement, tirx.Bind | tirx.BufferStore | tirx.Evaluate)
            else 0
        )

    def _expand(self, expr: tvm.ir.Expr) -> Any:
        if isinstance(expr, tirx.IntImm):
            return expr

        def inline(variable: tirx.Var) -> tvm.ir.Expr:
            return self._expand(self._bindings[variable]) if variable in self._bindings else variable

        def unshift(shift: tirx.RShift) -> tvm.ir.Expr:
            is_small = isinstance(shift.b, tirx.IntImm) and shift.b.value < 31
            return shift.a // (1 << shift.b.value) if is_small else shift

        return tvm_ffi.structural_map(expr, [(tirx.Var, inline), (tirx.RShift, unshift)])

    def _enter(self, variable: tirx.Var, start: tvm.ir.Expr, extent: tvm.ir.Expr) -> Expr:
        """Note the variable's range, and give the largest extent."""
        start, extent = self._expand(start), self._expand(extent)
        if isinstance(extent, tirx.IntImm):
            max_extent = extent
        else:
            max_extent = tvm.sym.Analyzer().int_set(extent, self._ranges).max_value
        self._ranges[variable] = tvm.sym.IntervalSet(start, start + extent - 1)
        trip_count = self._bound(max_extent)
        return 1 if trip_count is None else trip_count

    def _bound(self, expr: Any) -> Expr | None:
        """The value of `expr` or, where it depends on data, a limit that a `min` inside it sets."""
        if (exact := self._translate(expr)) is not None:
            return exact
        if isinstance(expr, tirx.Cast):
            return self._bound(expr.value)
        if type(expr) not in _OPERATORS:
            return None
        operator = _OPERATORS[type(expr)]
        a = self._bound(expr.a)
        b = self._bound(expr.b)
        if a is None or b is None:
            return (b if a is None else a) if operator == "min" else None
        by_constant = isinstance(expr.b, tirx.IntImm) and expr.b.value > 0 and operator != "%"
        return (operator, a, b) if operator in ("+", "min", "max") or by_constant else None

    def _translate(self, expr: Any) -> Expr | None:
        if isinstance(expr, tirx.IntImm):
            return int(expr.value)
        if isinstance(expr, tirx.Var):
            return self._scalars.get(expr) if str(expr.ty).startswith(("int", "uint")) else None
        if isinstance(expr, tirx.Cast):
            return self._translate(expr.value)
        if type(expr) not in _OPERATORS:
            return None
        a, b = self._translate(expr.a), self._translate(expr.b)
        return None if a is None or b is None else (_OPERATORS[type(expr)], a, b)
