"""Gives results the strides and the shared memory that they have in eager PyTorch.

The device returns separate contiguous arrays. Code after a graph break may rely on more than their values.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from relax_passes.frontends.torch.arrays import from_array
from relax_passes.frontends.torch.symbols import SYMBOLIC
from targets.vulkan.torch_backend.strides import extent, without_repeats

_Values = Mapping[sympy.Basic, int]
_NUMBER_TYPES = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


@dataclass(frozen=True)
class _Number:
    # A constant, an expression of the sizes, or None for a number that depends on data.
    value: Any
    kind: type

    def read(self, outputs: Iterator[np.ndarray], values: _Values) -> Any:
        if self.value is None:
            return self.kind(next(outputs))
        return self.kind(self.value.xreplace(values) if isinstance(self.value, sympy.Basic) else self.value)


@dataclass(frozen=True)
class _Tensor:
    dtype: torch.dtype
    device: torch.device
    # The shape, the strides, and the offset from the start of `base` or of the storage.
    layout: list[_Number]
    # The first result that has the same storage.
    storage: int
    # The position of the argument that it is a view of.
    base: int | None
    is_base: bool

    @property
    def distinct(self) -> tuple[slice, ...]:
        return without_repeats([number.value for number in self.layout[len(self.layout) // 2 : -1]])


class Results:
    def __init__(self, examples: Sequence[Any], arguments: Sequence[Any], symbols: Collection[Any]) -> None:
        """The examples come from running the graph on these fake arguments, with its views and writes."""

        def number(value: Any) -> _Number:
            if not isinstance(value, SYMBOLIC):
                return _Number(value, type(value))
            expr = value.node.expr
            return _Number(expr if expr.free_symbols <= set(symbols) else None, _NUMBER_TYPES[type(value)])

        bases = {_storage(x): i for i, x in enumerate(arguments) if isinstance(x, torch.Tensor)}
        storages: dict[StorageWeakRef, int] = {}
        self._results: list[_Tensor | _Number | None] = []
        for index, example in enumerate(examples):
            if not isinstance(example, torch.Tensor):
                self._results.append(None if example is None else number(example))
                continue
            # Strides do not describe a lazy conjugate or negation.
            base = None if example.is_conj() or example.is_neg() else bases.get(_storage(example))
            layout = [number(entry) for entry in _layout(example, None if base is None else arguments[base])]
            storage = storages.setdefault(_storage(example), index)
            is_base = base is not None and example is arguments[base]
            self._results.append(_Tensor(example.dtype, example.device, layout, storage, base, is_base))

    def select(self, traced: Sequence[Any], arguments: Sequence[Any]) -> Iterator[Any]:
        """What the device must compute, out of the graph's results, in the order that `rebuild` reads."""
        for result, value in zip(self._results, traced, strict=True):
            if isinstance(result, _Number) and result.value is None:
                yield value
            elif isinstance(result, _Tensor):
                layout = _layout(value, None if result.base is None else arguments[result.base])
                yield from (n for n, entry in zip(layout, result.layout, strict=True) if entry.value is None)
                if result.base is None:
                    yield value[result.distinct] if slice(1) in result.distinct else value

    def rebuild(self, arrays: Sequence[np.ndarray], arguments: Sequence[Any], values: _Values) -> list[Any]:
        outputs, rebuilt = iter(arrays), list[Any]()
        views: dict[int, list[_View]] = {}
        for result in self._results:
            if not isinstance(result, _Tensor):
                rebuilt.append(result and result.read(outputs, values))
                continue
            *numbers, offset = (number.read(outputs, values) for number in result.layout)
            shape, strides = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
            if result.base is not None:
                base = arguments[result.base]
                rebuilt.append(
                    base if result.is_base else _view_of(base, result.dtype, shape, strides, offset)
                )
                continue
            data = from_array(np.asarray(next(outputs)), result.dtype.is_complex).to(result.device)
            view = _View(len(rebuilt), data, result.distinct, shape, strides, offset)
            views.setdefault(result.storage, []).append(view)
            rebuilt.append(None)
        for group in views.values():
            for view, tensor in zip(group, _in_one_storage(group), strict=True):
                rebuilt[view.index] = tensor
        return rebuilt


@dataclass(frozen=True)
class _View:
    """A result that the device has computed, and where it belongs."""

    index: int
    data: torch.Tensor
    distinct: tuple[slice, ...]
    shape: list[int]
    strides: list[int]
    offset: int

    @property
    def end_in_bytes(self) -> int:
        return (self.offset + max(extent(self.shape, self.strides), 0)) * self.data.element_size()


def _in_one_storage(views: Sequence[_View]) -> list[torch.Tensor]:
    first = views[0]
    if len(views) == 1 and not first.offset and first.data.stride() == tuple(first.strides):
        return [first.data]
    size = max(view.end_in_bytes for view in views)
    storage = torch.zeros(size, dtype=torch.uint8, device=first.data.device).untyped_storage()
    tensors = [view.data.new_empty(0).set_(storage, view.offset, view.shape, view.strides) for view in views]
    for view, tensor in zip(views, tensors, strict=True):
        tensor[view.distinct] = view.data
    return tensors


def _view_of(
    base: torch.Tensor, dtype: torch.dtype, shape: list[int], strides: list[int], offset: int
) -> torch.Tensor:
    offset += _start(base, dtype)
    if dtype == base.dtype:
        return base.as_strided(shape, strides, offset)
    return base.new_empty(0, dtype=dtype).set_(base.untyped_storage(), offset, shape, strides)


def _layout(tensor: torch.Tensor, base: torch.Tensor | None) -> list[Any]:
    start = 0 if base is None else _start(base, tensor.dtype)
    return [*tensor.shape, *tensor.stride(), tensor.storage_offset() - start]


def _start(tensor: torch.Tensor, dtype: torch.dtype) -> Any:
    """The tensor's offset in its storage, in elements of `dtype`."""
    return tensor.storage_offset() * tensor.element_size() // dtype.itemsize


def _storage(tensor: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())
