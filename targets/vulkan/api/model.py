"""A compiled model: call it, run it by name, save it."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from targets.vulkan.errors import InputError
from targets.vulkan.plan.file import write_model
from targets.vulkan.plan.steps import Plan, Port, Source
from targets.vulkan.runtime import open_device, refuse_if_forked
from targets.vulkan.runtime.executor import Executor, MemoryUsage
from targets.vulkan.runtime.inputs import bind_inputs
from targets.vulkan.runtime.tensor import Tensor


@dataclass(frozen=True)
class DispatchTime:
    kernel: str
    source: Source
    seconds: float
    # The position of `source` in the plan, which the dispatches of one call share.
    call: int
    # The total size of the dispatch's tensors.
    bytes: int


class Model(ABC):
    """A compiled model, made by `vulkan.compile` or `vulkan.load`.

    Threads may share it; their calls run one at a time.
    """

    @property
    @abstractmethod
    def inputs(self) -> tuple[Port, ...]:
        """The inputs. Each has a `name`, a `dtype` and a `shape`, in which a string is a symbolic size."""

    @property
    @abstractmethod
    def outputs(self) -> tuple[Port, ...]:
        """The outputs, described as the inputs are."""

    def __call__(self, *inputs: Any) -> Any:
        """Run on inputs in the model's order.

        Returns one array, or a tuple if the model has several outputs.
        """
        if len(inputs) != len(self.inputs):
            raise InputError(
                f"The model takes {len(self.inputs)} inputs, but got {len(inputs)}. "
                f"Pass these, in order: {'; '.join(map(str, self.inputs)) or 'none'}."
            )
        outputs = self._run({port.name: value for port, value in zip(self.inputs, inputs, strict=True)})
        return outputs[0][1] if len(outputs) == 1 else tuple(value for _, value in outputs)

    def run(self, inputs: Mapping[str, Any], into: Mapping[str, Tensor] | None = None) -> dict[str, Any]:
        """Run on named inputs, and return named outputs. No later run changes an array that was returned.

        An output that `into` names stays on the device, in that tensor.
        """
        if not isinstance(inputs, Mapping) or not isinstance(into or {}, Mapping):
            raise InputError("`run` takes a dict of inputs by name. To pass arrays in order, call the model.")
        return dict(self._run(inputs, into))

    @abstractmethod
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `vulkan.load` reads."""

    @abstractmethod
    def _run(
        self, inputs: Mapping[str, Any], into: Mapping[str, Tensor] | None = None
    ) -> list[tuple[str, Any]]:
        """Run once, and give pairs of a name and an output. A model may list one output twice."""

    @abstractmethod
    def _dispatch_times(self, inputs: Mapping[str, Any]) -> list[DispatchTime]:
        """Measure the device time of each dispatch, in one run in which they do not overlap."""

    @abstractmethod
    def _memory(self) -> MemoryUsage:
        """Measure the memory that the last run took."""


class CompiledModel(Model):
    """One plan and its weights."""

    def __init__(self, plan: Plan, weights: Mapping[str, np.ndarray], device: int = 0) -> None:
        self._plan, self._weights, self._device = plan, weights, device
        self._executor: Executor | None = None
        self._lock = threading.Lock()

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._plan.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._plan.outputs

    def save(self, path: str | os.PathLike[str]) -> None:
        write_model(path, self._plan, self._weights)

    def __repr__(self) -> str:
        return f"<Model ({'; '.join(map(str, self.inputs))}) -> ({'; '.join(map(str, self.outputs))})>"

    def _run(
        self, inputs: Mapping[str, Any], into: Mapping[str, Tensor] | None = None
    ) -> list[tuple[str, Any]]:
        arrays, values = bind_inputs(self.inputs, inputs)
        refuse_if_forked()
        with self._lock:
            results = self._open().run(arrays, values, into)[0]
        return [(port.name, result) for port, result in zip(self.outputs, results, strict=True)]

    def _dispatch_times(self, inputs: Mapping[str, Any]) -> list[DispatchTime]:
        arrays, values = bind_inputs(self.inputs, inputs)
        with self._lock:
            _, replays = self._open().run(arrays, values, timed=True)
            timed = [
                (replay, launch, seconds)
                for replay in replays
                for launch, seconds in zip(replay.trace.launches, replay.recording.times(), strict=True)
            ]
        return [
            DispatchTime(
                self._plan.kernels[launch.step.kernel].name,
                self._plan.sources[launch.step.source],
                seconds,
                call=launch.step.source,
                bytes=sum(replay.tensors[name].size for name in set(launch.buffers)),
            )
            for replay, launch, seconds in timed
        ]

    def _memory(self) -> MemoryUsage:
        with self._lock:
            return self._open().memory()

    def _open(self) -> Executor:
        """Put the model on its device, or on a new one if that was lost."""
        if self._executor is None or self._executor.device.lost:
            self._executor = None
            self._executor = Executor(self._plan, self._weights, open_device(self._device))
        return self._executor


def open_model(plan: Plan, weights: Mapping[str, np.ndarray], device: int) -> CompiledModel:
    """A model that is already on its device, so that one which does not fit is refused now."""
    model = CompiledModel(plan, weights, device)
    model._open()
    return model
