"""How a tensor lies in memory."""

from collections.abc import Sequence
from typing import Any

import torch


def extent(shape: Sequence[Any], strides: Sequence[Any]) -> Any:
    """The elements from a tensor's first to its last, with the gaps."""
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def without_repeats(strides: Sequence[Any]) -> tuple[slice, ...]:
    """An index that keeps one entry of each expanded axis."""
    return tuple(slice(1 if isinstance(stride, int) and stride == 0 else None) for stride in strides)


def as_words(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory as integers, which NumPy can hold and in which NaN equals itself."""
    word = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}.get(tensor.element_size())
    return tensor.detach().resolve_conj().resolve_neg().view(word or torch.int64)
