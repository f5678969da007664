"""The arguments of one call of an entry point, in the form that librvk takes."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from targets.vulkan.errors import InputError
from targets.vulkan.plan.steps import Port
from targets.vulkan.runtime import abi, native
from targets.vulkan.runtime.tensor import Tensor


@lru_cache(maxsize=1024)
def _sizes(shape: tuple[int, ...]) -> tuple[Any, int]:
    """A shape as a C array, and that array's address."""
    sizes = (ctypes.c_int64 * len(shape))(*shape)
    return sizes, ctypes.addressof(sizes)


class Call:
    """An `rvk_call`. It is filled anew for each run, which is quicker than making one."""

    def __init__(self, entry: int, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        self._outputs = outputs
        self._arrays = (abi.Array * len(inputs))(
            *(abi.Array(native.dtype_codes()[port.dtype]) for port in inputs)
        )
        self._slots = list(self._arrays)
        self._into = (ctypes.c_void_p * len(outputs))()
        self._record = abi.Call(
            entry, len(inputs), ctypes.addressof(self._arrays), 0, ctypes.addressof(self._into)
        )
        self.address = ctypes.addressof(self._record)

    def fill(
        self, inputs: Sequence[np.ndarray | Tensor], into: Mapping[str, Tensor] | None = None, flags: int = 0
    ) -> list[Any]:
        """Point at inputs of the ports' types. The caller keeps the result alive while librvk reads them."""
        alive: list[Any] = []
        for slot, value in zip(self._slots, inputs, strict=True):
            if isinstance(value, Tensor):
                slot.tensor = value._handle.value
                continue
            array = np.asarray(value, order="C")
            sizes, slot.shape = _sizes(array.shape)
            slot.rank = array.ndim
            slot.data = array.ctypes.data
            slot.tensor = None
            alive += array, sizes
        self._record.flags = flags
        self._record.into_count = self._fill_into(into) if into else 0
        return alive

    def _fill_into(self, into: Mapping[str, Tensor]) -> int:
        names = [port.name if port.buffer is not None else None for port in self._outputs]
        self._into[:] = [None] * len(names)
        for name, tensor in into.items():
            if name is None or name not in names:
                known = ", ".join(filter(None, names))
                raise InputError(f"The model has no output tensor named {name!r}. It has: {known}.")
            if not isinstance(tensor, Tensor):
                raise InputError(f"The output {name!r} needs a vulkan.Tensor. Pass one.")
            self._into[names.index(name)] = tensor._handle.value
        return len(names)
