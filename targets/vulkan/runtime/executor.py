"""Runs a plan on a device: records it once for each set of sizes and scalars, then replays."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from targets.vulkan.plan.arena import Lifetime, least_bytes, place, weight_bytes
from targets.vulkan.plan.expression import evaluate
from targets.vulkan.plan.steps import Plan, Port, dispatched_kernels, numpy_dtype
from targets.vulkan.runtime import Buffer, Device, Recording
from targets.vulkan.runtime.bound_tensors import BoundTensors
from targets.vulkan.runtime.flags import Flags
from targets.vulkan.runtime.tensor import Tensor
from targets.vulkan.runtime.trace import PlanTrace

KEPT_RECORDINGS = 16
# The limit on dispatches in all kept recordings. Each costs the driver memory, and on lavapipe one of the 65
# 530 mappings that a process may have.
KEPT_DISPATCHES = 8192


@dataclass
class Replay:
    """One recorded segment of a plan: from its start or a host read, to the next read or its end."""

    recording: Recording
    trace: PlanTrace
    bound: BoundTensors
    # Every tensor on the device, by buffer name.
    tensors: dict[str, Buffer]
    lifetimes: dict[str, Lifetime]
    # The tensors that outlive the read, each in memory of its own.
    carried: dict[str, Buffer]
    # Where the host writes and reads the tensors that it holds, by buffer name.
    inputs: dict[str, Buffer]
    outputs: dict[str, Buffer]
    output_shapes: list[tuple[int, ...]]
    flags: Flags | None
    # The values that the last run read, and the segment that was recorded for them.
    following: tuple[list[int], Replay] | None = None

    @property
    def dispatches(self) -> int:
        return len(self.trace.launches) + (self.following[1].dispatches if self.following else 0)


@dataclass(frozen=True)
class MemoryUsage:
    """Device memory in bytes: the prepared weights, the peak of live tensors, and all reserved blocks."""

    weights: int
    live: int
    reserved: int


class Executor:
    """Runs one plan, for one thread at a time.

    Its recordings share one arena, which no other model touches.
    """

    def __init__(
        self,
        plan: Plan,
        weights: Mapping[str, np.ndarray],
        device: Device,
        uploaded: dict[int, Buffer] | None = None,
    ) -> None:
        """Put a plan on a device.

        Executors with the same `uploaded` share the device's copy of each array that they have in common.
        """
        self.plan, self.device = plan.resolved_for(device.info), device
        self._weight_bytes = weight_bytes(weights)
        device.info.require_room(least_bytes(plan, weights))
        used = sorted(dispatched_kernels(self.plan.steps))
        self._pipelines = dict(zip(used, device.build_all([plan.kernels[i] for i in used]), strict=True))
        uploaded = {} if uploaded is None else uploaded
        for array in weights.values():
            if id(array) not in uploaded:
                uploaded[id(array)] = device.upload(array)
        self._weights = {name: uploaded[id(array)] for name, array in weights.items()}
        self._replays: OrderedDict[str, Replay] = OrderedDict()
        # The device arena under False, and the host's staging arena under True.
        self._arenas: dict[bool, Buffer] = {}
        self._interrupted: Recording | None = None
        self._last_run: list[Replay] = []

    def run(
        self,
        arrays: Sequence[np.ndarray | Tensor],
        values: Mapping[str, Any],
        into: Mapping[str, Tensor] | None = None,
        timed: bool = False,
    ) -> tuple[list[Any], list[Replay]]:
        """Run the plan once.

        An output that `into` names is computed in that tensor. The others come back as arrays.
        """
        if self._interrupted is not None:
            self._interrupted.wait()
        self._last_run = []
        given = {p.buffer: a for p, a in zip(self.plan.inputs, arrays, strict=True) if p.buffer is not None}
        bound = BoundTensors({n: a for n, a in given.items() if isinstance(a, Tensor)}, dict(into or {}))
        replay = self._first_replay(values, bound, timed)
        for name, array in given.items():
            if not isinstance(array, Tensor):
                replay.inputs[name].write(array)
        while True:
            self._submit(replay)
            self._last_run.append(replay)
            if replay.trace.read is None:
                break
            replay = self._next_replay(replay, timed)
        outputs = zip(self.plan.outputs, replay.output_shapes, strict=True)
        results = [bound.into.get(port.name) or _read(port, shape, replay) for port, shape in outputs]
        return results, self._last_run

    def memory(self) -> MemoryUsage:
        """The device memory that the last run used. There must have been one."""
        live = max(map(_peak_live_bytes, self._last_run))
        return MemoryUsage(
            sum(buffer.size for buffer in self._weights.values()), live, self.device.reserved_bytes
        )

    def _submit(self, replay: Replay) -> None:
        if replay.flags:
            replay.flags.clear()
        self._interrupted = replay.recording
        replay.recording.run()
        self._interrupted = None
        if replay.flags:
            replay.flags.raise_if_set()

    def _first_replay(self, values: Mapping[str, Any], bound: BoundTensors, timed: bool) -> Replay:
        # Keyed by repr, since 0.0 == -0.0 and NaN != NaN.
        key = repr([timed, values, bound.key()])
        if key not in self._replays:
            bound.check(self.plan.outputs, self.device)
            trace = PlanTrace(self.plan.steps, values)
            present = {name: tensor._buffer for name, tensor in bound.sources.items()}
            inputs = trace.tensor_sizes([port for port in self.plan.inputs if port.buffer not in present])
            self._replays[key] = self._record(trace, bound, present, inputs, timed)
            self._forget_old_replays()
        self._replays.move_to_end(key)
        return self._replays[key]

    def _forget_old_replays(self) -> None:
        replays = self._replays
        while len(replays) > KEPT_RECORDINGS or (
            len(replays) > 1 and sum(replay.dispatches for replay in replays.values()) > KEPT_DISPATCHES
        ):
            replays.popitem(last=False)

    def _next_replay(self, replay: Replay, timed: bool) -> Replay:
        trace, read = replay.trace, replay.trace.read
        assert read is not None
        tensor = replay.carried[trace.buffer(read.buffer)]
        numbers = list(map(int, tensor.read([len(read.names)], read.dtype)))
        if replay.following is None or replay.following[0] != numbers:
            replay.following = None
            replay.following = (
                numbers,
                self._record(trace.after(numbers), replay.bound, replay.carried, {}, timed),
            )
        return replay.following[1]

    def _record(
        self,
        trace: PlanTrace,
        bound: BoundTensors,
        present: Mapping[str, Buffer],
        inputs: Mapping[str, int],
        timed: bool,
    ) -> Replay:
        """Record one segment.

        `present` are the tensors already on the device, and `inputs` are the sizes of those that the host
        writes.
        """
        ports = () if trace.read else self.plan.outputs
        output_shapes = list(map(trace.shape, ports))
        destinations = bound.destinations(ports, trace)
        outputs = trace.tensor_sizes([port for port in ports if port.name not in bound.into])
        needed, sizes = trace.needed_later(self.plan.outputs), {**inputs, **trace.sizes}
        # A kernel's result goes straight to the first tensor that asks for it.
        apart = {
            **present,
            **{name: buffer for name, buffer in reversed(destinations) if name in trace.sizes},
        }
        kept = {name: size for name, size in sizes.items() if name in needed}
        lifetimes = _lifetimes(trace, inputs, trace.tensor_sizes(ports))
        lifetimes = {name: span for name, span in lifetimes.items() if name not in apart and name not in kept}
        in_arena = self._lay_out(lifetimes, staging=False, beside=self._weight_bytes + sum(kept.values()))
        apart |= {name: self.device.allocate(size) for name, size in kept.items()}
        flags = Flags(trace.flags, self.device) if trace.flags else None
        tensors = self._weights | apart | in_arena | (flags.buffers if flags else {})
        device_inputs = {name: tensors[name] for name in inputs}
        device_outputs = {name: tensors[name].view(0, size) for name, size in outputs.items()}

        recording = self.device.record(timed)
        staged_inputs = {} if self.device.unified_memory else inputs
        staged_outputs = {n: size for n, size in outputs.items() if not device_outputs[n].is_read_in_place}
        to_stage = {name: Lifetime(size, 0, 0) for name, size in {**staged_inputs, **staged_outputs}.items()}
        staged = self._lay_out(to_stage, staging=True) if to_stage else {}
        host_inputs = device_inputs | {name: staged[name] for name in staged_inputs}
        host_outputs = device_outputs | {name: staged[name] for name in staged_outputs}
        for name in staged_inputs:
            recording.copy(host_inputs[name], device_inputs[name])
        self._record_launches(recording, trace, tensors, lifetimes)
        for name, destination in destinations:
            if tensors[name] is not destination:
                recording.copy(tensors[name].view(0, destination.size), destination)
        for name in staged_outputs:
            recording.copy(device_outputs[name], host_outputs[name])
        carried = {name: tensors[name] for name in needed if name in tensors}
        return Replay(
            recording,
            trace,
            bound,
            tensors,
            lifetimes,
            carried,
            host_inputs,
            host_outputs,
            output_shapes,
            flags,
        )

    def _record_launches(
        self,
        recording: Recording,
        trace: PlanTrace,
        tensors: Mapping[str, Buffer],
        lifetimes: Mapping[str, Lifetime],
    ) -> None:
        for position, launch in enumerate(trace.launches):
            if self.device.poisons_memory:
                for name in launch.buffers:
                    if name in lifetimes and lifetimes[name].first == position:
                        recording.poison(tensors[name])
            buffers = [tensors[name] for name in launch.buffers]
            recording.dispatch(self._pipelines[launch.step.kernel], buffers, launch.numbers)

    def _lay_out(
        self, lifetimes: Mapping[str, Lifetime], staging: bool, beside: int = 0
    ) -> dict[str, Buffer]:
        """Place tensors in an arena. `beside` is the bytes that the device must hold as well."""
        offsets, size = place(list(lifetimes.values()))
        self.device.info.require_room(size + beside)
        if staging not in self._arenas or self._arenas[staging].size < size:
            # The old arena's recordings go first, so that two arenas are never held.
            self._replays.clear()
            self._arenas.pop(staging, None)
            self._arenas[staging] = self.device.allocate(size, staging)
        places = zip(lifetimes.items(), offsets, strict=True)
        return {name: self._arenas[staging].view(offset, tensor.size) for (name, tensor), offset in places}


def _lifetimes(trace: PlanTrace, inputs: Mapping[str, int], outputs: Iterable[str]) -> dict[str, Lifetime]:
    """The lifetimes of the inputs, and of the allocated buffers that are used."""
    first, last = dict.fromkeys(inputs, -1), dict.fromkeys(inputs, -1)
    uses = [launch.buffers for launch in trace.launches] + [tuple(outputs)]
    for position, names in enumerate(uses):
        for name in names:
            first.setdefault(name, position)
            last[name] = position
    sizes = {**inputs, **trace.sizes}
    return {name: Lifetime(size, first[name], last[name]) for name, size in sizes.items() if name in first}


def _peak_live_bytes(replay: Replay) -> int:
    lifetimes = replay.lifetimes.values()
    return max(
        (sum(t.size for t in lifetimes if t.first <= at.first <= t.last) for at in lifetimes), default=0
    )


def _read(port: Port, shape: tuple[int, ...], replay: Replay) -> np.ndarray:
    dtype, trace = numpy_dtype(port.dtype), replay.trace
    if port.buffer is not None:
        return replay.outputs[trace.buffer(port.buffer)].read(shape, dtype)
    return np.array([evaluate(number, trace.values) for number in port.numbers], dtype).reshape(shape)
