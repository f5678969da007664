"""Converts what a caller passes to arrays of the types that a model takes. librvk checks their shapes."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from targets.vulkan.errors import InputError
from targets.vulkan.plan.steps import Port, numpy_dtype
from targets.vulkan.runtime.tensor import Tensor

# Where a DLTensor keeps the code of its type, and the code of unsigned integers.
_DLPACK_TYPE_CODE_AT, _DLPACK_UINT = 20, 1


def convert_inputs(ports: Sequence[Port], given: Mapping[str, Any]) -> list[Any]:
    """The arrays and device tensors, in the order of `ports`."""
    names = [port.name for port in ports]
    if unknown := [name for name in given if name not in names]:
        problem = f"The model has no input named {', '.join(map(repr, unknown))}."
    elif len(given) < len(names):
        problem = f"No value was given for {', '.join(repr(name) for name in names if name not in given)}."
    else:
        return [convert_input(port, given[port.name]) for port in ports]
    raise InputError(f"{problem} Pass these inputs: {'; '.join(map(str, ports)) or 'none'}.")


def convert_input(port: Port, value: Any) -> Any:
    """Convert a value to the port's type. Floats may be rounded; no other conversion changes a value."""
    wanted = numpy_dtype(port.dtype)
    if type(value) is np.ndarray and value.dtype == wanted:
        return value
    if isinstance(value, Tensor):
        if port.buffer is None or value.dtype != wanted:
            raise InputError(
                f"The input {port} cannot take {value}. Pass its .numpy(), or a tensor of that dtype."
            )
        return value
    try:
        foreign = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
        array = _from_dlpack(value) if foreign else np.asarray(value)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise InputError(
            f"The input {port.name!r} is no host array ({error}). Pass a NumPy array."
        ) from error
    if array.dtype == wanted:
        return array

    if array.dtype == object and all(isinstance(number, int) for number in array.flat):
        return (
            _fitted(port, array) if _family(wanted) == "integer" else convert_input(port, array.astype(float))
        )

    have, want = _family(array.dtype), _family(wanted)
    # A Python number or list has no dtype of its own, so integers there may stand for floats.
    untyped = not hasattr(value, "dtype")
    if have != want and not (untyped and (array.size == 0 or (have, want) == ("integer", "float"))):
        raise InputError(
            f"The input {port.name!r} has the dtype {array.dtype}, but the model takes {port.dtype}. "
            f"Convert it with .astype({port.dtype!r}) if that is what you mean."
        )
    return _fitted(port, array) if want == "integer" else array.astype(wanted)


def _fitted(port: Port, integers: np.ndarray) -> np.ndarray:
    limits = np.iinfo(port.dtype)
    for extreme in (int(integers.min()), int(integers.max())) if integers.size else ():
        if not limits.min <= extreme <= limits.max:
            raise InputError(
                f"The input {port.name!r} holds {extreme}, which does not fit the model's {port.dtype}. "
                "Pass smaller values, or give the model a wider input."
            )
    return integers.astype(port.dtype)


def _from_dlpack(value: Any) -> np.ndarray:
    """A DLPack tensor as an array.

    NumPy itself reads neither a tensor that tracks gradients, nor one on a GPU, nor bfloat16.
    """
    value = value.detach() if getattr(value, "requires_grad", False) else value
    value = value.cpu() if hasattr(value, "cpu") else value
    # PyTorch may hold a negation as a flag, which DLPack drops.
    value = value.resolve_neg() if hasattr(value, "resolve_neg") else value
    if "bfloat16" not in str(getattr(value, "dtype", "")):
        return np.from_dlpack(value)
    # The capsule's description is the reader's own, so it may call the same bits unsigned integers.
    capsule = value.__dlpack__()
    address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = address_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    ctypes.c_uint8.from_address(address + _DLPACK_TYPE_CODE_AT).value = _DLPACK_UINT
    bits: Any = SimpleNamespace(__dlpack__=lambda **_: capsule)
    return np.from_dlpack(bits).view(numpy_dtype("bfloat16"))


def _family(dtype: np.dtype) -> str:
    if dtype.kind in "iu":
        return "integer"
    return "float" if "float" in dtype.name else dtype.name
