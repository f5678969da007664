"""Turns a plan's last inputs and outputs into state, which stays on the device from call to call."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from targets.vulkan.compiler.planning.scope import byte_size
from targets.vulkan.plan.steps import Alias, Allocate, Compiled, Copy, Plan, Port, State, Step, all_steps


def keeping_state(
    plan: Plan, weights: Mapping[str, np.ndarray], initial: Mapping[str, np.ndarray]
) -> Compiled:
    """`initial` has the first value of each, in the order of the last inputs and of the last outputs."""
    if not initial:
        return plan, dict(weights)
    inputs, olds = plan.inputs[: -len(initial)], plan.inputs[-len(initial) :]
    state, starts = [], {}
    for old, (name, array) in zip(olds, initial.items(), strict=True):
        # Most state starts as zeros, which need no place in the file.
        start = f"{old.buffer}#start" if array.tobytes().strip(b"\0") else None
        if start:
            starts[start] = array
        state.append(State(name, old.dtype, array.shape, str(old.buffer), start))
    may_be_old = {each.buffer for each in state} | {
        s.name for s in all_steps(plan.steps) if isinstance(s, Alias)
    }
    steps: list[Step] = []

    def apart(number: int, port: Port) -> Port:
        """An output that may lie in the old state is set aside, before any state is written."""
        if port.buffer not in may_be_old:
            return port
        buffer, size = f"{port.buffer}#aside{number}", byte_size(port.shape, port.dtype)
        steps.extend([Allocate(buffer, size), Copy(str(port.buffer), buffer, size)])
        return replace(port, buffer=buffer)

    results = [apart(*entry) for entry in enumerate(plan.outputs)]
    outputs, news = results[: -len(initial)], results[-len(initial) :]
    for each, new in zip(state, news, strict=True):
        steps.append(Copy(str(new.buffer), each.buffer, byte_size(each.shape, each.dtype)))
    kept = replace(
        plan, inputs=inputs, outputs=tuple(outputs), steps=(*plan.steps, *steps), state=tuple(state)
    )
    return kept, {**weights, **starts}
