"""The function body: structured control flow, and pure instructions that are written once.

A pure instruction goes to the outermost open region that has all its operands, so index
arithmetic leaves loops and unrolled copies share it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

from targets.vulkan.compiler.spirv.writer.grammar import Decoration, Op, Storage
from targets.vulkan.compiler.spirv.writer.module import Module, instruction

_FLOAT_ARITHMETIC = frozenset({Op.FAdd, Op.FSub, Op.FMul, Op.FDiv, Op.FConvert})
_Result = TypeVar("_Result")
_DONT_UNROLL = 0x2


class Ref(NamedTuple):
    """The result of an instruction."""

    id: int
    # How many regions enclose the definition.
    depth: int = 0
    # Whether it depends on tensor contents, and so cannot be trusted as an index.
    from_data: bool = False
    # Whether it may differ between the invocations of a workgroup.
    varies: bool = False


# A named tuple's own constructor is written in Python.
_new_ref = partial(tuple.__new__, Ref)


@dataclass
class _Region:
    words: list[int] = field(default_factory=list)
    results: dict[object, Ref] = field(default_factory=dict)
    # The keys that `once` knows only while this region is open.
    keys: list[object] = field(default_factory=list)
    # After `prefetch`: the instructions that must stay behind the prefetched loads, and their results.
    later: list[int] | None = None
    later_ids: set[int] = field(default_factory=set)

    @property
    def end(self) -> list[int]:
        return self.words if self.later is None else self.later

    def is_ready_early(self, operands: tuple[Ref | int, ...]) -> bool:
        return self.later is None or not any(isinstance(o, Ref) and o.id in self.later_ids for o in operands)

    def define_at_end(self, result: Ref, words: list[int]) -> None:
        self.end.extend(words)
        if self.later is not None:
            self.later_ids.add(result.id)


class _Loop(NamedTuple):
    next_iteration: int
    exit: int


class Builder:
    def __init__(self, module: Module) -> None:
        self.module = module
        # What each function-local pointer is known to hold since the last change of region.
        self.known_contents: dict[int, Ref] = {}
        # The integer and bool constants that have been made, by type and value.
        self.integers: dict[tuple[str, Any], Any] = {}
        self._variables: list[int] = []
        self._prologue: list[int] = []
        self._regions = [_Region()]
        self._made: dict[object, Any] = {}
        self._loops: list[_Loop] = []
        self._exact = False
        # Whether some invocations of the workgroup may be inactive here.
        self.is_divergent = False

    def pure(self, op: Op, type_id: int, *operands: Ref | int) -> Ref:
        """An instruction without effects. Plain integers are literals."""
        exact = self._exact and op in _FLOAT_ARITHMETIC
        depth = 0
        from_data = varies = False
        words: list[Any] = [len(operands) + 3 << 16 | op, type_id, exact]
        for operand in operands:
            if type(operand) is Ref:
                operand, own_depth, own_from_data, own_varies = operand
                if own_depth > depth:
                    depth = own_depth
                from_data |= own_from_data
                varies |= own_varies
            words.append(operand)
        # The words are the key, with `exact` in the result's place.
        region, key = self._regions[depth], (*words, from_data, varies)
        if (result := region.results.get(key)) is None:
            words[2] = self.module.new_id()
            result = region.results[key] = _new_ref((words[2], depth, from_data, varies))
            if region.later is None or region.is_ready_early(operands):
                region.words += words
            else:
                region.define_at_end(result, words)
            if exact:
                self.module.decorate(result.id, Decoration.NoContraction)
        return result

    def ordered(
        self, op: Op, type_id: int, *operands: Ref | int, from_data: bool = True, varies: bool = True
    ) -> Ref:
        """An instruction that reads or writes memory, and so stays where it is."""
        result = Ref(self.module.new_id(), len(self._regions) - 1, from_data, varies)
        self._regions[-1].define_at_end(result, instruction(op, type_id, result.id, *_ids(operands)))
        return result

    def prefetch(self) -> None:
        """Hoist to this point the `load_constant`s in the rest of this region.

        Their uses stay where they are.
        """
        region = self._regions[-1]
        region.words += region.later or []
        region.later, region.later_ids = [], set()

    def load_constant(self, type_id: int, pointer: Ref) -> Ref:
        """A load from memory that the kernel never writes."""
        region = self._regions[-1]
        if region.later is None or not region.is_ready_early((pointer,)):
            return self.ordered(Op.Load, type_id, pointer)
        result = Ref(self.module.new_id(), len(self._regions) - 1, from_data=True, varies=True)
        region.words += instruction(Op.Load, type_id, result.id, pointer.id)
        region.later_ids.add(result.id)
        return result

    def once(self, key: object, make: Callable[[], _Result]) -> _Result:
        """The result that `make` gave for `key` on every path to here, or else a new one."""
        result = self._made.get(key)
        if result is None:
            result = self._made[key] = make()
            self._regions[-1].keys.append(key)
        return result

    def earlier(self, key: object) -> Any:
        return self._made.get(key)

    def effect(self, op: Op, *operands: Ref | int) -> None:
        self._regions[-1].end.extend(instruction(op, *_ids(operands)))

    def variable(self, type_id: int, result: int | None = None) -> Ref:
        variable = Ref(result or self.module.new_id())
        pointer = self.module.pointer(Storage.Function, type_id)
        self._variables += instruction(Op.Variable, pointer, variable.id, Storage.Function)
        return variable

    def at_entry(self, op: Op, *operands: Ref | int) -> None:
        """Place an instruction before the whole body."""
        self._prologue += instruction(op, *_ids(operands))

    @contextmanager
    def exact(self) -> Iterator[None]:
        """Forbid the driver to fuse or reassociate the float arithmetic written inside."""
        outer, self._exact = self._exact, True
        yield
        self._exact = outer

    @contextmanager
    def _region(self) -> Iterator[None]:
        self.known_contents.clear()
        self._regions.append(_Region())
        was_divergent = self.is_divergent
        yield
        self.is_divergent = was_divergent
        inner = self._regions.pop()
        for key in inner.keys:
            del self._made[key]
        self._regions[-1].end.extend(inner.words + (inner.later or []))
        self.known_contents.clear()

    def branch(
        self, condition: Ref, then: Callable[[], None], otherwise: Callable[[], None] | None = None
    ) -> None:
        merge = self.module.new_id()
        arms = [(self.module.new_id(), arm) for arm in (then, otherwise) if arm]
        # The outer region keeps hoisted instructions ahead of the header.
        with self._region():
            self.is_divergent |= condition.varies
            self.effect(Op.SelectionMerge, merge, 0)
            self.effect(Op.BranchConditional, condition, arms[0][0], arms[1][0] if otherwise else merge)
            for label, arm in arms:
                with self._region():
                    self.effect(Op.Label, label)
                    arm()
                    self.effect(Op.Branch, merge)
            self.effect(Op.Label, merge)

    def switch(self, selector: Ref, cases: Sequence[Callable[[], Any]]) -> list[Any]:
        """Run the case of this number, or else the last. No case may branch.

        It gives each case's result and label, which are the operands of a phi.
        """
        merge, *labels = (self.module.new_id() for _ in range(len(cases) + 1))
        targets = [word for pair in enumerate(labels[:-1]) for word in pair]
        results = []
        with self._region():
            self.effect(Op.SelectionMerge, merge, 0)
            self.effect(Op.Switch, selector, labels[-1], *targets)
            for label, case in zip(labels, cases, strict=True):
                with self._region():
                    self.effect(Op.Label, label)
                    results += [case(), label]
                    self.effect(Op.Branch, merge)
            self.effect(Op.Label, merge)
        return results

    def loop(
        self,
        condition: Callable[[], Ref],
        body: Callable[[], None],
        step: Callable[[], None] | None = None,
        keep_rolled: bool = False,
    ) -> None:
        header, test, start, next_iteration, merge = (self.module.new_id() for _ in range(5))
        with self._region():
            self._continue_at(header)
            self.effect(Op.LoopMerge, merge, next_iteration, _DONT_UNROLL if keep_rolled else 0)
            self._continue_at(test)
            keeps_looping = condition()
            self.is_divergent |= keeps_looping.varies
            self.effect(Op.BranchConditional, keeps_looping, start, merge)
            self.effect(Op.Label, start)
            self._loops.append(_Loop(next_iteration, merge))
            body()
            self._loops.pop()
            self._continue_at(next_iteration)
            if step:
                step()
            self.effect(Op.Branch, header)
            self.effect(Op.Label, merge)

    def _continue_at(self, label: int) -> None:
        self.effect(Op.Branch, label)
        self.effect(Op.Label, label)

    def break_loop(self) -> None:
        self._leave(Op.Branch, self._loops[-1].exit)

    def continue_loop(self) -> None:
        self._leave(Op.Branch, self._loops[-1].next_iteration)

    def return_early(self) -> None:
        self._leave(Op.Return)

    def _leave(self, op: Op, *operands: int) -> None:
        self.effect(op, *operands)
        self.effect(Op.Label, self.module.new_id())

    def finish(self) -> list[int]:
        entry = instruction(Op.Label, self.module.new_id())
        outermost = self._regions.pop()
        body = outermost.words + (outermost.later or [])
        # Values refer back to the builder, so only the slow collector would free them otherwise.
        self._made.clear()
        return entry + self._variables + self._prologue + body + instruction(Op.Return)


def _ids(operands: tuple[Ref | int, ...]) -> list[int]:
    return [operand.id if isinstance(operand, Ref) else operand for operand in operands]
