"""Runs a plan on a device: records it once for each set of sizes and scalars, then replays."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from targets.vulkan.errors import InputError
from targets.vulkan.expression import evaluate
from targets.vulkan.plan.arena import Lifetime, place
from targets.vulkan.plan.steps import Plan, Port, numpy_dtype
from targets.vulkan.plan.trace import Trace
from targets.vulkan.runtime import Buffer, Device, Recording

KEPT_RECORDINGS = 16


@dataclass(frozen=True)
class Replay:
    recording: Recording
    trace: Trace
    # Where the host writes each input tensor and reads each output tensor, by buffer name.
    inputs: dict[str, Buffer]
    outputs: dict[str, Buffer]
    output_shapes: list[tuple[int, ...]]


class Executor:
    """One thread at a time may use it. Its recordings share one arena, which no other model touches."""

    def __init__(self, plan: Plan, weights: Mapping[str, np.ndarray], device: Device) -> None:
        self.plan, self.device = plan, device
        self._pipelines = device.build_all(plan.kernels)
        self._weights = {name: device.upload(array) for name, array in weights.items()}
        self._replays: OrderedDict[tuple[bool, str], Replay] = OrderedDict()
        # The device arena under False, and the host's staging arena under True.
        self._arenas: dict[bool, Buffer] = {}
        self._interrupted: Recording | None = None

    def run(
        self, arrays: Sequence[np.ndarray], values: Mapping[str, Any], timed: bool = False
    ) -> tuple[list[np.ndarray], Replay]:
        if self._interrupted is not None:
            self._interrupted.wait()
        # Keyed by spelling, since 0.0 == -0.0 and NaN != NaN.
        key = (timed, repr(values))
        if key not in self._replays:
            replay = self._record(values, timed)
            self._replays[key] = replay
            if len(self._replays) > KEPT_RECORDINGS:
                self._replays.popitem(last=False)
        self._replays.move_to_end(key)
        replay = self._replays[key]

        for port, array in zip(self.plan.inputs, arrays, strict=True):
            if port.buffer is not None:
                replay.inputs[port.buffer].write(array)
        self._interrupted = replay.recording
        replay.recording.run()
        self._interrupted = None
        outputs = zip(self.plan.outputs, replay.output_shapes, strict=True)
        return [_read(port, shape, replay) for port, shape in outputs], replay

    def _record(self, values: Mapping[str, Any], timed: bool) -> Replay:
        trace = Trace(self.plan, values)
        output_shapes = [_shape(port, trace) for port in self.plan.outputs]
        inputs, outputs = _tensor_sizes(self.plan.inputs, trace), _tensor_sizes(self.plan.outputs, trace)
        lifetimes = _lifetimes(trace, inputs, outputs)
        tensors = self._weights | self._lay_out(lifetimes, staging=False)
        device_inputs = {name: tensors[name] for name in inputs}
        device_outputs = {name: tensors[name].view(0, size) for name, size in outputs.items()}

        recording = self.device.record(timed)
        if self.device.unified_memory:
            host_inputs, host_outputs = device_inputs, device_outputs
        else:
            staged = self._lay_out({n: Lifetime(size, 0, 0) for n, size in (inputs | outputs).items()}, True)
            host_inputs, host_outputs = ({name: staged[name] for name in side} for side in (inputs, outputs))
            for name in inputs:
                recording.copy(host_inputs[name], device_inputs[name])
        for position, launch in enumerate(trace.launches):
            names = launch.step.buffers
            if self.device.poisons_memory:
                for name in names:
                    if name in lifetimes and lifetimes[name].first == position:
                        recording.poison(tensors[name])
            recording.dispatch(
                self._pipelines[launch.step.kernel], [tensors[n] for n in names], launch.numbers
            )
        if not self.device.unified_memory:
            for name in outputs:
                recording.copy(device_outputs[name], host_outputs[name])
        return Replay(recording, trace, host_inputs, host_outputs, output_shapes)

    def _lay_out(self, lifetimes: Mapping[str, Lifetime], staging: bool) -> dict[str, Buffer]:
        offsets, size = place(list(lifetimes.values()))
        if staging not in self._arenas or self._arenas[staging].size < size:
            # The old arena's recordings go first, so that two arenas are never held.
            self._replays.clear()
            self._arenas.pop(staging, None)
            self._arenas[staging] = self.device.allocate(size, staging)
        places = zip(lifetimes.items(), offsets, strict=True)
        return {name: self._arenas[staging].view(offset, tensor.size) for (name, tensor), offset in places}


def _shape(port: Port, trace: Trace) -> tuple[int, ...]:
    shape = tuple(evaluate(size, trace.values) for size in port.shape)
    if any(size < 0 for size in shape):
        raise InputError(f"With these inputs, {port} would have the shape {list(shape)}. Pass larger inputs.")
    return shape


def _tensor_sizes(ports: Sequence[Port], trace: Trace) -> dict[str, int]:
    return {
        port.buffer: math.prod(_shape(port, trace)) * numpy_dtype(port.dtype).itemsize
        for port in ports
        if port.buffer is not None
    }


def _lifetimes(trace: Trace, inputs: Mapping[str, int], outputs: Mapping[str, int]) -> dict[str, Lifetime]:
    """Of the inputs, and of the allocated buffers that are used."""
    first, last = dict.fromkeys(inputs, -1), dict.fromkeys(inputs, -1)
    uses = [launch.step.buffers for launch in trace.launches] + [tuple(outputs)]
    for position, names in enumerate(uses):
        for name in names:
            first.setdefault(name, position)
            last[name] = position
    sizes = {**inputs, **trace.sizes}
    return {name: Lifetime(size, first[name], last[name]) for name, size in sizes.items() if name in first}


def _read(port: Port, shape: tuple[int, ...], replay: Replay) -> np.ndarray:
    dtype = numpy_dtype(port.dtype)
    if port.buffer is not None:
        return replay.outputs[port.buffer].read(shape, dtype)
    return np.array([evaluate(number, replay.trace.values) for number in port.numbers], dtype).reshape(shape)
