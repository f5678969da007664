"""Reductions, scans and sorts."""

import math
from collections.abc import Callable
from typing import Any

from tvm import relax, tirx
from tvm.ir import Expr

from relax_passes.frontends.torch.converters.registry import converts
from relax_passes.frontends.torch.node import Node, Operand
from relax_passes.ir.compute import (
    Indices,
    Scalar,
    compute,
    dtype,
    is_nan,
    reduce_axes,
    sizes,
    wide_type,
)
from relax_passes.ir.exprs import Size
from relax_passes.ir.sizes import is_empty, product
from relax_passes.operators.indexing import gather_elements
from relax_passes.operators.scans import scan
from relax_passes.operators.sorting import arg_extreme, top_k

_Axes = int | list[int] | None


def _axes(x: Expr, axes: _Axes) -> list[int]:
    """No axes mean all."""
    given = [axes] if isinstance(axes, int) else axes or range(x.ty.ndim)
    return sorted(axis % x.ty.ndim for axis in given) if x.ty.ndim else []


def _reduced(node: Node, x: Expr, axes: _Axes, how: str) -> Expr:
    """The axes stay if the node's result has them."""
    reduced, shape = _axes(x, axes), sizes(x)
    keeps_axes = len(node.shape) == len(shape)
    if how == "sum" and reduced and not is_empty(shape):
        return node.emit(relax.op.sum(x, reduced, keeps_axes))
    return reduce_axes(node.builder, x, reduced, keeps_axes, how)


def _reduction(how: str) -> Callable[..., Expr]:
    def convert(node: Node, x: Expr, axes: _Axes = None, *_: Any) -> Expr:
        if node.dtype == "bool":
            flags = node.cast(node.cast(x), "int32")
            found = _reduced(node, flags, axes, {"sum": "max", "prod": "min"}.get(how, how))
            return relax.op.greater(found, node.cast(0, "int32"))
        return node.cast(_reduced(node, node.cast(node.cast(x), wide_type(node.dtype)), axes, how))

    return convert


def _require_elements(node: Node, x: Expr, axes: _Axes) -> None:
    """An empty axis has no extreme, and PyTorch raises an error."""
    for axis in _axes(x, axes):
        message = f"'{node.source.name}' seeks an extreme along an empty axis. Pass longer inputs."
        node.symbols.require(sizes(x)[axis] > 0, message)


def _extreme(how: str) -> Callable[..., Expr]:
    def convert(node: Node, x: Expr, axes: _Axes = None, *_: Any) -> Expr:
        _require_elements(node, x, axes)
        return _reduction(how)(node, x, axes)

    return convert


_sum, _product = _reduction("sum"), _reduction("prod")
_maximum, _minimum = _extreme("max"), _extreme("min")
converts("sum.dim_IntList")(_sum)
converts("prod.dim_int")(_product)
converts("prod")(lambda node, x, _dtype: _product(node, x))
converts("amax", "max")(_maximum)
converts("amin", "min")(_minimum)
for _name, _converter in {"sum": _sum, "prod": _product, "amax": _maximum, "amin": _minimum}.items():
    converts(_name, library="prims")(_converter)


@converts("any", "any.dim", "any.dims")
def _any(node: Node, x: Expr, axes: _Axes = None, *_: Any) -> Expr:
    flags = node.cast(node.cast(x, "bool"), "int32")
    found = flags if axes == [] else _reduced(node, flags, axes, "max")
    return node.cast(relax.op.greater(found, node.cast(0, "int32")))


@converts("mean.dim")
def _mean(node: Node, x: Expr, axes: _Axes = None, keeps_axes: bool = False, *_: Any) -> Expr:
    if is_empty(sizes(x)):
        return node.full(math.nan)
    return relax.op.mean(node.cast(x), _axes(x, axes), keeps_axes) if x.ty.ndim else node.cast(x)


converts("mean")(lambda node, x, _dtype: _mean(node, x))


@converts("var.correction", "var_mean.correction")
def _variance(node: Node, x: Expr, axes: _Axes, correction: Operand, keeps_axes: bool) -> Any:
    has_mean = "mean" in str(node.source.target)
    if is_empty(sizes(x)):
        return [node.full(math.nan)] * 2 if has_mean else node.full(math.nan)
    x = node.reshape(node.cast(x, wide_type(node.dtype)), sizes(x) or [1])
    reduced, correction = _axes(x, axes), 1 if correction is None else correction
    variance = relax.op.variance(x, reduced, keeps_axes)
    if not isinstance(correction, int | float) or correction:
        count = node.cast(product([sizes(x)[axis] for axis in reduced]), dtype(x))
        freedom = relax.op.maximum(count - node.cast(correction, dtype(x)), node.cast(0, dtype(x)))
        variance = variance * count / freedom
    results = [
        node.reshape(node.cast(r), node.shape) for r in (variance, relax.op.mean(x, reduced, keeps_axes))
    ]
    return results if has_mean else results[0]


def _position(largest: bool) -> Callable[..., Expr]:
    def convert(node: Node, x: Expr, axis: int | None, _keeps_axis: bool) -> Expr:
        _require_elements(node, x, axis)
        if axis is None or not x.ty.ndim:
            x, axis = node.reshape(x, [product(sizes(x))]), 0
        return node.reshape(arg_extreme(node.builder, x, axis, largest), node.shape)

    return convert


converts("argmax")(_position(largest=True))
converts("argmin")(_position(largest=False))
converts("max.dim")(lambda node, *given: [_maximum(node, *given), _position(largest=True)(node, *given)])
converts("min.dim")(lambda node, *given: [_minimum(node, *given), _position(largest=False)(node, *given)])


def _scan(how: str) -> Callable[..., Expr]:
    return lambda n, x, axis, *_: scan(n.builder, n.cast(x), axis, how) if x.ty.ndim else n.cast(x)


def _running_extreme(how: str) -> Callable[..., list[Expr]]:
    def convert(node: Node, x: Expr, axis: int) -> list[Expr]:
        def position_if_best(at: Indices, data: Any, best: Any) -> Scalar:
            is_best = tirx.any(data(*at).equal(best(*at)), is_nan(data(*at)))
            return tirx.Select(is_best, at[axis], tirx.const(0, "int64"))

        x = node.reshape(x, sizes(x) or [1])
        marks = compute(node.builder, "best", sizes(x), position_if_best, x, scan(node.builder, x, axis, how))
        positions = scan(node.builder, marks, axis, "max")
        return [
            node.reshape(r, node.shape)
            for r in (gather_elements(node.builder, x, positions, axis), positions)
        ]

    return convert


converts("cumsum")(_scan("sum"))
converts("cumprod")(_scan("prod"))
converts("logcumsumexp")(_scan("logsumexp"))
converts("cummax")(_running_extreme("max"))
converts("cummin")(_running_extreme("min"))


@converts("topk")
def _top_k(node: Node, x: Expr, k: Size | None, axis: int, largest: bool, *_: Any) -> Any:
    if not x.ty.ndim:
        return [x, node.cast(0, "int64")]
    k = sizes(x)[axis] if k is None else k
    node.require(k <= sizes(x)[axis])
    return top_k(node.builder, x, k, axis, largest)


converts("sort")(lambda node, x, axis, descending: _top_k(node, x, None, axis, descending))
converts("sort.stable")(lambda node, x, _stable, axis, descending: _top_k(node, x, None, axis, descending))
