"""Buffers, pipelines and recordings, with which tools and tests run single kernels."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from targets.vulkan.plan.kernel import Kernel
from targets.vulkan.runtime import abi, native


@dataclass(frozen=True)
class Buffer:
    handle: native.Handle
    size: int

    def view(self, offset: int, size: int) -> Buffer:
        return Buffer(native.Handle("internal_buffer_free", "internal_view", self.handle, offset, size), size)

    def write(self, array: np.ndarray) -> None:
        """Copy `array` to the start of the buffer."""
        array = np.ascontiguousarray(array)
        native.call("internal_write", self.handle, 0, array.nbytes, array.ctypes.data)

    def read(self, shape: Sequence[int], dtype: np.dtype | str) -> np.ndarray:
        """A new array with the bytes at the start of the buffer."""
        array = np.empty(shape, dtype)
        native.call("internal_read", self.handle, 0, array.nbytes, array.ctypes.data)
        return array


@dataclass(frozen=True)
class Pipeline:
    kernel: Kernel
    handle: native.Handle


@dataclass(frozen=True)
class Recording:
    """Commands that run in order, any number of times. One thread at a time may use it."""

    device: native.Handle
    handle: native.Handle

    def dispatch(self, pipeline: Pipeline, tensors: Sequence[Buffer], numbers: Sequence[int | float]) -> None:
        """Record a dispatch. `numbers` are the kernel's scalars, then one extent per launch parameter."""
        buffers = (ctypes.c_void_p * len(tensors))(*(tensor.handle for tensor in tensors))
        values = (abi.Number * len(numbers))(*map(_number, numbers))
        arguments = buffers, len(buffers), values, len(values)
        native.call("internal_dispatch", self.device, self.handle, pipeline.handle, *arguments)

    def copy(self, source: Buffer, destination: Buffer) -> None:
        native.call("internal_copy", self.device, self.handle, source.handle, destination.handle)

    def run(self) -> None:
        native.call("internal_recording_run", self.handle)

    def times(self) -> list[float]:
        """Device seconds of each dispatch in the last run of a timed recording."""
        return native.query("recording_times", self.handle)

    @property
    def barriers(self) -> int:
        return native.query("recording_statistics", self.handle)["barriers"]

    @property
    def submits(self) -> int:
        return native.query("recording_statistics", self.handle)["submits"]


def _number(value: int | float) -> abi.Number:
    if isinstance(value, float):
        return abi.Number(True, *struct.unpack("q", struct.pack("d", value)))
    return abi.Number(False, value)
