"""An array that stays on the device, for passing between models without the host."""

from __future__ import annotations

import numpy as np

from targets.vulkan.errors import InputError
from targets.vulkan.runtime import open_device


class Tensor:
    """A copy of `array` on the device of this index. Its shape and dtype never change."""

    def __init__(self, array: np.ndarray, device: int = 0) -> None:
        array = np.asarray(array)
        if array.dtype.kind not in "biufV" or not array.dtype.isnative:
            raise InputError(f"A device tensor cannot hold {array.dtype}. Pass numbers in native byte order.")
        self.shape: tuple[int, ...] = array.shape
        self.dtype: np.dtype = array.dtype
        self._buffer = open_device(device).upload(array)

    def numpy(self) -> np.ndarray:
        return self._buffer.read(self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"<vulkan.Tensor {self.dtype}{list(self.shape)}>"
