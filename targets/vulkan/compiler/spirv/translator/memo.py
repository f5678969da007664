"""Memoizes expressions by their variables' values, since unrolling meets the same ones many times."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import tvm
from tvm import tirx

from relax_passes.ir.search import contains
from targets.vulkan.compiler.spirv.translator.sums import Lane
from targets.vulkan.compiler.spirv.writer.builder import Builder
from targets.vulkan.compiler.spirv.writer.values import SpirvValue

Lanes: TypeAlias = tuple[Lane, ...]
Evaluate: TypeAlias = Callable[[], Lanes]


class _Slot:
    """The current value of a variable. Equal values get equal numbers."""

    lanes: Lanes
    number: int


class Variables:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._slots: dict[tirx.Var, _Slot] = {}
        self._numbers: dict[object, int] = {}

    def slot(self, variable: tirx.Var) -> _Slot:
        return self._slots.setdefault(variable, _Slot())

    def __setitem__(self, variable: tirx.Var, lanes: Lanes) -> None:
        slot = self.slot(variable)
        slot.lanes = lanes
        slot.number = self._numbers.setdefault(tuple(map(_identity, lanes)), len(self._numbers))

    def are_bound(self, expr: tvm.ir.Expr) -> bool:
        used = filter(tvm.ir.is_prim_var, tirx.analysis.undefined_vars(expr))
        return all(hasattr(self.slot(variable), "lanes") for variable in used)

    def memoized(self, expr: tvm.ir.Expr, evaluate: Evaluate) -> Evaluate:
        """`evaluate`, memoized if the expression's variables alone decide its value."""
        if contains(expr, (tvm.ir.TensorLoad, tvm.ir.Call)):
            return evaluate
        slots, once = list(map(self.slot, tirx.analysis.undefined_vars(expr))), self._builder.once
        return lambda: once((evaluate, *[slot.number for slot in slots]), evaluate)


def _identity(lane: Lane) -> object:
    if isinstance(lane, SpirvValue):
        return lane.refs
    return lane.offset, tuple((refs, factor) for refs, (_, factor) in lane.terms.items())
