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
from targets.vulkan.tensor import Tensor

KEPT_RECORDINGS = 16


@dataclass(frozen=True)
class Replay:
    recording: Recording
    trace: Trace
    # Every tensor on the device, by buffer name.
    tensors: dict[str, Buffer]
    lifetimes: dict[str, Lifetime]
    # Where the host writes and reads the tensors that it holds, by buffer name.
    inputs: dict[str, Buffer]
    outputs: dict[str, Buffer]
    output_shapes: list[tuple[int, ...]]
    # The caller's device tensors. Holding them keeps their ids, by which the replay is found, unique.
    attached: tuple[Tensor, ...]


@dataclass(frozen=True)
class Memory:
    """Bytes of prepared weights, of the most tensors alive at once, and of all the process's blocks."""

    weights: int
    live: int
    reserved: int


class Executor:
    """One thread at a time may use it. Its recordings share one arena, which no other model touches."""

    def __init__(self, plan: Plan, weights: Mapping[str, np.ndarray], device: Device) -> None:
        self.plan, self.device = plan, device
        self._pipelines = device.build_all(plan.kernels)
        self._weights = {name: device.upload(array) for name, array in weights.items()}
        self._replays: OrderedDict[str, Replay] = OrderedDict()
        # The device arena under False, and the host's staging arena under True.
        self._arenas: dict[bool, Buffer] = {}
        self._interrupted: Recording | None = None

    def run(
        self,
        arrays: Sequence[np.ndarray | Tensor],
        values: Mapping[str, Any],
        into: Mapping[str, Tensor] | None = None,
        timed: bool = False,
    ) -> tuple[list[Any], Replay]:
        """An output that `into` names is computed in that tensor. The others come back as arrays."""
        if self._interrupted is not None:
            self._interrupted.wait()
        given = {p.buffer: a for p, a in zip(self.plan.inputs, arrays, strict=True) if p.buffer is not None}
        sources, into = {n: a for n, a in given.items() if isinstance(a, Tensor)}, into or {}
        # Keyed by spelling, since 0.0 == -0.0 and NaN != NaN.
        key = repr([timed, values, *({n: id(t) for n, t in side.items()} for side in (sources, into))])
        if key not in self._replays:
            replay = self._record(values, sources, into, timed)
            self._replays[key] = replay
            if len(self._replays) > KEPT_RECORDINGS:
                self._replays.popitem(last=False)
        self._replays.move_to_end(key)
        replay = self._replays[key]

        for name, array in given.items():
            if not isinstance(array, Tensor):
                replay.inputs[name].write(array)
        self._interrupted = replay.recording
        replay.recording.run()
        self._interrupted = None
        outputs = zip(self.plan.outputs, replay.output_shapes, strict=True)
        return [into.get(port.name) or _read(port, shape, replay) for port, shape in outputs], replay

    def _record(
        self,
        values: Mapping[str, Any],
        sources: Mapping[str, Tensor],
        into: Mapping[str, Tensor],
        timed: bool,
    ) -> Replay:
        plan, trace = self.plan, Trace(self.plan, values)
        output_shapes = [_shape(port, trace) for port in plan.outputs]
        destinations = self._check_attached(trace, sources, into)
        # A kernel's result goes straight to the first tensor that asks for it.
        attached = {name: tensor._buffer for name, tensor in sources.items()}
        attached |= {name: buffer for name, buffer in reversed(destinations) if name in trace.sizes}
        inputs = _tensor_sizes([port for port in plan.inputs if port.buffer not in sources], trace)
        outputs = _tensor_sizes([port for port in plan.outputs if port.name not in into], trace)
        lifetimes = _lifetimes(trace, inputs, _tensor_sizes(plan.outputs, trace))
        lifetimes = {name: lifetime for name, lifetime in lifetimes.items() if name not in attached}
        tensors = self._weights | attached | self._lay_out(lifetimes, staging=False)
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
        for name, destination in destinations:
            if tensors[name] is not destination:
                recording.copy(tensors[name].view(0, destination.size), destination)
        if not self.device.unified_memory:
            for name in outputs:
                recording.copy(device_outputs[name], host_outputs[name])
        held = (*sources.values(), *into.values())
        return Replay(recording, trace, tensors, lifetimes, host_inputs, host_outputs, output_shapes, held)

    def _check_attached(
        self, trace: Trace, sources: Mapping[str, Tensor], into: Mapping[str, Tensor]
    ) -> list[tuple[str, Buffer]]:
        """For each entry of `into`, the output's buffer name and the memory that takes it."""
        ports = {port.name: port for port in self.plan.outputs}
        used, destinations = list(sources.values()), []
        for name, tensor in into.items():
            port = ports.get(name)
            if port is None or port.buffer is None:
                raise InputError(
                    f"The model has no output tensor named {name!r}. It has: {', '.join(ports)}."
                )
            shape = _shape(port, trace)
            if not isinstance(tensor, Tensor) or (tensor.shape, tensor.dtype) != (
                shape,
                numpy_dtype(port.dtype),
            ):
                raise InputError(
                    f"The output {name!r} needs a vulkan.Tensor of {port.dtype}{list(shape)}. Pass one."
                )
            if tensor in used:
                raise InputError(
                    f"The tensor for {name!r} is also an input or another output. Pass a new one."
                )
            used.append(tensor)
            destinations.append((port.buffer, tensor._buffer))
        if any(tensor._buffer.device is not self.device for tensor in used):
            raise InputError("A tensor is on another device than the model, or on a lost one. Make it again.")
        return destinations

    def memory(self) -> Memory:
        """After a run."""
        lifetimes = next(reversed(self._replays.values())).lifetimes.values()
        live = max(
            (sum(t.size for t in lifetimes if t.first <= at.first <= t.last) for at in lifetimes), default=0
        )
        return Memory(sum(buffer.size for buffer in self._weights.values()), live, self.device.reserved_bytes)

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
