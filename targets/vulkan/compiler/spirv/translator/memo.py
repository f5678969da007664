"""Expressions as closures, memoized by their variables' values, since unrolling meets each many times."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from targets.vulkan.compiler.spirv.translator.sums import Lane
from targets.vulkan.compiler.spirv.writer.builder import Builder
from targets.vulkan.compiler.spirv.writer.values import SpirvValue

Lanes: TypeAlias = tuple[Lane, ...]
Evaluate: TypeAlias = Callable[[], Lanes]


class Slot:
    """The current value of a variable. Equal values get equal numbers."""

    lanes: Lanes
    number: int

    def __init__(self) -> None:
        self._numbers: dict[object, int] = {}

    def set(self, lanes: Lanes) -> None:
        self.lanes = lanes
        identity = _identity(lanes[0]) if len(lanes) == 1 else tuple(map(_identity, lanes))
        self.number = self._numbers.setdefault(identity, len(self._numbers))


@dataclass(eq=False, slots=True)
class Closure:
    """An expression that has been read out of TVM's objects, which are slow."""

    evaluate: Evaluate
    # The variables that alone decide its value, or None if it loads or has an effect.
    slots: tuple[Slot, ...] | None = None

    @classmethod
    def of_variable(cls, slot: Slot) -> Closure:
        return cls(partial(getattr, slot, "lanes"), (slot,))


class Closures:
    """Makes one closure for all equal expressions, so that they share their memo."""

    def __init__(self, builder: Builder) -> None:
        self._once = builder.once
        self._made: dict[tuple[object, ...], Closure] = {}

    def pure(self, operation: object, operands: Sequence[Closure], evaluate: Evaluate) -> Closure:
        """The closure of an operation whose operands decide its value."""
        key = (operation, *operands)
        if key not in self._made:
            slots = _slots_of(operands)
            self._made[key] = Closure(evaluate if slots is None else self._memoized(evaluate, slots), slots)
        return self._made[key]

    def _memoized(self, evaluate: Evaluate, slots: tuple[Slot, ...]) -> Evaluate:
        once = self._once
        # The commonest counts are spelled out, which is twice as quick.
        match slots:
            case ():
                return partial(once, evaluate, evaluate)
            case (a,):
                return lambda: once((evaluate, a.number), evaluate)
            case (a, b):
                return lambda: once((evaluate, a.number, b.number), evaluate)
        return lambda: once((evaluate, *[slot.number for slot in slots]), evaluate)


def _slots_of(operands: Sequence[Closure]) -> tuple[Slot, ...] | None:
    slots: dict[Slot, None] = {}
    for operand in operands:
        if operand.slots is None:
            return None
        slots.update(dict.fromkeys(operand.slots))
    return tuple(slots)


def _identity(lane: Lane) -> object:
    if isinstance(lane, SpirvValue):
        return lane.refs
    if not lane.terms:
        return lane.offset
    return lane.offset, tuple([(refs, factor) for refs, (_, factor) in lane.terms.items()])
