"""Unrolls a plan for one set of sizes and scalars into a straight list of launches, up to its next read."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from targets.vulkan.errors import InputError
from targets.vulkan.plan.expression import evaluate, format_expr, names_in
from targets.vulkan.plan.steps import (
    Alias,
    Allocate,
    Branch,
    Dispatch,
    Flag,
    Let,
    Loop,
    Port,
    Read,
    Require,
    Step,
    all_steps,
    numpy_dtype,
)


@dataclass(frozen=True)
class Launch:
    step: Dispatch
    buffers: tuple[str, ...]
    numbers: tuple[int | float, ...]


class PlanTrace:
    def __init__(
        self, steps: Sequence[Step], values: Mapping[str, Any], earlier: PlanTrace | None = None
    ) -> None:
        self.values = dict(values)
        self._aliases: dict[str, str] = dict(earlier._aliases) if earlier else {}
        # The names that the inputs define, which a user knows.
        self._given: set[str] = earlier._given if earlier else set(values)
        self.flags: list[Flag] = []
        self.launches: list[Launch] = []
        # Bytes of each buffer that a step allocates. One in a loop takes its largest size.
        self.sizes: dict[str, int] = {}
        # The read at which this segment ends, and the steps that wait for it.
        self.read: Read | None = None
        self._rest: list[Step] = []
        self._follow(steps)

    def after(self, numbers: Sequence[int]) -> PlanTrace:
        """The next segment, given the values that were read."""
        assert self.read is not None
        return PlanTrace(self._rest, self.values | dict(zip(self.read.names, numbers, strict=True)), self)

    def buffer(self, name: str) -> str:
        return self._aliases.get(name, name)

    def needed_later(self, outputs: Sequence[Port]) -> set[str]:
        """The buffers that the read, or anything after it, may use."""
        if self.read is None:
            return set()
        names = [port.buffer for port in outputs if port.buffer is not None]
        for step in all_steps([self.read, *self._rest]):
            if isinstance(step, Dispatch):
                names += step.buffers
            elif isinstance(step, Read | Alias):
                names.append(step.buffer)
        return set(map(self.buffer, names))

    def shape(self, port: Port) -> tuple[int, ...]:
        shape = tuple(evaluate(size, self.values) for size in port.shape)
        if any(size < 0 for size in shape):
            raise InputError(
                f"With these inputs, {port} would have the shape {list(shape)}. Pass larger inputs."
            )
        return shape

    def tensor_sizes(self, ports: Sequence[Port]) -> dict[str, int]:
        """The bytes of the ports' tensors, by buffer name."""
        return {
            self.buffer(port.buffer): math.prod(self.shape(port)) * numpy_dtype(port.dtype).itemsize
            for port in ports
            if port.buffer is not None
        }

    def _follow(self, steps: Sequence[Step]) -> None:
        values = self.values
        for position, step in enumerate(steps):
            match step:
                case Let():
                    values[step.name] = evaluate(step.value, values)
                case Require():
                    self._require(step)
                case Allocate():
                    self.sizes[step.buffer] = max(evaluate(step.size, values), self.sizes.get(step.buffer, 0))
                case Flag():
                    self.flags.append(step)
                case Alias():
                    self._aliases[step.name] = self.buffer(step.buffer)
                case Dispatch():
                    numbers = tuple(evaluate(n, values) for n in step.numbers)
                    self.launches.append(Launch(step, tuple(map(self.buffer, step.buffers)), numbers))
                case Read():
                    self.read = step
                case Loop():
                    for count in range(evaluate(step.start, values), evaluate(step.stop, values)):
                        values[step.name] = count
                        self._follow(step.body)
                case Branch():
                    self._follow(step.body if evaluate(step.condition, values) else step.otherwise)
            if self.read:
                self._rest += steps[position + 1 :]
                return

    def _require(self, step: Require) -> None:
        left, right = evaluate(step.left, self.values), evaluate(step.right, self.values)
        if left == right:
            return
        if not step.message:
            raise InputError(
                f"The model needs {format_expr(step.left)} to equal {format_expr(step.right)}, but with "
                f"these inputs they are {left} and {right}. Change the inputs' shapes."
            )
        sizes = [f"{name} is {self.values[name]}" for name in sorted(names_in(step.left) & self._given)]
        raise InputError(f"{step.message} Here {' and '.join(sizes)}." if sizes else step.message)
