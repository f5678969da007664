"""Operators that draw random numbers. Three have converters, and the others are written in their terms."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from tvm.ir import Expr
from tvm.relax import op

from relax_passes.frontends.torch.converters.registry import RANDOM_CONVERTERS, converts
from relax_passes.frontends.torch.node import Node, Operand

aten = torch.ops.aten


@converts("rand", "rand_like", table=RANDOM_CONVERTERS)
def _uniform(node: Node, *_: Any) -> Expr:
    return node.random.uniform(node.shape, node.dtype)


@converts("randn", "randn_like", table=RANDOM_CONVERTERS)
def _normal(node: Node, *_: Any) -> Expr:
    return node.random.normal(node.shape, node.dtype)


@converts("randint.low", table=RANDOM_CONVERTERS)
def _integers(node: Node, low: Operand, high: Operand, *_: Any) -> Expr:
    node.require(low < high)
    offsets = op.floor_mod(node.random.integers(node.shape), node.cast(high - low, "int64"))
    return node.cast(op.add(offsets, node.cast(low, "int64")))


def _fractions_like(x: Tensor) -> Tensor:
    return torch.rand(x.shape, dtype=torch.promote_types(x.dtype, torch.float32))


def _integers_like(x: Tensor, *bounds: int, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    return aten.randint.low(*(0, *bounds)[-2:], x.shape, dtype=dtype or x.dtype)


def _shifted_normal(mean: Any = 0.0, deviation: Any = 1.0, **_: Any) -> Tensor:
    shape = torch.broadcast_shapes(*(x.shape for x in (mean, deviation) if isinstance(x, Tensor)))
    return torch.randn(shape, dtype=torch.result_type(mean, deviation)) * deviation + mean


def _bernoulli(x: Tensor, p: Any = None, **_: Any) -> Tensor:
    return (_fractions_like(x) < (x if p is None else p)).to(x.dtype)


def _exponential(x: Tensor, lambd: float = 1.0, **_: Any) -> Tensor:
    # Callers divide by it, so it is never 0.
    return (-torch.log1p(-_fractions_like(x)) / lambd).to(x.dtype).clamp(min=torch.finfo(x.dtype).tiny)


def _dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False or p == 0:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    is_kept = _fractions_like(x) >= p
    return x * is_kept * (0 if p == 1 else 1 / (1 - p)), is_kept


def _multinomial(weights: Tensor, count: int, replacement: bool = False, **_: Any) -> Tensor:
    weights = weights.float()
    if not replacement:
        return (weights / _exponential(weights)).topk(count).indices
    sums = weights.cumsum(-1)
    drawn = torch.rand(*weights.shape[:-1], count) * sums[..., -1:]
    return (sums.unsqueeze(-2) <= drawn.unsqueeze(-1)).sum(-1)


RANDOM_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.randint.default: lambda high, size, **options: aten.randint.low(0, high, size, **options),
    **dict.fromkeys((aten.randint_like.default, aten.randint_like.low_dtype), _integers_like),
    aten.randperm.default: lambda n, dtype=None, **_: (
        torch.randint(2**62, [n]).argsort().to(dtype or torch.int64)
    ),
    aten.uniform.default: lambda x, low=0.0, high=1.0, **_: torch.rand_like(x) * (high - low) + low,
    **dict.fromkeys(
        (aten.normal.Tensor_float, aten.normal.float_Tensor, aten.normal.Tensor_Tensor), _shifted_normal
    ),
    aten.normal.float_float: lambda mean, std, size, dtype=None, **_: (
        torch.randn(size, dtype=dtype) * std + mean
    ),
    aten.normal_functional.default: lambda x, mean=0.0, std=1.0, **_: torch.randn_like(x) * std + mean,
    **dict.fromkeys((aten.bernoulli.default, aten.bernoulli.p, aten.bernoulli.Tensor), _bernoulli),
    aten.exponential.default: _exponential,
    aten.native_dropout.default: _dropout,
    aten.multinomial.default: _multinomial,
}
