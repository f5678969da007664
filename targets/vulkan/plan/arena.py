"""The memory that a plan needs, and places in it at which tensors alive at the same time never overlap."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from targets.vulkan.plan.steps import Allocate, Plan, Port, numpy_dtype

# A view that a kernel binds starts at a multiple of this.
ALIGNMENT = 256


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


def least_bytes(plan: Plan, weights: Mapping[str, np.ndarray]) -> int:
    """A lower bound on the device memory that every run needs, whatever its inputs."""
    allocated = [s.size for s in plan.steps if isinstance(s, Allocate) and isinstance(s.size, int)]
    return weight_bytes(weights) + max([port_bytes(plan.inputs), *allocated])


def weight_bytes(weights: Mapping[str, np.ndarray]) -> int:
    return sum({id(array): array.nbytes for array in weights.values()}.values())


def port_bytes(ports: Iterable[Port]) -> int:
    """The total bytes of the ports whose shapes are fixed."""
    shapes: list[tuple[Any, str]] = [(port.shape, port.dtype) for port in ports]
    return sum(
        math.prod(shape) * numpy_dtype(dtype).itemsize
        for shape, dtype in shapes
        if all(isinstance(size, int) for size in shape)
    )
