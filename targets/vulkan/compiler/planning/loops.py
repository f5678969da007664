"""Turns the markers of a rolled loop (`relax_passes/ir/loop.py`) into a plan's steps."""

from __future__ import annotations

from collections.abc import Sequence

from targets.vulkan.compiler.planning.scope import Names, byte_size
from targets.vulkan.compiler.planning.values import PlanTensor, Shape
from targets.vulkan.plan.expression import Expr, apply
from targets.vulkan.plan.steps import Alias, Allocate, Branch, Break, Copy, Let, Loop, Require, Step

_OTHER_SHAPE = (
    "A loop's scan output, or what it appends to a sequence, must have the same shape in every iteration. "
    "Pad it, or give the loop a fixed count."
)


class PlanLoop:
    """A loop that is being read. A state is a name that each iteration moves to its result, uncopied."""

    def __init__(self, names: Names, outer: list[Step], count: Expr, first: Sequence[PlanTensor]) -> None:
        self.outer = outer
        self.body: list[Step] = []
        self._names, self._count = names, count
        self._iteration = names.fresh("iteration")
        self._states = [self._renamed(outer, tensor) for tensor in first]

    @property
    def header(self) -> list[Shape | PlanTensor]:
        return [Shape((self._iteration,)), *self._states]

    def room_for(self, row: PlanTensor, capacity: Expr) -> PlanTensor:
        """The rows so far and this iteration's. When they no longer fit, they move to `capacity` rows."""
        rows, grown, room = map(self._names.fresh, ("rows", "grown", "room"))
        shape = tuple(self._unchanging(size) for size in row.shape)
        each = byte_size(shape, row.dtype)
        self.outer += [Allocate(rows, 0), Let(room, 0)]
        move = (
            Let(room, capacity),
            Allocate(grown, apply("*", room, each)),
            Branch(self._iteration, (Copy(rows, grown, apply("*", self._iteration, each)),), ()),
            Alias(rows, grown),
        )
        self.body.append(Branch(apply(">=", self._iteration, room), move, ()))
        return PlanTensor(rows, row.dtype, (apply("+", self._iteration, 1), *shape))

    def close(self, goes_on: Expr | None, results: Sequence[PlanTensor]) -> list[PlanTensor]:
        """Add the loop to the outer steps. `results` are the next states and then the rows."""
        # A result may be another state, so all get a name of their own before any state changes.
        kept = [self._renamed(self.body, result) for result in results]
        for state, result in zip(self._states, kept, strict=False):
            self.body.append(Alias(state.buffer, result.buffer))
            self.body += [Let(str(name), size) for name, size in zip(state.shape, result.shape, strict=True)]
        if goes_on is not None:
            self.body.append(Branch(goes_on, (), (Break(),)))
        self.outer.append(Loop(self._iteration, 0, self._count, tuple(self.body)))
        return kept

    def _renamed(self, steps: list[Step], tensor: PlanTensor) -> PlanTensor:
        buffer, sizes = self._names.fresh("state"), [self._names.fresh("size") for _ in tensor.shape]
        steps += [Alias(buffer, tensor.buffer), *map(Let, sizes, tensor.shape)]
        return PlanTensor(buffer, tensor.dtype, tuple(sizes))

    def _unchanging(self, size: Expr) -> Expr:
        if isinstance(size, int):
            return size
        first = self._names.fresh("size")
        self.outer.append(Let(first, 0))
        self.body += [Branch(self._iteration, (), (Let(first, size),)), Require(first, size, _OTHER_SHAPE)]
        return first
