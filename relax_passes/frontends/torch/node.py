"""A node of PyTorch's graph as a converter sees it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
import tvm
from tvm import relax
from tvm.ir import Expr, Var

from relax_passes.frontends.torch.arrays import dtype_name, to_array
from relax_passes.frontends.torch.symbols import Symbols, as_expr, equal
from relax_passes.ir.compute import compute, dtype, emitted, reshaped, sizes
from relax_passes.ir.exprs import Size, op_name, same_shape, same_size
from relax_passes.ir.sizes import aligned
from relax_passes.operators.random_numbers import RandomStream

# A tensor, a Python number, or a symbolic integer.
Operand: TypeAlias = Any
OTHER_SIZES = "The exported graph does not hold for these sizes. Export the model with an example of them."


def is_tensor(value: Operand) -> bool:
    return isinstance(getattr(value, "ty", None), relax.TensorType)


def _stand_in(value: Any) -> Any:
    """A real tensor or number that PyTorch promotes like this traced one."""
    if isinstance(value, torch.Tensor):
        return torch.empty([1] * value.ndim, dtype=value.dtype)
    return {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}.get(type(value), value)


@dataclass(frozen=True)
class Node:
    source: torch.fx.Node
    builder: relax.BlockBuilder
    symbols: Symbols
    # The values of tensors that are the same in every run.
    known: dict[Expr, torch.Tensor]
    # What several nodes would otherwise each compute.
    shared: dict[Any, Any]
    random: RandomStream

    @property
    def dtype(self) -> str:
        """Of the first result, according to PyTorch."""
        return dtype_name(self._example.dtype)

    @property
    def shape(self) -> list[Size]:
        return [self.symbols.size(size) for size in self._example.shape]

    @property
    def _example(self) -> torch.Tensor:
        value = self.source.meta["val"]
        return value[0] if isinstance(value, list | tuple) else value

    def is_read(self, index: int) -> bool:
        """Whether anything needs this one of several results."""
        return any(user.args[1] == index for user in self.source.users)

    def promoted_dtype(self) -> str:
        """The type in which PyTorch compares the first two arguments."""
        values = [a.meta["val"] if isinstance(a, torch.fx.Node) else a for a in self.source.args[:2]]
        return dtype_name(torch.result_type(*map(_stand_in, values)))

    def emit(self, value: Expr) -> Expr:
        return emitted(self.builder, value)

    def cast(self, value: Operand, to: str | None = None) -> Expr:
        """A tensor of the result's type, or of `to`. A number becomes one of rank 0."""
        to = to or self.dtype
        if isinstance(value, tvm.ir.GenericConst) and value in self.known:
            return relax.const(to_array(self.known[value].to(getattr(torch, to))), to)
        if isinstance(value, int | float):
            wide = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else torch.int64)
            return relax.const(to_array(wide.to(getattr(torch, to))), to)
        if tvm.ir.is_prim_expr(value):
            return compute(self.builder, "size", [], lambda _at: as_expr(value).astype(to))
        value = self.emit(value)
        return value if dtype(value) == to else self.emit(relax.op.astype(value, to))

    def operands(self, *values: Operand, to: str | None = None) -> list[Expr]:
        """Cast, and in shapes that Relax can broadcast to the result's."""
        tensors = [self.cast(value, to) for value in values]
        return [self.conform(tensor, aligned(sizes(tensor), self.shape)) for tensor in tensors]

    def without_bfloat16(self, *tensors: Expr) -> list[Expr]:
        """In float32 instead, for the operators that Relax refuses in that type."""
        return [self.cast(tensor, "float32") if dtype(tensor) == "bfloat16" else tensor for tensor in tensors]

    def conform(self, tensor: Expr, shape: Sequence[Size]) -> Expr:
        """PyTorch may know two sizes to be equal where TVM cannot prove it. Those are checked in each run."""
        for own, wanted in zip(sizes(tensor), shape, strict=True):
            self.require_equal(own, wanted)
        return self.reshape(tensor, shape)

    def require_equal(self, a: Size, b: Size) -> None:
        if not same_size(a, b):
            self.require(equal(a, b))

    def require(self, condition: Any) -> None:
        self.symbols.require(condition, OTHER_SIZES)
        self.symbols.emit_requirements()

    def full(self, value: Operand, shape: Sequence[Size] | None = None, to: str | None = None) -> Expr:
        return self.broadcast(self.cast(value, to), self.shape if shape is None else shape)

    def broadcast(self, tensor: Expr, shape: Sequence[Size]) -> Expr:
        tensor = self.emit(tensor)
        if same_shape(sizes(tensor), shape):
            return tensor
        tensor = self.conform(tensor, aligned(sizes(tensor), shape))
        return self.emit(relax.op.broadcast_to(tensor, list(shape)))

    def reshape(self, tensor: Expr, shape: Sequence[Size]) -> Expr:
        tensor = self.emit(tensor)
        if not same_shape(sizes(tensor), shape) and op_name(made := self._maker(tensor)) == "reshape":
            tensor = made.args[0]
        if same_shape(sizes(tensor), shape):
            return tensor
        self.require_equal(math.prod(sizes(tensor)), math.prod(shape))
        return reshaped(self.builder, tensor, shape)

    def permute(self, tensor: Expr, axes: Sequence[int]) -> Expr:
        tensor, axes = self.emit(tensor), [axis % len(axes) for axis in axes]
        if op_name(made := self._maker(tensor)) == "permute_dims":
            tensor, axes = made.args[0], [int(made.attrs.axes[axis]) for axis in axes]
        return tensor if axes == sorted(axes) else self.emit(relax.op.permute_dims(tensor, axes))

    def _maker(self, tensor: Expr) -> Any:
        return self.builder.lookup_binding(tensor) if isinstance(tensor, Var) else None
