"""Tensors made from numbers, numbers taken from tensors, and checks on them."""

from typing import Any

import torch
from tvm import relax
from tvm.ir import Expr

from relax_passes.frontends.torch.converters.registry import converts
from relax_passes.frontends.torch.node import OTHER_SIZES, Node, Operand
from relax_passes.frontends.torch.symbols import expression
from relax_passes.ir.compute import Indices, Scalar, compute, wide_type
from relax_passes.ir.run_time import sizes_from

converts("scalar_tensor")(lambda node, value, *_: node.cast(value))
converts("full", "full_like", "fill.Scalar", "fill.Tensor")(lambda node, _like, value, *_: node.full(value))
converts("empty.memory_format", "empty_strided", "empty_permuted")(lambda node, *_: node.full(0))
converts("iota", library="prims")(lambda node, _length, start, step, *_: _arange(node, start, None, step))
converts("sym_constrain_range", "sym_constrain_range_for_size")(lambda *_: None)


@converts("arange.start_step")
def _arange(node: Node, start: Operand, _end: Operand, step: Operand, *_: Any) -> Expr:
    to = wide_type(node.dtype)

    def element(at: Indices, first: Any, stride: Any) -> Scalar:
        return (first() + at[0].astype(to) * stride()).astype(node.dtype)

    return compute(node.builder, "arange", node.shape, element, node.cast(start, to), node.cast(step, to))


@converts("_local_scalar_dense")
def _item(node: Node, tensor: Expr) -> None:
    """Its users find the value under the symbol that PyTorch gave it."""
    value = node.source.meta["val"]
    if isinstance(value, torch.SymFloat):
        node.symbols.reals[expression(value)] = node.reshape(tensor, [])
        return
    # No symbol may be negative, so the number is the difference of two.
    number = node.reshape(node.cast(tensor, "int64"), [1])
    parts = relax.op.maximum(relax.op.concat([number, -number]), node.cast(0, "int64"))
    positive, negative = sizes_from(node.builder, parts)
    symbol = expression(value).lhs if isinstance(value, torch.SymBool) else expression(value)
    is_size = value.node.shape_env.bound_sympy(symbol).lower >= 0
    if is_size:
        node.symbols.require(
            negative.equal(0), f"The size '{node.source.name}' is negative. Check the inputs."
        )
    node.symbols.match(symbol, positive if is_size else positive - negative, OTHER_SIZES)
    node.symbols.emit_requirements()


@converts("_assert_scalar")
def _assert(node: Node, condition: Any, message: str) -> None:
    node.symbols.require(condition, f"The model's check failed: {message}. Pass inputs for which it holds.")
    node.symbols.emit_requirements()
