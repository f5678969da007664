"""The machine's Vulkan devices, and opening one."""

from __future__ import annotations

import ctypes
import json
import operator
import os
import threading

import numpy as np

from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.plan.kernel import Kernel
from targets.vulkan.runtime import native
from targets.vulkan.runtime.commands import Buffer, Pipeline, Recording
from targets.vulkan.support import cache


def list_devices() -> list[DeviceInfo]:
    """The usable devices, best first."""
    return list(map(DeviceInfo.from_json, native.query("devices")))


def find_device(index: int) -> DeviceInfo:
    return DeviceInfo.from_json(native.query("device", index=operator.index(index)))


def check_fits(kernel: Kernel, device: DeviceInfo) -> None:
    """Raise unless `device` has the features and limits that the kernel needs. It needs no driver."""
    code = ctypes.byref(native.span(kernel.spirv))
    native.query("kernel_fits", code, kernel=kernel.interface(), device=device.to_json())


def take_validation_messages() -> list[str]:
    """What the validation layer has said since the last call."""
    return native.query("validation_messages")


def pipeline_cache() -> bytes | None:
    """The folder in which librvk keeps what drivers make of kernels."""
    folder = cache.folder()
    return os.fsencode(folder) if folder else None


class Device:
    """A newly opened device. `open_device` gives the one that the process shares."""

    def __init__(self, index: int, submit_work: float = 0) -> None:
        self.info = find_device(index)
        self.handle = native.Handle("device_free", "internal_device_open", index, submit_work)
        self._is_lost = native.functions()["device_is_lost"]

    @property
    def lost(self) -> bool:
        return bool(self._is_lost(self.handle))

    @property
    def unified_memory(self) -> bool:
        return native.query("device_memory", self.handle)["is_unified"]

    @property
    def reserved_bytes(self) -> int:
        """Memory taken from the driver."""
        return native.query("device_memory", self.handle)["reserved_bytes"]

    def allocate(self, size: int) -> Buffer:
        return Buffer(native.Handle("internal_buffer_free", "internal_allocate", self.handle, size), size)

    def upload(self, array: np.ndarray) -> Buffer:
        buffer = self.allocate(array.nbytes)
        buffer.write(array)
        return buffer

    def build(self, kernel: Kernel, inspectable: bool = False) -> Pipeline:
        record = json.dumps(kernel.interface()).encode()
        arguments = self.handle, record, kernel.spirv, len(kernel.spirv), pipeline_cache(), inspectable
        return Pipeline(kernel, native.Handle("internal_pipeline_free", "internal_build", *arguments))

    def inspect(self, kernel: Kernel) -> tuple[dict[str, float], dict[str, str]]:
        """The driver's statistics (registers, spills) and listings for a kernel. Many drivers have none."""
        statistics, listings = native.query("inspect_pipeline", self.build(kernel, inspectable=True).handle)
        return dict(statistics), dict(listings)

    def record(self, timed: bool = False) -> Recording:
        handle = native.Handle("internal_recording_free", "internal_record", self.handle, timed)
        return Recording(self.handle, handle)


_shared: dict[int, Device] = {}
_lock = threading.Lock()


def refuse_if_forked() -> None:
    """Raise in a process that was forked after Vulkan had started.

    Call it before taking a lock, which a thread that the fork left behind may hold.
    """
    native.call("internal_refuse_if_forked")


def open_device(index: int = 0) -> Device:
    """The process's device of this index. A lost device stays lost, so it is replaced."""
    refuse_if_forked()
    with _lock:
        if index not in _shared or _shared[index].lost:
            _shared[index] = Device(index)
        return _shared[index]
