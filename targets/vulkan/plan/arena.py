"""Places tensors in one stretch of memory, so that those alive at the same time never overlap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from targets.vulkan.runtime import ALIGNMENT


@dataclass(frozen=True)
class Lifetime:
    size: int
    # The first and the last launch that use the tensor.
    first: int
    last: int


def place(tensors: Sequence[Lifetime]) -> tuple[list[int], int]:
    """Each tensor's offset, and the arena's size. The largest go first, each into the lowest gap."""
    sizes = [max(1, -(-tensor.size // ALIGNMENT)) * ALIGNMENT for tensor in tensors]
    first, last = np.array([t.first for t in tensors]), np.array([t.last for t in tensors])
    placed = np.zeros(len(tensors), bool)
    offsets = [0] * len(tensors)
    for index in sorted(range(len(tensors)), key=lambda i: -sizes[i]):
        rivals = np.flatnonzero(placed & (first <= last[index]) & (last >= first[index])).tolist()
        offset = 0
        for rival in sorted(rivals, key=offsets.__getitem__):
            if offset + sizes[index] <= offsets[rival]:
                break
            offset = max(offset, offsets[rival] + sizes[rival])
        offsets[index], placed[index] = offset, True
    return offsets, max((offset + size for offset, size in zip(offsets, sizes, strict=True)), default=0)
