"""Loads the C++ libraries and finds their functions."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import tvm_ffi

from targets.vulkan.errors import DeviceError, InputError, UnsupportedError

CORE = "relax_vulkan"
TVM_BRIDGE = "relax_vulkan_tvm"

for _error in (DeviceError, InputError, UnsupportedError):
    tvm_ffi.register_error(f"relax_vulkan.{_error.__name__}", _error)


def library_path(name: str) -> Path:
    suffix = {"darwin": "dylib", "win32": "dll"}.get(sys.platform, "so")
    # An editable install keeps the sources and the built libraries in different folders.
    for folder in sys.modules[__package__].__path__:
        path = Path(folder, f"lib{name}.{suffix}")
        if path.exists():
            return path
    raise DeviceError(
        f"The library lib{name}.{suffix} has not been built. Run `pip install .` in the checkout."
    )


@cache
def load(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(library_path(name)))


@cache
def function(name: str) -> Callable[..., Any]:
    load(CORE)
    return tvm_ffi.get_global_func(f"relax_vulkan.{name}")
