"""Typed handles on the C++ objects, and the policy with which a device is opened."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from targets.vulkan.device.info import DeviceClass, DeviceInfo
from targets.vulkan.plan.expression import Expr, evaluate
from targets.vulkan.plan.kernel import Kernel
from targets.vulkan.runtime import native
from targets.vulkan.runtime.discovery import find_device, refuse_if_forked, switch
from targets.vulkan.runtime.float_controls import preserving_special_values
from targets.vulkan.runtime.memory_types import staging_memory_types, tensor_memory_types
from targets.vulkan.support import cache

# Operations that a submit may hold for each core. A slow core does these in about 30 ms, and drivers reset
# a GPU after about two seconds.
_WORK_PER_CORE = 1e9
_MAX_SUBMIT_WORK = 1e11


def submit_budget(device: DeviceInfo, shares_host_memory: bool) -> float:
    """The operations allowed in one submit.

    A device that does not report its cores counts as a small one of its kind.
    """
    assumed = {DeviceClass.DESKTOP: 2 if shares_host_memory else 8, DeviceClass.MOBILE: 1, DeviceClass.CPU: 8}
    return min(_WORK_PER_CORE * (device.cores or assumed[device.device_class]), _MAX_SUBMIT_WORK)


@dataclass(frozen=True)
class Buffer:
    device: Device
    handle: Any
    size: int

    def view(self, offset: int, size: int) -> Buffer:
        return Buffer(self.device, native.function("view")(self.handle, offset, size), size)

    @property
    def is_read_in_place(self) -> bool:
        """Whether the host reads the buffer directly.

        Otherwise it is quicker, or necessary, to copy it to staging memory first.
        """
        return native.function("reads_in_place")(self.device.handle, self.handle)

    def write(self, array: np.ndarray) -> None:
        """Copy `array` to the start of the buffer."""
        array = np.ascontiguousarray(array)
        native.function("write")(self.device.handle, array.ctypes.data, self._first(array.nbytes))

    def read(self, shape: Sequence[int], dtype: np.dtype | str) -> np.ndarray:
        """A new array with the bytes at the start of the buffer."""
        array = np.empty(shape, dtype)
        native.function("read")(self.device.handle, self._first(array.nbytes), array.ctypes.data)
        return array

    def _first(self, size: int) -> Any:
        return self.handle if size == self.size else self.view(0, size).handle


@dataclass(frozen=True)
class Pipeline:
    kernel: Kernel
    handle: Any


@dataclass(frozen=True)
class Recording:
    """Commands that run in order, any number of times. One thread at a time may use it."""

    handle: Any

    def dispatch(self, pipeline: Pipeline, tensors: Sequence[Buffer], numbers: Sequence[int | float]) -> None:
        """Record a dispatch. `numbers` are the kernel's scalars, then one extent per launch parameter."""
        handles = [tensor.handle for tensor in tensors]
        # tvm-ffi has no unsigned type, so a uint64 travels as the int64 with the same bits.
        signed = list(numbers)
        for i, (scalar, number) in enumerate(zip(pipeline.kernel.scalars, numbers, strict=False)):
            if scalar.dtype == "uint64" and 1 << 63 <= number < 1 << 64:
                signed[i] = number - (1 << 64)
        native.function("record_dispatch")(self.handle, pipeline.handle, handles, *signed)

    def copy(self, source: Buffer, destination: Buffer) -> None:
        native.function("record_copy")(self.handle, source.handle, destination.handle)

    def poison(self, buffer: Buffer) -> None:
        native.function("record_poison")(self.handle, buffer.handle)

    def run(self) -> None:
        native.function("run")(self.handle)

    def wait(self) -> None:
        """Complete a run that the user interrupted."""
        native.function("wait")(self.handle)

    def times(self) -> list[float]:
        """Device seconds of each dispatch in the last run of a timed recording."""
        return list(native.function("times")(self.handle))

    @property
    def barriers(self) -> int:
        return native.function("barriers")(self.handle)

    @property
    def submits(self) -> int:
        return native.function("submits")(self.handle)


class Device:
    """A newly opened device. `open_device` gives the one that the process shares."""

    def __init__(self, index: int, submit_work: float | None = None) -> None:
        physical = find_device(index)
        self.info = physical.info
        memory = switch("MEMORY", ("staging", "unified"))
        self.unified_memory = memory == "unified" if memory else physical.shares_host_memory
        self.poisons_memory = switch("POISON", ("0", "1")) == "1"
        self.handle = native.function("open_device")(
            physical.handle,
            self.unified_memory,
            self.poisons_memory,
            self.info.loop_budget or 0,
            submit_work or submit_budget(self.info, physical.shares_host_memory),
            tensor_memory_types(physical.report, self.unified_memory),
            staging_memory_types(physical.report),
        )

    @property
    def lost(self) -> bool:
        return native.function("is_lost")(self.handle)

    @property
    def reserved_bytes(self) -> int:
        """Memory taken from the driver."""
        return native.function("reserved_bytes")(self.handle)

    def allocate(self, size: int, staging: bool = False) -> Buffer:
        """Device memory, or with `staging` host memory that recorded copies can reach."""
        # The C++ side refuses what is too large, but can be told no more than an int64.
        return Buffer(self, native.function("allocate")(self.handle, min(size, 1 << 62), staging), size)

    def upload(self, array: np.ndarray) -> Buffer:
        buffer = self.allocate(array.nbytes)
        buffer.write(array)
        return buffer

    def build(self, kernel: Kernel) -> Pipeline:
        """Build a kernel's pipeline.

        The driver's pipeline cache data is kept on disk; a driver itself ignores another driver's data.
        """
        record = self._interface(kernel)
        name = cache.entry_name("pipeline", repr(self.info.to_json()).encode(), kernel.spirv)
        known = cache.read(name)
        handle, kept = native.function("build_pipeline")(self.handle, record, known or b"")
        if kept and known is None:
            cache.write(name, bytes(kept))
        return Pipeline(kernel, handle)

    def build_all(self, kernels: Sequence[Kernel]) -> list[Pipeline]:
        for kernel in kernels:
            kernel.check_fits(self.info)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(self.build, kernels))

    def inspect(self, kernel: Kernel) -> tuple[dict[str, float], dict[str, str]]:
        """The driver's statistics (registers, spills) and listings for a kernel. Many drivers have none."""
        report = native.function("inspect_kernel")(self.handle, self._interface(kernel))
        listings = {str(name): str(value) for name, value in report.items() if isinstance(value, str)}
        return {str(name): value for name, value in report.items() if name not in listings}, listings

    def _interface(self, kernel: Kernel) -> dict[str, Any]:
        kernel.check_fits(self.info)
        record: dict[str, Any] = asdict(kernel) | {"features": None}
        record["spirv"] = preserving_special_values(kernel.spirv, self.info)
        for binding in record["bindings"]:
            binding["element_bytes"] = np.dtype(binding["dtype"]).itemsize
        return record | {name: _counter(kernel, record[name]) for name in ("loop_iterations", "work")}

    def record(self, timed: bool = False) -> Recording:
        return Recording(native.function("new_recording")(self.handle, timed))


def _counter(kernel: Kernel, count: Expr) -> int | Callable[..., int]:
    """A count as the C++ side takes it: an int64, or a function of the kernel's scalars that gives one."""
    names = [scalar.name for scalar in kernel.scalars]

    def at(*scalars: int | float) -> int:
        return min(math.ceil(evaluate(count, dict(zip(names, scalars, strict=False)))), 1 << 62)

    return at() if isinstance(count, int) else at


_shared: dict[int, Device] = {}
_lock = threading.Lock()


def open_device(index: int = 0) -> Device:
    """The process's device of this index. A lost device stays lost, so it is replaced."""
    refuse_if_forked()
    with _lock:
        if index not in _shared or _shared[index].lost:
            _shared[index] = Device(index)
        return _shared[index]
