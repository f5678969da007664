"""Memoizes expressions by their variables' values, since unrolling meets the same ones many times."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import tvm
from tvm import tirx

from relax_passes.ir.search import contains
from targets.vulkan.compiler.spirv.translator.arithmetic import BINARY
from targets.vulkan.compiler.spirv.translator.sums import Lane
from targets.vulkan.compiler.spirv.writer.builder import Builder
from targets.vulkan.compiler.spirv.writer.values import SpirvValue

Lanes: TypeAlias = tuple[Lane, ...]
Evaluate: TypeAlias = Callable[[], Lanes]
_NOT_MEMOIZED = (tvm.ir.TensorLoad, tvm.ir.Call)


class _Slot:
    """The current value of a variable. Equal values get equal numbers."""

    lanes: Lanes
    number: int


class Variables:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        # By address, since TVM's variables are slow to compare.
        self._slots: dict[int, _Slot] = {}
        self._numbers: dict[object, int] = {}
        # By an expression's address: the slots that decide its value, or None if it loads or calls.
        self._inputs: dict[int, tuple[_Slot, ...] | None] = {}

    def slot(self, variable: tirx.Var) -> _Slot:
        return self._slots.setdefault(variable.__chandle__(), _Slot())

    def __setitem__(self, variable: tirx.Var, lanes: Lanes) -> None:
        slot = self.slot(variable)
        slot.lanes = lanes
        slot.number = self._numbers.setdefault(tuple(map(_identity, lanes)), len(self._numbers))

    def are_bound(self, expr: tvm.ir.Expr) -> bool:
        used = filter(tvm.ir.is_prim_var, tirx.analysis.undefined_vars(expr))
        return all(hasattr(self.slot(variable), "lanes") for variable in used)

    def memoized(self, expr: tvm.ir.Expr, evaluate: Evaluate) -> Evaluate:
        """`evaluate`, memoized if the expression's variables alone decide its value."""
        slots, once = self._inputs_of(expr), self._builder.once
        if slots is None:
            return evaluate
        return lambda: once((evaluate, *[slot.number for slot in slots]), evaluate)

    def _inputs_of(self, expr: tvm.ir.Expr) -> tuple[_Slot, ...] | None:
        if (address := expr.__chandle__()) not in self._inputs:
            self._inputs[address] = self._find_inputs(expr)
        return self._inputs[address]

    def _find_inputs(self, expr: tvm.ir.Expr) -> tuple[_Slot, ...] | None:
        """The commonest nodes are judged by their operands, since walking each subtree is quadratic."""
        kind = type(expr)
        if kind is tirx.Var:
            return (self.slot(expr),)
        if kind is tirx.IntImm:
            return ()
        if kind in BINARY:
            a, b = self._inputs_of(expr.a), self._inputs_of(expr.b)
            return None if a is None or b is None else tuple(dict.fromkeys(a + b))
        if kind in _NOT_MEMOIZED or contains(expr, _NOT_MEMOIZED):
            return None
        return tuple(map(self.slot, tirx.analysis.undefined_vars(expr)))


def _identity(lane: Lane) -> object:
    if isinstance(lane, SpirvValue):
        return lane.refs
    return lane.offset, tuple((refs, factor) for refs, (_, factor) in lane.terms.items())
