"""A built TIR function as plain data, which passes between processes and is kept in the cache."""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from targets.vulkan.compiler.planning.scope import Names
from targets.vulkan.compiler.planning.values import PlanTensor
from targets.vulkan.plan.expression import Expr, apply
from targets.vulkan.plan.kernel import Kernel
from targets.vulkan.plan.steps import Allocate, Branch, Dispatch, Let, Loop, Prefer, Step

_DATA_PACKAGES = ("targets.vulkan.plan.", "targets.vulkan.device.")


@dataclass(frozen=True)
class Routine:
    """A function's kernels, and its host code as steps in the function's own names."""

    name: str
    # For each parameter: its name, and then for a tensor the symbol that each axis defines, if any.
    params: tuple[tuple[str | None, ...], ...]
    kernels: tuple[Kernel, ...]
    # For each kernel, which of a profile's optional MMA shapes it assumes, if any.
    mma_choices: tuple[int | None, ...]
    steps: tuple[Step, ...]

    def renamed(self, name: str) -> Routine:
        kernels = (replace(each, name=name + each.name.removeprefix(self.name)) for each in self.kernels)
        return replace(self, name=name, kernels=tuple(kernels))

    def call(
        self, arguments: Sequence[PlanTensor | Expr], kernels: Sequence[int], names: Names, source: int
    ) -> tuple[Step, ...]:
        """The steps of one call. `kernels` are the positions of the routine's kernels in the plan."""
        values: dict[str | None, Any] = {}
        for (name, *symbols), argument in zip(self.params, arguments, strict=True):
            if not isinstance(argument, PlanTensor):
                values[name] = argument
                continue
            values[name] = argument.buffer
            for symbol, size in zip(symbols, [*argument.shape, 0], strict=True):
                values.setdefault(symbol, size)
        return _Call(values, kernels, names, source).steps(self.steps)

    def encode(self) -> bytes:
        return pickle.dumps(self)

    @staticmethod
    def decode(data: bytes) -> Routine:
        return _DataUnpickler(io.BytesIO(data)).load()


class _DataUnpickler(pickle.Unpickler):
    """Makes nothing but the records of a plan, so that a cache entry cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        # TVM's strings are stored as calls of `str`.
        if (module, name) == ("builtins", "str"):
            return str
        if module == __name__ or module.startswith(_DATA_PACKAGES):
            found = super().find_class(module, name)
            if hasattr(found, "__dataclass_fields__") or hasattr(found, "__members__"):
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is no part of a plan")


@dataclass(frozen=True)
class _Call:
    values: dict[str | None, Any]
    kernels: Sequence[int]
    names: Names
    source: int

    def steps(self, steps: Iterable[Step]) -> tuple[Step, ...]:
        return tuple(map(self._step, steps))

    def _step(self, step: Step) -> Step:
        value = self._value
        match step:
            case Let():
                return Let(self._define(step.name), value(step.value))
            case Allocate():
                return Allocate(self._define(step.buffer), value(step.size))
            case Loop():
                return Loop(
                    self._define(step.name), value(step.start), value(step.stop), self.steps(step.body)
                )
            case Branch():
                return Branch(value(step.condition), self.steps(step.body), self.steps(step.otherwise))
            case Prefer():
                return Prefer(self.steps(step.body), self.steps(step.otherwise))
        assert isinstance(step, Dispatch)
        buffers = tuple(self.values[buffer] for buffer in step.buffers)
        return Dispatch(self.kernels[step.kernel], buffers, tuple(map(value, step.numbers)), self.source)

    def _define(self, name: str) -> str:
        fresh = self.values[name] = self.names.fresh(name.partition("#")[0])
        return fresh

    def _value(self, expr: Expr) -> Expr:
        if isinstance(expr, tuple):
            return apply(expr[0], *map(self._value, expr[1:]))
        return self.values[expr] if isinstance(expr, str) else expr
