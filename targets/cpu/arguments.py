"""Hands a function on the host its arguments one at a time, so that they need not all be in memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import tvm
from tvm import relax

from relax_passes.ir.search import find_all

_ALIGNMENT = 64


class LazyArray(Protocol):
    """An array, or anything that says its shape and dtype and is read by `np.asarray`."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __array__(self) -> np.ndarray: ...


class Fetcher:
    """The callback of a function after `LazyGetInput`. It lets go of an argument after its last use.

    Uses in a row share one reading. An argument that is used again later is read again, since holding it
    meanwhile could take as much memory as the reading saves.
    """

    def __init__(
        self,
        func: relax.Function,
        args: Sequence[LazyArray],
        consume: bool,
        observe: Callable[[np.ndarray], None] | None,
    ) -> None:
        (callback,) = func.params
        calls = (call for call in find_all(func.body, relax.Call) if call.op.same_as(callback))
        self._uses = Counter(int(call.args[0]) for call in calls)
        self._waiting = {index: args[index] for index in self._uses}
        self._unread = set(self._uses)
        self._latest: dict[int, tvm.runtime.Tensor] = {}
        self._consume = consume
        self._observe = observe

    def fetch(self, index: int, _name: str) -> tvm.runtime.Tensor:
        self._uses[index] -= 1
        if index not in self._latest:
            self._latest.clear()
            self._latest[index] = self._read(index)
        if self._uses[index]:
            return self._latest[index]
        del self._waiting[index]
        return self._latest.pop(index)

    def _read(self, index: int) -> tvm.runtime.Tensor:
        array = np.asarray(self._waiting[index], order="C")
        if self._observe and index in self._unread:
            self._observe(array)
        self._unread.discard(index)
        if self._consume and _is_shareable(array):
            return tvm.runtime.from_dlpack(array)
        return tvm.runtime.tensor(array)


def _is_shareable(array: np.ndarray) -> bool:
    """Whether TVM can take the array where it lies. Another library's memory may still be in use."""
    owner = array if array.base is None else array.base
    is_ours = isinstance(owner, np.ndarray) and owner.flags.owndata
    return (
        is_ours and array.dtype.kind in "fiu" and array.flags.carray and array.ctypes.data % _ALIGNMENT == 0
    )
