"""Gives freed memory back to the system."""

import ctypes
import sys


def trim_heap() -> None:
    """glibc keeps large blocks that were freed between small ones, such as a model's prepared weights."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))
