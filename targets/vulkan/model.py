"""A compiled model: call it, run it by name, save it."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from targets.vulkan.errors import InputError
from targets.vulkan.plan.executor import Executor
from targets.vulkan.plan.file import write_model
from targets.vulkan.plan.inputs import bind_inputs
from targets.vulkan.plan.steps import Plan, Port, Source
from targets.vulkan.runtime import open_device


@dataclass(frozen=True)
class DispatchTime:
    kernel: str
    source: Source
    seconds: float


class Model:
    """Made by `vulkan.compile` and `vulkan.load`. Threads may share it; their calls take turns."""

    def __init__(self, plan: Plan, weights: Mapping[str, np.ndarray], device: int = 0) -> None:
        self._plan, self._weights, self._device = plan, weights, device
        self._executor: Executor | None = None
        self._lock = threading.Lock()

    @property
    def inputs(self) -> tuple[Port, ...]:
        """Each has a `name`, a `dtype` and a `shape`, in which a string is a symbolic size."""
        return self._plan.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._plan.outputs

    def __call__(self, *inputs: Any) -> Any:
        """Inputs in the model's order. Returns one array, or a tuple if the model has several outputs."""
        if len(inputs) != len(self.inputs):
            raise InputError(
                f"The model takes {len(self.inputs)} inputs, but got {len(inputs)}. "
                f"Pass these, in order: {'; '.join(map(str, self.inputs)) or 'none'}."
            )
        outputs = self._run({port.name: value for port, value in zip(self.inputs, inputs, strict=True)})
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Inputs by name, outputs by name. The outputs are the caller's: no later run changes them."""
        if not isinstance(inputs, Mapping):
            raise InputError("`run` takes a dict of inputs by name. To pass arrays in order, call the model.")
        return {port.name: array for port, array in zip(self.outputs, self._run(inputs), strict=True)}

    def save(self, path: str | os.PathLike[str]) -> None:
        write_model(path, self._plan, self._weights)

    def __repr__(self) -> str:
        return f"<Model ({'; '.join(map(str, self.inputs))}) -> ({'; '.join(map(str, self.outputs))})>"

    def _run(self, inputs: Mapping[str, Any]) -> list[np.ndarray]:
        arrays, values = bind_inputs(self.inputs, inputs)
        with self._lock:
            return self._open().run(arrays, values)[0]

    def _dispatch_times(self, inputs: Mapping[str, Any]) -> list[DispatchTime]:
        """Device time of each dispatch, from one run in which they do not overlap."""
        arrays, values = bind_inputs(self.inputs, inputs)
        with self._lock:
            _, replay = self._open().run(arrays, values, timed=True)
            times = replay.recording.times()
        kernels, sources = self._plan.kernels, self._plan.sources
        return [
            DispatchTime(kernels[launch.step.kernel].name, sources[launch.step.source], seconds)
            for launch, seconds in zip(replay.trace.launches, times, strict=True)
        ]

    def _open(self) -> Executor:
        """Put the model on its device, or on a new one if that was lost."""
        if self._executor is None or self._executor.device.lost:
            self._executor = None
            self._executor = Executor(self._plan, self._weights, open_device(self._device))
        return self._executor


def open_model(plan: Plan, weights: Mapping[str, np.ndarray], device: int) -> Model:
    """A model that is already on its device, so that one which does not fit is refused now."""
    model = Model(plan, weights, device)
    model._open()
    return model
