"""Pooling, resizing and sampling."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tvm import relax, tirx
from tvm.ir import Expr

from relax_passes.frontends.torch.converters.registry import converts
from relax_passes.frontends.torch.node import Node
from relax_passes.ir.compute import Indices, Scalar, identity, int64, is_nan, reduce, sizes
from relax_passes.ir.exprs import Size, is_one
from relax_passes.ir.sizes import ceil_div, is_fixed, ravel
from relax_passes.operators import pooling
from relax_passes.operators.resize import resize
from relax_passes.operators.sampling import grid_sample


def _batched(node: Node, x: Expr, rank: int) -> Expr:
    return x if x.ty.ndim == rank + 2 else node.reshape(x, [1, *sizes(x)])


def _window(
    rank: int, size: Any, strides: Any, padding: Any, dilations: Any, ceil_mode: bool
) -> pooling.Window:
    def each(value: int | Sequence[int]) -> list[int]:
        values = [value] if isinstance(value, int) else list(value)
        return values * rank if len(values) == 1 else values

    return pooling.Window(
        each(size), each(strides or size), each(dilations), each(padding), each(padding), ceil_mode
    )


def _unbatched(node: Node, result: Expr) -> Expr:
    return node.reshape(result, sizes(result)[-len(node.shape) :])


def _max_pool(rank: int, node: Node, x: Expr, *settings: Any) -> list[Expr]:
    x, window = _batched(node, x, rank), _window(rank, *settings)
    pools = [pooling.max_pool, pooling.max_pool_indices][: 1 + node.is_read(1)]
    return [_unbatched(node, pool(node.builder, x, window)) for pool in pools]


def _average_pool(rank: int, node: Node, x: Expr, *settings: Any) -> Expr:
    size, strides, padding, ceil_mode, counts_padding, divisor = settings
    x = _batched(node, x, rank)
    window = _window(rank, size, strides, padding, 1, ceil_mode)
    if divisor is None:
        return _unbatched(node, pooling.average_pool(node.builder, x, window, counts_padding))
    return _unbatched(node, pooling.sum_pool(node.builder, x, window)) / node.cast(divisor)


def _adaptive_average_pool(rank: int, node: Node, x: Expr, counts: list[Size]) -> Expr:
    if all(map(is_one, counts)):
        return relax.op.mean(x, list(range(x.ty.ndim - rank, x.ty.ndim)), keepdims=True)
    if not is_fixed(*node.shape[-rank:]):  # Relax's operator takes only fixed counts
        wanted = dict(enumerate(node.shape[-rank:], x.ty.ndim - rank))
        return pooling.adaptive_average_pool(node.builder, x, wanted)
    pool = getattr(relax.op.nn, f"adaptive_avg_pool{rank}d")
    return _unbatched(node, node.emit(pool(_batched(node, x, rank), tuple(node.shape[-rank:]))))


def _adaptive_max_pool(rank: int, node: Node, x: Expr, _counts: list[Size]) -> list[Expr]:
    lengths, counts = sizes(x)[-rank:], node.shape[-rank:]
    extents = [ceil_div(length, count) + 1 for length, count in zip(lengths, counts, strict=True)]

    def place(at: Indices, taps: Indices) -> list[Scalar]:
        """Taps past a window's end repeat its last element."""
        axes = zip(at[-rank:], taps, lengths, counts, strict=True)
        return [tirx.min(i * n // count + tap, ceil_div((i + 1) * n, count) - 1) for i, tap, n, count in axes]

    def value(at: Indices, taps: Indices, data: Any) -> Scalar:
        return data(*at[:-rank], *place(at, taps))

    def position(at: Indices, taps: Indices, data: Any, best: Any) -> Scalar:
        is_best = tirx.any(value(at, taps, data).equal(best(*at)), is_nan(value(at, taps, data)))
        return tirx.Select(
            is_best, int64(ravel(place(at, taps), lengths)).astype("int32"), identity("min", "int32")
        )

    highest = reduce(node.builder, "adaptive_max_pool", node.shape, extents, value, x, how="max")
    where = reduce(
        node.builder, "adaptive_max_pool_indices", node.shape, extents, position, x, highest, how="min"
    )
    return [highest, node.cast(where, "int64")]


for _rank in (2, 3):
    converts(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    converts(f"avg_pool{_rank}d")(partial(_average_pool, _rank))
    converts(f"adaptive_avg_pool{_rank}d", f"_adaptive_avg_pool{_rank}d")(
        partial(_adaptive_average_pool, _rank)
    )
    converts(f"adaptive_max_pool{_rank}d")(partial(_adaptive_max_pool, _rank))


def _resize(**options: Any) -> Callable[..., Expr]:
    def convert(node: Node, x: Expr, _sizes: Any, *rest: Any) -> Expr:
        """`rest` is `align_corners` where the mode has it, then a list of scales or one for each axis."""
        is_nearest = options["mode"] == "nearest"
        aligns_corners, scales = (False, rest) if is_nearest else (rest[0], rest[1:])
        scales = tuple(scales[0]) if isinstance(scales[0], list) else scales
        wanted = dict(enumerate(node.shape[2:], 2))
        given = {axis: scale for axis, scale in enumerate(scales, 2) if scale and not aligns_corners}
        corners = "pytorch_antialias_corners" if "antialias" in options else "align_corners"
        chosen: dict[str, Any] = options | ({"coordinates": corners} if aligns_corners else {})
        return resize(node.builder, x, wanted, given or None, **chosen)

    return convert


# PyTorch copies an axis whose size stays, except in `nearest-exact` and plain `bicubic`.
_SMOOTHING = {"antialias": True, "exclude_outside": True, "copies_equal": True}
_NEAREST = _resize(mode="nearest", coordinates="asymmetric", rounding="floor", copies_equal=True)
_NEAREST_EXACT = _resize(mode="nearest", rounding="round_prefer_ceil")
_RESIZES = {
    **{f"upsample_nearest{rank}d": _NEAREST for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": _NEAREST_EXACT for rank in (1, 2, 3)},
    **{
        f"upsample_{kind}": _resize(mode="linear", copies_equal=True)
        for kind in ("linear1d", "bilinear2d", "trilinear3d")
    },
    "upsample_bicubic2d": _resize(mode="cubic"),
    "_upsample_bilinear2d_aa": _resize(mode="linear", **_SMOOTHING),
    "_upsample_bicubic2d_aa": _resize(mode="cubic", cubic_a=-0.5, **_SMOOTHING),
}
for _name, _converter in _RESIZES.items():
    converts(_name, f"{_name}.vec")(_converter)


@converts("grid_sampler_2d", "grid_sampler_3d")
def _grid_sample(node: Node, x: Expr, grid: Expr, mode: int, padding: int, aligns_corners: bool) -> Expr:
    modes, paddings = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
    return grid_sample(node.builder, x, grid, modes[mode], paddings[padding], aligns_corners)
