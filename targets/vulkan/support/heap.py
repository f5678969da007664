"""Gives freed memory back to the system, and spares the garbage collector needless work."""

import ctypes
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def trim_heap() -> None:
    """glibc keeps large blocks that were freed between small ones, such as a model's prepared weights."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))


@contextmanager
def collecting_once() -> Iterator[None]:
    """Collect garbage only at the end. An import's many objects would otherwise be scanned often."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        gc.collect(1)
