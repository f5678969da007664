"""What an ONNX name can stand for during the import."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeGuard

import numpy as np
import onnx
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.frontends.building import DTYPES
from relax_passes.ir.compute import dtype, sizes
from relax_passes.ir.exprs import Size, same_size
from relax_passes.ir.sizes import is_fixed, simplified


@dataclass(frozen=True)
class StackedSequence:
    """A sequence whose length is known only at run time: some first items, and then the rows of a tensor."""

    first: tuple[Any, ...]
    rows: Expr


@dataclass(frozen=True)
class AppendOnlySequence:
    """A sequence within a rolled loop, of which the body sees only what it has appended itself."""

    appended: tuple[Any, ...] = ()


# An array is known at import; one of dtype `object` holds sizes, some of them symbolic.
# A tuple is a sequence. An optional is its element, or None.
OnnxValue: TypeAlias = np.ndarray | Expr | tuple[Any, ...] | StackedSequence | AppendOnlySequence | None

_MAX_BYTES = 1 << 38


def is_symbolic(value: OnnxValue) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def is_plain_array(value: OnnxValue) -> TypeGuard[np.ndarray]:
    """Whether every element is known at import."""
    return isinstance(value, np.ndarray) and not is_symbolic(value)


def is_same_array(a: OnnxValue, b: OnnxValue) -> bool:
    if not isinstance(a, np.ndarray) or not isinstance(b, np.ndarray):
        return False
    if (a.shape, dtype_of_value(a)) != (b.shape, dtype_of_value(b)):
        return False
    if is_symbolic(a) and is_symbolic(b):
        return all(map(same_size, a.flat, b.flat))
    return a.dtype == b.dtype and a.tobytes() == b.tobytes()


def size_array(items: Sequence[Size], shape: Sequence[int] | None = None, of: str = "int64") -> np.ndarray:
    """An array of sizes: plain if all are fixed, and otherwise of objects, remembering the type `of`."""
    result = np.empty(len(items), np.dtype(object, metadata={"of": of}))
    for index, size in enumerate(items):
        result[index] = simplified(size)
    if is_fixed(*result):
        result = result.astype(of)
    return result if shape is None else result.reshape(shape)


def shape_of_value(value: OnnxValue) -> list[Size]:
    return list(value.shape) if isinstance(value, np.ndarray) else sizes(checked_tensor(value))


def dtype_of_value(value: OnnxValue) -> str:
    if isinstance(value, np.ndarray):
        return value.dtype.metadata["of"] if value.dtype.metadata else value.dtype.name
    return dtype(checked_tensor(value))


def checked_tensor(value: OnnxValue) -> Expr:
    if not isinstance(value, Expr):
        raise Error(f"expected a tensor, but got {'nothing' if value is None else 'a sequence'}")
    return value


def checked_dtype(code: int, subject: str = "the result") -> str:
    if code not in onnx.TensorProto.DataType.values() or code == onnx.TensorProto.UNDEFINED:
        raise Error(f"{subject} has no known type. Export the model again.")
    name = "string" if code == onnx.TensorProto.STRING else onnx.helper.tensor_dtype_to_np_dtype(code).name
    if name not in DTYPES:
        raise Error(f"{subject} has the type {name}, which is not supported; use one of {', '.join(DTYPES)}")
    return name


def check_size(shape: Sequence[Size], of: str, subject: str) -> None:
    fixed = [size for size in shape if isinstance(size, int)]
    if min(fixed, default=0) < 0:
        raise Error(f"{subject} would have the shape {list(shape)}, with a negative size")
    if math.prod(filter(None, fixed)) * np.dtype(of).itemsize > _MAX_BYTES:
        raise Error(
            f"{subject} would have the shape {list(shape)}, which is over {_MAX_BYTES >> 30} GiB. "
            "Check the model and its shapes."
        )


def identifier(name: str) -> str:
    text = "".join(c if c.isascii() and c.isalnum() else "_" for c in name).strip("_")
    return text if text[:1].isalpha() else f"v{text}"
