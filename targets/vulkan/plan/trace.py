"""Unrolls a plan for one set of sizes and scalars, into a straight list of launches."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from targets.vulkan.errors import InputError
from targets.vulkan.expression import evaluate, spell
from targets.vulkan.plan.steps import Allocate, Branch, Dispatch, Let, Loop, Plan, Require, Step


@dataclass(frozen=True)
class Launch:
    step: Dispatch
    numbers: tuple[int | float, ...]


class Trace:
    def __init__(self, plan: Plan, values: Mapping[str, Any]) -> None:
        self.values = dict(values)
        self.launches: list[Launch] = []
        # Bytes of each buffer that a step allocates. One in a loop takes its largest size.
        self.sizes: dict[str, int] = {}
        self._follow(plan.steps)

    def _follow(self, steps: Iterable[Step]) -> None:
        values = self.values
        for step in steps:
            match step:
                case Let():
                    values[step.name] = evaluate(step.value, values)
                case Require():
                    left, right = evaluate(step.left, values), evaluate(step.right, values)
                    if left != right:
                        raise InputError(
                            f"The model needs {spell(step.left)} to equal {spell(step.right)}, but with "
                            f"these inputs they are {left} and {right}. Change the inputs' shapes."
                        )
                case Allocate():
                    self.sizes[step.buffer] = max(evaluate(step.size, values), self.sizes.get(step.buffer, 0))
                case Dispatch():
                    self.launches.append(Launch(step, tuple(evaluate(n, values) for n in step.numbers)))
                case Loop():
                    for count in range(evaluate(step.start, values), evaluate(step.stop, values)):
                        values[step.name] = count
                        self._follow(step.body)
                case Branch():
                    self._follow(step.body if evaluate(step.condition, values) else step.otherwise)
