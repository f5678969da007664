"""The memory that a plan needs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from targets.vulkan.plan.steps import Allocate, Plan, Port, numpy_dtype


def least_bytes(plan: Plan, weights: Mapping[str, np.ndarray]) -> int:
    """A lower bound on the device memory that every run needs, whatever its inputs."""
    allocated = [s.size for s in plan.steps if isinstance(s, Allocate) and isinstance(s.size, int)]
    distinct = {id(array): array.nbytes for array in weights.values()}
    return sum(distinct.values()) + max([port_bytes(plan.inputs), *allocated])


def port_bytes(ports: Iterable[Port]) -> int:
    """The total bytes of the ports whose shapes are fixed."""
    shapes: list[tuple[Any, str]] = [(port.shape, port.dtype) for port in ports]
    return sum(
        math.prod(shape) * numpy_dtype(dtype).itemsize
        for shape, dtype in shapes
        if all(isinstance(size, int) for size in shape)
    )
