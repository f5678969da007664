"""Inputs that share memory with one that is written. Each group of them goes to the device as one buffer.

AOTAutograd can merge such inputs too, but only as they lay in the call that it traced, and without a guard.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from targets.vulkan.errors import UnsupportedError
from targets.vulkan.torch_backend.strides import as_words, extent, without_repeats

Groups = tuple[tuple[int, ...], ...]
_SOLVER_STEPS = 10_000  # after so many, NumPy takes two arrays to overlap


class Overlap:
    def __init__(self, arguments: Sequence[Any], written: set[int]) -> None:
        self._arguments, self._written = arguments, written
        self.groups = _groups(arguments, written)
        self.members = {position for group in self.groups for position in group}

    def pack(self) -> list[Any]:
        """The operands that follow the arguments: for each group a buffer, then its members' offsets."""
        operands = []
        for group in self.groups:
            tensors = [self._arguments[position].detach() for position in group]
            start, itemsize = min(tensor.data_ptr() for tensor in tensors), tensors[0].element_size()
            if any(t.dtype != tensors[0].dtype or (t.data_ptr() - start) % itemsize for t in tensors):
                raise UnsupportedError(
                    "The model writes to an input whose memory another input reads as a different type. "
                    "Pass a clone of one of them."
                )
            offsets = [(tensor.data_ptr() - start) // itemsize for tensor in tensors]
            pairs = list(zip(tensors, offsets, strict=True))
            buffer = tensors[0].new_zeros(max(offset + _padded_extent(tensor) for tensor, offset in pairs))
            for tensor, offset in pairs:
                index = without_repeats(tensor.stride())
                buffer.as_strided(tensor.shape, tensor.stride(), offset)[index] = tensor[index]
            operands += [buffer, *offsets]
        return operands

    def unpack(self, operands: Sequence[Any]) -> None:
        """Copies the written members back from their buffers."""
        with torch.no_grad():
            for position, view in member_views(self.groups, operands).items():
                if position in self._written:
                    self._arguments[position].copy_(view)


def member_views(groups: Groups, operands: Sequence[Any]) -> dict[int, torch.Tensor]:
    """Each member as a view of its group's buffer."""
    packed = iter(operands[len(operands) - sum(1 + len(group) for group in groups) :])
    views: dict[int, torch.Tensor] = {}
    for group in groups:
        buffer = next(packed)
        views |= {position: _view(buffer, operands[position], next(packed)) for position in group}
    return views


def _view(buffer: torch.Tensor, like: torch.Tensor, offset: Any) -> torch.Tensor:
    """By slices where they serve, since PyTorch cannot trace a write to a part of an `as_strided`."""
    axes = sorted((axis for axis in range(like.ndim) if like.shape[axis] != 1), key=like.stride, reverse=True)
    view = buffer.narrow(0, offset, _padded_extent(like))
    for axis in axes:
        size, stride = like.shape[axis], like.stride(axis)
        needed = extent([size], [stride]) if axis == axes[-1] else size * stride
        if stride == 0 or needed > view.shape[-1]:
            return buffer.as_strided(like.shape, like.stride(), offset)
        view = view.narrow(-1, 0, needed)
        view = view[..., ::stride] if axis == axes[-1] else view.view(*view.shape[:-1], size, stride)
    view = view.permute([axes.index(axis) for axis in sorted(axes)]) if axes else view[0]
    return view[tuple(slice(None) if axis in axes else None for axis in range(like.ndim))]


def _padded_extent(tensor: torch.Tensor) -> Any:
    """With room for the gap after the last row."""
    rows = [size * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size != 1]
    return max([extent(tensor.shape, tensor.stride()), *rows])


def _groups(arguments: Sequence[Any], written: set[int]) -> Groups:
    if not written:
        return ()
    spans = {i: _span(x) for i, x in enumerate(arguments) if isinstance(x, torch.Tensor) and x.numel()}
    groups: list[set[int]] = []
    for position in written & spans.keys():
        start, end = spans[position]
        near = [other for other, span in spans.items() if span[0] < end and start < span[1]]
        group = {i for i in near if i == position or _share_elements(arguments[position], arguments[i])}
        joined = group.union(*(other for other in groups if other & group))
        groups = [*(other for other in groups if not other & group), joined]
    return tuple(sorted(tuple(sorted(group)) for group in groups if len(group) > 1))


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    start = tensor.data_ptr()
    return start, start + extent(tensor.shape, tensor.stride()) * tensor.element_size()


def _share_elements(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Two columns of a matrix span the same memory, and share none of it."""
    if not (a.is_cpu and b.is_cpu):
        return a.device == b.device
    return np.may_share_memory(as_words(a).numpy(), as_words(b).numpy(), _SOLVER_STEPS)  # type: ignore[arg-type]
