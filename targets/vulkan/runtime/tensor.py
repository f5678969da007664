"""An array that stays on the device, for passing between models without the host."""

from __future__ import annotations

import ctypes

import numpy as np

from targets.vulkan.errors import InputError
from targets.vulkan.runtime import native
from targets.vulkan.runtime.devices import open_device


class Tensor:
    """A copy of `array` on the device of this index. Its shape and dtype never change."""

    def __init__(self, array: np.ndarray, device: int = 0) -> None:
        array = np.asarray(array, order="C")
        if array.dtype.kind not in "biufcV" or not array.dtype.isnative or array.dtype.hasobject:
            raise InputError(f"A device tensor cannot hold {array.dtype}. Pass numbers in native byte order.")
        self.shape: tuple[int, ...] = array.shape
        self.dtype: np.dtype = array.dtype
        codes = native.dtype_codes()
        # A type that no model takes is held as its bytes.
        name, shape = (
            (self.dtype.name, self.shape) if self.dtype.name in codes else ("uint8", (array.nbytes,))
        )
        sizes = (ctypes.c_int64 * len(shape))(*shape)
        arguments = open_device(device).handle, codes[name], len(shape), sizes
        self._handle = native.Handle("tensor_free", "tensor_create", *arguments)
        native.call("tensor_write", self._handle, array.ctypes.data, array.nbytes)

    def numpy(self) -> np.ndarray:
        array = np.empty(self.shape, self.dtype)
        native.call("tensor_read", self._handle, array.ctypes.data, array.nbytes)
        return array

    def __repr__(self) -> str:
        return f"<vulkan.Tensor {self.dtype}{list(self.shape)}>"
