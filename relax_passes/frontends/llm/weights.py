"""A checkpoint's weights, each of which is read only when it is prepared."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Weight:
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[], np.ndarray]
    # One of GGUF's formats, if each row is the bytes of its blocks.
    block_format: str = ""

    @classmethod
    def of(cls, array: np.ndarray) -> Weight:
        return cls(array.shape, array.dtype, lambda: array)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.read()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def encoding(self) -> tuple[np.dtype, str]:
        """Weights can be joined as they are stored only if this is equal."""
        return self.dtype, self.block_format

    def as_float32(self) -> Weight:
        return Weight(self.shape, np.dtype(np.float32), lambda: self.read().astype(np.float32))

    def equals(self, other: Weight) -> bool:
        is_alike = (self.shape, self.encoding) == (other.shape, other.encoding)
        return is_alike and np.array_equal(self.read(), other.read())


def stacked(parts: Sequence[Weight], count: int) -> Weight:
    """Matrices of one shape and encoding as a stack of `count`, each with the rows of several."""
    rows, columns = parts[0].shape
    shape = count, rows * len(parts) // count, columns
    return replace(parts[0], shape=shape, read=lambda: np.stack([p.read() for p in parts]).reshape(shape))
