"""A compiled model: call it, run it by name, save it."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from targets.vulkan.api.loose_plan import LoosePlan
from targets.vulkan.errors import DeviceError, InputError, ModelError, UnsupportedError
from targets.vulkan.plan.file import write_model
from targets.vulkan.plan.steps import Plan, Port, Source
from targets.vulkan.runtime.devices import open_device, refuse_if_forked
from targets.vulkan.runtime.inputs import convert_inputs
from targets.vulkan.runtime.model_file import ModelFile
from targets.vulkan.runtime.session import Session
from targets.vulkan.runtime.tensor import Tensor


@dataclass(frozen=True)
class MemoryUsage:
    """Device memory in bytes: the prepared weights, the peak of live tensors, and all reserved blocks."""

    weights: int
    live: int
    reserved: int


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

    _lock: threading.Lock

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

        An output that `into` names stays on the device, in that tensor. A decoder's present cache may take
        the tensor of its past, and then only the new tokens are written.
        """
        if not isinstance(inputs, Mapping) or not isinstance(into or {}, Mapping):
            raise InputError("`run` takes a dict of inputs by name. To pass arrays in order, call the model.")
        return dict(self._run(inputs, into))

    @abstractmethod
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `vulkan.load` reads."""

    @abstractmethod
    def reset(self) -> None:
        """Set the model's state and its random numbers back to their start."""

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

    def _usable_lock(self) -> threading.Lock:
        # A fork may have left the lock with a thread that is gone.
        if self._lock.locked():
            refuse_if_forked()
        return self._lock


class CompiledModel(Model):
    """The first entry point of a model file, which is on disk or in memory."""

    def __init__(self, file: ModelFile, device: int = 0, loose: LoosePlan | None = None) -> None:
        """`loose` compiles the file's loose plan. It is dropped once the model runs a file with both."""
        self._file, self._device, self._loose = file, device, loose
        self._inputs, self._outputs = file.signatures[0]
        self._session: Session | None = None
        self._lock = threading.Lock()

    @classmethod
    def opened(cls, file: ModelFile, device: int, loose: LoosePlan | None = None) -> CompiledModel:
        """A model that is already on its device, so that one which does not fit is refused now."""
        model = cls(file, device, loose)
        model._open()
        return model

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._outputs

    @property
    def _plan(self) -> Plan:
        return self._file.plans[0]

    @property
    def _last_plan(self) -> Plan:
        """The plan that the last call took."""
        return self._file.plans[self._open().statistics().plan]

    @property
    def _weights(self) -> dict[str, np.ndarray]:
        return self._file.compiled()[1]

    def save(self, path: str | os.PathLike[str]) -> None:
        with self._usable_lock():
            file = self._loose.file_to_save(self._read_blob) if self._loose else self._file
            entries = file.entries(self._read_blob if file is self._file else None)
            write_model(path, entries, file.attachments())

    def reset(self) -> None:
        refuse_if_forked()
        with self._lock:
            # A new session starts afresh anyway.
            if self._session is None or self._session.device.lost:
                self._session = None
            else:
                self._session.reset()

    def __repr__(self) -> str:
        return f"<Model ({'; '.join(map(str, self.inputs))}) -> ({'; '.join(map(str, self.outputs))})>"

    def _run(
        self, inputs: Mapping[str, Any], into: Mapping[str, Tensor] | None = None
    ) -> list[tuple[str, Any]]:
        arrays = convert_inputs(self._inputs, inputs)
        with self._usable_lock():
            return self._run_locked(arrays, into)

    def _run_locked(
        self, arrays: Sequence[Any], into: Mapping[str, Tensor] | None = None, timed: bool = False
    ) -> list[tuple[str, Any]]:
        try:
            return self._open().run(arrays, into, timed=timed)
        except InputError as refusal:
            if not (self._loose and self._open().statistics().needs_loose_plan and self._loose.is_wanted):
                raise
            try:
                file = self._loose.file(self._read_blob)
            except UnsupportedError as error:
                raise InputError(f"{refusal} {error}") from error
        self._switch_to(file)
        return self._open().run(arrays, into, timed=timed)

    def _take_state(self, other: CompiledModel) -> None:
        with self._lock, other._lock:
            self._open().take_state(other._open())

    def _switch_to(self, file: ModelFile) -> None:
        """Go on with the file that has both plans."""
        if self._plan.state:
            session = Session(file, self._open().device)
            session.take_state(self._open())
            self._session = session
        else:
            # The old weights go first, so that the device never holds both.
            self._session = None
        self._file, self._loose = file, None

    def _dispatch_times(self, inputs: Mapping[str, Any]) -> list[DispatchTime]:
        arrays = convert_inputs(self._inputs, inputs)
        with self._usable_lock():
            self._run_locked(arrays, timed=True)
            sources = self._last_plan.sources
            return [
                DispatchTime(t.kernel.decode(), sources[t.call], t.seconds, t.call, t.bytes)
                for t in self._open().times()
            ]

    def _memory(self) -> MemoryUsage:
        with self._usable_lock():
            session = self._open()
            statistics = session.statistics()
            return MemoryUsage(statistics.weight_bytes, statistics.live_bytes, session.device.reserved_bytes)

    def _open(self) -> Session:
        """Put the model on its device, or on a new one if that was lost."""
        if self._session is not None and self._session.device.lost:
            if self._plan.state:
                raise DeviceError(
                    "The device was lost, and the model's state with it. Call reset() to start afresh."
                )
            self._session = None
        if self._session is None:
            self._session = Session(self._file, open_device(self._device))
        return self._session

    def _read_blob(self, blob: int, address: int) -> None:
        try:
            self._file.read_blob(blob, address)
        except ModelError:
            # The file was written over, so the device has the only copy.
            if (session := self._session) is None or session.device.lost:
                raise
            session.read_blob(blob, address)


def open_model(plan: Plan, weights: dict[str, np.ndarray], device: int) -> CompiledModel:
    return CompiledModel.opened(ModelFile.of({"main": (plan, weights)}), device)
