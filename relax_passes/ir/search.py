"""Finds nodes in TVM's IR."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tvm_ffi

_Kinds = type | tuple[type, ...]


def find_all(root: Any, kinds: _Kinds) -> list[Any]:
    """Every node of these kinds under `root`, in post-order."""
    found: list[Any] = []
    tvm_ffi.structural_walk(root, (kinds, found.append))
    return found


def contains(root: Any, kinds: _Kinds, is_wanted: Callable[[Any], object] = lambda node: True) -> bool:
    def stop_if_wanted(node: Any) -> tvm_ffi.VisitInterrupt | None:
        return tvm_ffi.VisitInterrupt() if is_wanted(node) else None

    return tvm_ffi.structural_walk(root, (kinds, stop_if_wanted), order="pre") is not None
