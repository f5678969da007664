"""Loads librvk when it is first needed, calls it, and owns its handles."""

from __future__ import annotations

import atexit
import ctypes
import json
import os
import sys
import time
from functools import cache
from itertools import count, takewhile
from pathlib import Path
from threading import get_ident
from typing import Any

import numpy as np

from targets.vulkan.errors import DeviceError
from targets.vulkan.runtime import abi

CORE = "rvk"
TVM_BRIDGE = "rvk_tvm"
ONNXRUNTIME_PROVIDER = "rvk_onnxruntime"


def library_path(name: str) -> Path:
    """The library in an installed tree, which also has librvk's header, its command and its CMake package."""
    suffix = {"darwin": "dylib", "win32": "dll"}.get(sys.platform, "so")
    relative = Path("bin" if sys.platform == "win32" else "lib", f"lib{name}.{suffix}")
    chosen = os.environ.get("RELAX_VULKAN_LIBRARIES")
    # An editable install keeps the sources and the built libraries in different folders.
    folders = (
        [Path(chosen)] if chosen else [Path(folder, "built") for folder in sys.modules[__package__].__path__]
    )
    for folder in folders:
        if (folder / relative).exists():
            return folder / relative
    if chosen:
        raise DeviceError(f"{chosen} holds no {relative}. Unset RELAX_VULKAN_LIBRARIES.")
    raise DeviceError(f"The library {relative.name} has not been built. Run `pip install .` in the checkout.")


@cache
def functions() -> dict[str, Any]:
    """The library's functions, by their names without the prefix. ctypes releases the GIL around each."""
    library = ctypes.CDLL(str(library_path(CORE)))
    found = {}
    for name, (result, *arguments) in abi.FUNCTIONS.items():
        found[name] = getattr(library, f"rvk_{name}")
        found[name].restype, found[name].argtypes = result, arguments
    return found


def call(name: str, *arguments: Any) -> int:
    """Call a function that gives a status, and raise the error that a failure stands for."""
    thread = get_ident()
    _callers.append(thread)
    try:
        if _exiting and thread not in _exiting:
            raise SystemExit
        status = functions()[name](*arguments)
    finally:
        _callers.remove(thread)
    if status > abi.NOT_READY:
        raise abi.ERRORS[status](functions()["error_message"]().decode(errors="surrogateescape"))
    return status


class Handle(ctypes.c_void_p):
    """An object that the function `make` gives through its last argument, and that `free` frees."""

    def __init__(self, free: str, make: str, *arguments: Any) -> None:
        self._free = functions()[free]
        call(make, *arguments, ctypes.byref(self))

    def release(self) -> int:
        """The object's address, for a new owner."""
        address, self.value = self.value, None
        return address or 0

    def __del__(self) -> None:
        if self.value:
            self._free(self)


def query(question: str, subject: Any = None, **arguments: Any) -> Any:
    """The answer to one of the questions in csrc/api/queries.cc."""
    text = json.dumps(arguments).encode()
    answer = Handle("internal_answer_free", "internal_query", question.encode(), subject, text)
    return json.loads(ctypes.string_at(answer))


def span(data: Any) -> abi.Bytes:
    """Where the bytes of a contiguous buffer lie. The caller keeps it alive."""
    view = np.frombuffer(data, np.uint8)
    return abi.Bytes(view.ctypes.data, view.size)


@cache
def dtype_codes() -> dict[str, int]:
    names = takewhile(bool, map(functions()["dtype_name"], count(1)))
    return {name.decode(): code for code, name in enumerate(names, 1)}


# A driver's exit handlers may crash while a daemon thread is inside it. So the exit waits for the threads
# that are in a call, and a thread that starts another ends there.
_callers: list[int] = []
_exiting: list[int] = []


@atexit.register
def _finish_calls() -> None:
    _exiting.append(get_ident())
    while set(_callers) - set(_exiting):
        time.sleep(0.005)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_callers.clear)
