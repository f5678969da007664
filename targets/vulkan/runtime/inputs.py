"""Checks what a caller passes against the plan's inputs, and reads the symbolic sizes off it."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from targets.vulkan.errors import InputError
from targets.vulkan.plan.expression import Expr, evaluate, format_expr
from targets.vulkan.plan.steps import Port, numpy_dtype
from targets.vulkan.runtime.tensor import Tensor


def bind_inputs(ports: Sequence[Port], given: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """The arrays and device tensors in the order of `ports`, and the values of the names that they define."""
    _check_names(ports, given)
    arrays = [convert_input(port, given[port.name]) for port in ports]
    values: dict[str, Any] = {}
    claims: list[tuple[Port, np.ndarray, Expr, Any]] = []
    for port, array in zip(ports, arrays, strict=True):
        if len(array.shape) != len(port.shape) or (port.buffer is None and array.shape != port.shape):
            raise _wrong_shape(port, array, "")
        pairs = list(zip(port.shape, array.shape, strict=True))
        if port.buffer is None:
            pairs += zip(port.numbers, array.ravel().tolist(), strict=True)
        for expr, actual in pairs:
            if isinstance(expr, str) and expr not in values:
                values[expr] = actual
            else:
                claims.append((port, array, expr, actual))
    for port, array, expr, actual in claims:
        if (wanted := evaluate(expr, values)) != actual:
            detail = (
                "" if isinstance(expr, int) else f", where {format_expr(expr)} is {wanted} and not {actual}"
            )
            raise _wrong_shape(port, array, detail)
    return arrays, values


def _check_names(ports: Sequence[Port], given: Mapping[str, Any]) -> None:
    names = [port.name for port in ports]
    if unknown := [name for name in given if name not in names]:
        problem = f"The model has no input named {', '.join(map(repr, unknown))}."
    elif missing := [name for name in names if name not in given]:
        problem = f"No value was given for {', '.join(map(repr, missing))}."
    else:
        return
    raise InputError(f"{problem} Pass these inputs: {'; '.join(map(str, ports)) or 'none'}.")


def _wrong_shape(port: Port, array: np.ndarray, detail: str) -> InputError:
    given = array.tolist() if port.buffer is None and array.ndim == 1 else list(array.shape)
    wanted = port.numbers if port.buffer is None and port.shape else port.shape
    return InputError(
        f"The input {port.name!r} has the shape {given}, "
        f"but the model takes [{', '.join(map(format_expr, wanted))}]{detail}. "
        "Reshape it, or compile the model for this shape."
    )


def convert_input(port: Port, value: Any) -> Any:
    """Convert a value to the port's type. Floats may be rounded; no other conversion changes a value."""
    wanted = numpy_dtype(port.dtype)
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
    import tvm_ffi  # noqa: PLC0415

    tensor = tvm_ffi.from_dlpack(value)
    if 0 in tensor.shape:
        return np.empty(tensor.shape, numpy_dtype("bfloat16"))
    first = np.ctypeslib.as_array((ctypes.c_uint16 * 1).from_address(tensor.data_ptr()))
    bits = np.lib.stride_tricks.as_strided(first, tensor.shape, [2 * stride for stride in tensor.strides])
    return bits.copy().view(numpy_dtype("bfloat16"))


def _family(dtype: np.dtype) -> str:
    if dtype.kind in "iu":
        return "integer"
    return "float" if "float" in dtype.name else dtype.name
