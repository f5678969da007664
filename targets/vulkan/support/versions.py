"""The releases of TVM and tvm-ffi that the TVM bridge is built against. With others it may crash."""

from __future__ import annotations

import importlib
import sys
import threading
from types import ModuleType
from typing import Any

from targets.vulkan.errors import UnsupportedError

# By module: its distribution, and the version that pyproject.toml asks for.
REQUIRED = {"tvm": ("apache-tvm", "0.27.0.post1"), "tvm_ffi": ("apache-tvm-ffi", "0.1.16")}


def require(module: ModuleType) -> None:
    distribution, wanted = REQUIRED[module.__name__]
    found = str(getattr(module, "__version__", "of no known version"))
    # What follows the third number marks another packaging of the same release.
    if found.partition("+")[0].split(".")[:3] != wanted.split(".")[:3]:
        raise UnsupportedError(
            f"relax-vulkan needs {distribution} {wanted}, but {module.__file__} is {found}. "
            f"Run `pip install {distribution}=={wanted}`."
        )


def require_tvm() -> None:
    """Check TVM's version. Call it before importing the compiler, which fails obscurely with another TVM."""
    try:
        ffi, tvm = map(_import_without_torch, ("tvm_ffi", "tvm"))
    except ImportError as error:
        raise UnsupportedError(
            f"Compiling needs TVM, which cannot be imported ({error}). "
            f"Run `pip install {'=='.join(REQUIRED['tvm'])}`."
        ) from error
    require(tvm)
    require(ffi)


class _NoTorch:
    """An import finder that tells the thread which made it that there is no PyTorch."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def find_spec(self, name: str, *_: Any) -> None:
        if name == "torch" and threading.get_ident() == self._thread:
            raise ModuleNotFoundError("torch is not wanted here", name=name)


def _import_without_torch(name: str) -> ModuleType:
    """Import TVM or tvm-ffi without letting it import PyTorch.

    Each would do so wherever it can, which takes seconds, for shortcuts that we do not use. It still sees a
    PyTorch that is already imported, and any on Windows, where the two must load in that order.
    """
    if name in sys.modules or sys.platform == "win32":
        return importlib.import_module(name)
    finder: Any = _NoTorch()
    # New lists, since another thread may be walking the present one.
    sys.meta_path = [finder, *sys.meta_path]
    try:
        return importlib.import_module(name)
    finally:
        sys.meta_path = [other for other in sys.meta_path if other is not finder]
