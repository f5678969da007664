"""A model on a device. librvk records each call once for its sizes and scalars, and then replays it."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from targets.vulkan.errors import InputError
from targets.vulkan.plan.steps import numpy_dtype
from targets.vulkan.runtime import abi, native
from targets.vulkan.runtime.calls import Call
from targets.vulkan.runtime.devices import Device, pipeline_cache
from targets.vulkan.runtime.model_file import ModelFile
from targets.vulkan.runtime.tensor import Tensor

# Python notices Ctrl-C only between waits.
_WAIT_NANOSECONDS = 50_000_000
_SIZES = ctypes.POINTER(ctypes.c_int64)


@dataclass(frozen=True)
class Statistics:
    # Over the session's life.
    recordings: int
    # Of the last run.
    segments: int
    dispatches: int
    live_bytes: int
    # The position of the plan that ran, and whether only a loose plan, which the file lacks, could have.
    plan: int
    needs_loose_plan: bool
    # Now.
    kept_commands: int
    arena_bytes: int
    weight_bytes: int


class Session:
    """One thread at a time may use it."""

    def __init__(self, file: ModelFile, device: Device) -> None:
        self.device = device
        self._handle = native.Handle(
            "session_free", "session_create", file.handle, device.handle, pipeline_cache()
        )
        self._calls = [Call(entry, *signature) for entry, signature in enumerate(file.signatures)]
        self._results = [
            [(port.name, numpy_dtype(port.dtype)) for port in s.outputs] for s in file.signatures
        ]
        self._outputs = ctypes.POINTER(abi.Array)()
        self._outputs_address = ctypes.addressof(self._outputs)
        # The calls under way. Unless they are queued, an interrupt has left one.
        self._under_way = 0

    def run(
        self,
        inputs: Sequence[np.ndarray | Tensor],
        into: Mapping[str, Tensor] | None = None,
        entry: int = 0,
        timed: bool = False,
    ) -> list[tuple[str, Any]]:
        """Run once on inputs of the ports' types, and give pairs of a name and an output.

        An output that `into` names is computed in that tensor. The others come back as arrays.
        """
        if self._under_way:
            self._finish_earlier_calls()
        call = self._calls[entry]
        _alive = call.fill(inputs, into, abi.PACED | timed * abi.TIMED)
        self._under_way = 1
        native.call("submit", self._handle, call.address)
        self._wait()
        return [
            (name, into[name] if into and name in into else _copied(self._outputs[i], dtype))
            for i, (name, dtype) in enumerate(self._results[entry])
        ]

    def queue(self, entry: int) -> None:
        """Start an entry point that has no inputs. One such call may already be under way."""
        self._calls[entry].fill((), flags=abi.QUEUED)
        self._under_way += 1
        native.call("submit", self._handle, self._calls[entry].address)

    def take_queued(self, entry: int) -> list[np.ndarray]:
        """Wait for the earliest queued call, and give its outputs."""
        self._wait()
        return [_copied(self._outputs[i], dtype) for i, (_, dtype) in enumerate(self._results[entry])]

    def prepare(self, inputs: Sequence[np.ndarray | Tensor], entry: int = 0) -> None:
        """Record the commands for such inputs, and run nothing."""
        _alive = self._calls[entry].fill(inputs)
        native.call("prepare", self._handle, self._calls[entry].address)

    def reset(self) -> None:
        native.call("session_reset", self._handle)

    def take_state(self, other: Session) -> None:
        native.call("internal_session_take_state", self._handle, other._handle)

    def times(self) -> list[abi.KernelTime]:
        """Each dispatch of the last run, which was timed. They last until the next run."""
        times, count = ctypes.POINTER(abi.KernelTime)(), ctypes.c_size_t()
        native.call("session_times", self._handle, ctypes.byref(times), ctypes.byref(count))
        return times[: count.value]

    def read_blob(self, blob: int, address: int) -> None:
        native.call("internal_session_read", self._handle, blob, address)

    def statistics(self) -> Statistics:
        return Statistics(**native.query("session_statistics", self._handle))

    def _wait(self) -> None:
        while native.call("wait", self._handle, _WAIT_NANOSECONDS, self._outputs_address) == abi.NOT_READY:
            pass
        self._under_way -= 1

    def _finish_earlier_calls(self) -> None:
        # Nothing may be under way, and what was wrong with an earlier call's inputs is not this call's fault.
        with suppress(InputError):
            while self._under_way:
                self._wait()


def _copied(output: abi.Array, dtype: np.dtype) -> np.ndarray:
    array = np.empty(ctypes.cast(output.shape, _SIZES)[: output.rank] if output.rank else (), dtype)
    ctypes.memmove(array.ctypes.data, output.data, array.nbytes)
    return array
