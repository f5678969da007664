"""An ONNX node as a converter sees it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import tvm
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.exprs import Size, shape_of

# An array is known at import. One of dtype `object` holds int64 sizes, some of them symbolic.
Value: TypeAlias = np.ndarray | Expr


@dataclass(frozen=True)
class Node:
    inputs: list[Value | None]
    attrs: dict[str, Any]
    output_count: int
    opset: int
    to_tensor: Callable[[Value], Expr]

    def input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def tensor(self, index: int) -> Expr:
        return self.to_tensor(self.inputs[index])

    def shape(self, index: int) -> list[Size]:
        value = self.inputs[index]
        shape = list(value.shape) if isinstance(value, np.ndarray) else shape_of(value.ty)  # type: ignore[union-attr]
        if shape is None:
            raise Error(f"the shape of input {index} is not known when compiling")
        return shape

    def dtype(self, index: int) -> str:
        value = self.inputs[index]
        if isinstance(value, np.ndarray):
            return "int64" if value.dtype == object else value.dtype.name
        return str(value.ty.dtype)  # type: ignore[union-attr]

    def is_known(self, *indices: int) -> bool:
        """Whether each of these inputs is absent, or known at import."""
        return all(self.input(i) is None or isinstance(self.input(i), np.ndarray) for i in indices)

    def values(self, index: int, attribute: str = "") -> list[Any] | None:
        """A known input as a flat list; older opsets give the same thing as an `attribute`."""
        if attribute in self.attrs:
            return np.ravel(self.attrs[attribute]).tolist()
        value = self.input(index)
        if value is None:
            return None
        if not isinstance(value, np.ndarray):
            raise Error(f"input {index} is computed at run time; only a constant is supported there")
        return value.ravel().tolist()


def size_array(sizes: list[Size], shape: tuple[int, ...] | None = None) -> np.ndarray:
    """An int64 array if every size is fixed, else an array of objects."""
    result = np.empty(len(sizes), object)
    for index, size in enumerate(sizes):
        result[index] = simplified(size)
    if all(isinstance(size, int) for size in result):
        result = result.astype(np.int64)
    return result if shape is None else result.reshape(shape)


def simplified(size: Size) -> Size:
    if isinstance(size, int | np.integer):
        return int(size)
    size = tvm.sym.Analyzer().simplify(size)
    return size.value if isinstance(size, tvm.tirx.IntImm) else size
