"""Which operators PyTorch rewrites in simpler ones: all that it can, but for those with a converter."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from relax_passes.errors import Error
from relax_passes.frontends.torch.converters import CONVERTERS
from relax_passes.frontends.torch.private import assert_async, registered_decompositions, schema_of

aten = torch.ops.aten
# These have converters for complex numbers, and no real form.
_COMPLEX = (aten.complex.default, aten.polar.default, aten.view_as_complex.default)


def decomposition_table() -> dict[Any, Callable[..., Any]]:
    beyond_core = {op: rewrite for op, rewrite in registered_decompositions.items() if _is_plain(op)}
    table = beyond_core | torch.export.default_decompositions().materialize() | _OWN
    return {op: rewrite for op, rewrite in table.items() if str(op) not in CONVERTERS and op not in _COMPLEX}


def _is_plain(op: Any) -> bool:
    """Random operators stay whole, so that PyTorch can run them, or a refusal can name them."""
    return (
        getattr(op, "namespace", "") == "aten"
        and not schema_of(op).is_mutable
        and torch.Tag.nondeterministic_seeded not in op.tags
    )


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    if source.numel() == 0:
        return x.clone()
    x, mask = torch.broadcast_tensors(x, mask)
    places = mask.reshape(-1).cumsum(0) - 1
    return torch.where(mask, source.reshape(-1)[places.clamp(min=0)].reshape(x.shape), x)


def _distances(a: Tensor, b: Tensor, p: float, _mode: int | None = None) -> Tensor:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, dim=-1)


def _bucketize(x: Tensor, edges: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    edges = edges.unsqueeze(-2) if edges.dim() > 1 else edges
    is_past = ~(x.unsqueeze(-1) < edges if right else x.unsqueeze(-1) <= edges)
    return is_past.sum(-1, dtype=torch.int32).to(torch.int32 if out_int32 else torch.int64)


def _search_sorted(
    edges: Tensor, x: Tensor, *, side: str | None = None, sorter: Tensor | None = None, **options: bool
) -> Tensor:
    """Counts the edges that each value has passed. Their order does not matter, so `sorter` is unused."""
    return _bucketize(x, edges, **options | ({"right": True} if side == "right" else {}))


def _kth_value(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    if not x.dim():
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    picked = [part.narrow(dim, k - 1, 1) for part in x.sort(dim=dim, stable=True)]
    return tuple((part if keepdim else part.squeeze(dim)).contiguous() for part in picked)


def _median(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, ...]:
    values, indices = _kth_value(x, ((x.shape or [1])[dim] + 1) // 2, dim, keepdim)
    if not x.is_floating_point():
        return values, indices
    has_nan = x.isnan().any(dim, keepdim)
    return values.masked_fill(has_nan, math.nan), torch.where(has_nan, x.argmax(dim, keepdim), indices)


def _take(x: Tensor, indices: Tensor) -> Tensor:
    """PyTorch's own reads an index of rank 0 on the host."""
    return x.reshape(-1)[indices.reshape(-1)].reshape(indices.shape)


def _diagonal_scatter(x: Tensor, diagonal: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """PyTorch's own writes in place. It is how every write through `diagonal` arrives."""
    if diagonal.numel() == 0:
        return x.clone()
    rows = torch.arange(x.shape[dim1], device=x.device)[:, None]
    columns = torch.arange(x.shape[dim2], device=x.device)
    places = (rows - max(-offset, 0)).clamp(0, diagonal.shape[-1] - 1)
    spread = aten._unsafe_index(diagonal, [*[None] * (diagonal.dim() - 1), places]).to(x.dtype)
    result = torch.where(columns - rows == offset, spread, x.movedim((dim1, dim2), (-2, -1)))
    return result.movedim((-2, -1), (dim1, dim2))


def _as_strided_scatter(
    x: Tensor, source: Tensor, size: list[int], stride: list[int], storage_offset: int | None = None
) -> Tensor:
    """The strides refer to PyTorch's storage, which we can follow where `x` fills it in some order."""
    order = list(x.dim_order())
    stored = x.permute(order)
    if not stored.is_contiguous():
        raise Error("as_strided writes to a view with gaps; call .contiguous() on it first")
    first = 0 if storage_offset is None else storage_offset - x.storage_offset()
    places = torch.arange(x.numel(), device=x.device).as_strided(size, stride, first)
    written = stored.reshape(-1).index_put([places.reshape(-1)], source.reshape(-1).to(x.dtype))
    return written.view(stored.shape).permute([order.index(axis) for axis in range(x.dim())])


def _assert_within(operator: Any, indices: Tensor, limit: int) -> None:
    assert_async(((indices >= 0) & (indices < limit)).all(), f"an index of {operator} is out of range")


def _max_unpool(operator: Any, x: Tensor, indices: Tensor, size: list[int], *rest: Any) -> Tensor:
    """PyTorch's own lets an index reach into the next channel."""
    _assert_within(operator, indices, math.prod(size))
    return registered_decompositions[operator](x, indices, size, *rest)


def _index_write(operator: Any, x: Tensor, dim: int, indices: Tensor, *rest: Any, **options: Any) -> Tensor:
    """PyTorch's own accepts the negative indices that the operator refuses."""
    _assert_within(operator, indices, (x.shape or [1])[dim])
    return registered_decompositions[operator](x, dim, indices, *rest, **options)


def _index_reduce(
    x: Tensor, dim: int, indices: Tensor, source: Tensor, how: str, *, include_self: bool = True
) -> Tensor:
    shape = [-1 if axis == dim % x.dim() else 1 for axis in range(x.dim())]
    places = indices.long().reshape(shape).expand(source.shape)
    return x.scatter_reduce(dim, places, source, how, include_self=include_self)


def _histogram(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Equal bounds stand for the data's own. Values outside the bounds go to a bin that is cut off."""
    values = x.reshape(-1).to(torch.promote_types(x.dtype, torch.float32))
    low, high = values.new_full((), min), values.new_full((), max)
    if min == max and values.numel():
        low, high = values.min(), values.max()
    margin = (low == high).to(values.dtype)
    low, high = low - margin, high + margin
    places = ((values - low) * bins / (high - low)).long().clamp(0, bins - 1)
    places = torch.where((values >= low) & (values <= high), places, bins)
    ones = torch.ones_like(places, dtype=torch.int32)
    return ones.new_zeros(bins + 1).scatter_add(0, places, ones)[:bins].to(x.dtype)


_OWN: dict[Any, Callable[..., Any]] = {
    **{op: partial(_max_unpool, op) for op in (aten.max_unpool2d.default, aten.max_unpool3d.default)},
    **{op: partial(_index_write, op) for op in (aten.index_add.default, aten.index_copy.default)},
    aten.masked_scatter.default: _masked_scatter,
    aten.index_reduce.default: _index_reduce,
    aten.histc.default: _histogram,
    aten.take.default: _take,
    aten.diagonal_scatter.default: _diagonal_scatter,
    aten.as_strided_scatter.default: _as_strided_scatter,
    aten._cdist_forward.default: _distances,
    aten.bucketize.Tensor: _bucketize,
    aten.searchsorted.Tensor: _search_sorted,
    aten.fmax.default: lambda a, b: torch.where(b.isnan() | (a >= b), a, b),
    aten.fmin.default: lambda a, b: torch.where(b.isnan() | (a <= b), a, b),
    aten.kthvalue.default: _kth_value,
    aten.median.dim: _median,
    aten.median.default: lambda x: _median(x.reshape(-1), 0)[0],
}
