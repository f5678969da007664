"""The words in which a recording's kernels report bad data, such as an index out of range."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from targets.vulkan.errors import InputError
from targets.vulkan.plan.arena import ALIGNMENT
from targets.vulkan.plan.steps import Flag
from targets.vulkan.runtime import Device

_WORD_BYTES = 4


class Flags:
    """A recording's error flags.

    They lie in host memory, so that reading them needs neither a copy nor a wait of its own.
    """

    def __init__(self, flags: Sequence[Flag], device: Device) -> None:
        self._flags = flags
        self._zeros = np.zeros((len(flags), ALIGNMENT // _WORD_BYTES), np.int32)
        self._memory = device.allocate(self._zeros.nbytes, staging=True)
        self.buffers = {
            flag.buffer: self._memory.view(i * ALIGNMENT, _WORD_BYTES) for i, flag in enumerate(flags)
        }

    def clear(self) -> None:
        self._memory.write(self._zeros)

    def raise_if_set(self) -> None:
        words = self._memory.read(self._zeros.shape, "int32")[:, 0]
        if words.any():
            raise InputError(self._flags[np.flatnonzero(words)[0]].message)
