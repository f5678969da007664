"""Loads tvm-ffi and the C++ libraries when they are first needed, and finds their functions."""

from __future__ import annotations

import atexit
import ctypes
import importlib
import os
import sys
import threading
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from targets.vulkan.errors import DeviceError, InputError, UnsupportedError
from targets.vulkan.support import versions

CORE = "relax_vulkan"
TVM_BRIDGE = "relax_vulkan_tvm"


class _NoTorch:
    """An import finder that tells the thread which made it that there is no PyTorch."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def find_spec(self, name: str, *_: Any) -> None:
        if name == "torch" and threading.get_ident() == self._thread:
            raise ModuleNotFoundError("torch is not wanted here", name=name)


@cache
def _ffi() -> Any:
    """Import tvm-ffi without letting it import PyTorch.

    It would do so wherever it can, which takes seconds, for shortcuts that we do not use. It still sees a
    PyTorch that is already imported, and any on Windows, where the two must load in that order.
    """
    finders: list[Any] = [] if sys.platform == "win32" else [_NoTorch()]
    # New lists, since another thread may be walking the present one.
    sys.meta_path = [*finders, *sys.meta_path]
    try:
        ffi = importlib.import_module("tvm_ffi")
    finally:
        sys.meta_path = [finder for finder in sys.meta_path if finder not in finders]
    versions.require(ffi)
    for error in (DeviceError, InputError, UnsupportedError):
        ffi.register_error(f"relax_vulkan.{error.__name__}", error)
    return ffi


def library_path(name: str) -> Path:
    suffix = {"darwin": "dylib", "win32": "dll"}.get(sys.platform, "so")
    chosen = os.environ.get("RELAX_VULKAN_LIBRARIES")
    # An editable install keeps the sources and the built libraries in different folders.
    for folder in [chosen] if chosen else sys.modules[__package__].__path__:
        path = Path(folder, f"lib{name}.{suffix}")
        if path.exists():
            return path
    if chosen:
        raise DeviceError(f"{chosen} holds no lib{name}.{suffix}. Unset RELAX_VULKAN_LIBRARIES.")
    raise DeviceError(
        f"The library lib{name}.{suffix} has not been built. Run `pip install .` in the checkout."
    )


@cache
def load(name: str) -> ctypes.CDLL:
    _ffi()
    return ctypes.CDLL(str(library_path(name)))


def packed_function(name: str) -> Callable[..., Any]:
    """The C++ function of this name as a bare packed function, for other C++ code to call."""
    load(CORE)
    return _ffi().get_global_func(f"relax_vulkan.{name}")


@cache
def function(name: str) -> Callable[..., Any]:
    """The C++ function of this name for Python to call, guarded against the interpreter's exit."""
    return partial(_calls.make, packed_function(name))


class _Calls:
    """Tracks the calls into C++ that are under way, so that the process exits cleanly.

    Python ends a daemon thread that returns from C++ during its exit in a way that aborts the process. So the
    exit waits for the calls under way, and a thread that starts another ends there.
    """

    def __init__(self) -> None:
        self._callers: list[int] = []
        self._exiting: int | None = None
        atexit.register(self._finish)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._callers.clear)

    def make(self, packed: Callable[..., Any], *arguments: Any) -> Any:
        thread = threading.get_ident()
        self._callers.append(thread)
        try:
            if self._exiting not in (None, thread):
                raise SystemExit
            return packed(*arguments)
        finally:
            self._callers.remove(thread)

    def _finish(self) -> None:
        self._exiting = threading.get_ident()
        while set(self._callers) - {self._exiting}:
            time.sleep(0.005)


_calls = _Calls()
