"""Gathers and scatters. An index out of range fails the run, and reaches no foreign memory meanwhile."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tvm import relax, tirx
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.frontends.torch.arrays import to_array
from relax_passes.frontends.torch.converters.registry import converts
from relax_passes.frontends.torch.node import Node, Operand, is_tensor
from relax_passes.ir.compute import (
    Indices,
    Scalar,
    compute,
    dtype,
    elementwise,
    identity,
    int64,
    reduce_axes,
    sizes,
    spread,
)
from relax_passes.ir.exprs import Size, is_one
from relax_passes.ir.run_time import refuse_any, sizes_from
from relax_passes.ir.sizes import aligned, broadcast, is_empty, larger, product
from relax_passes.operators.bounds import check_indices
from relax_passes.operators.indexing import gather_elements, scatter_elements, scatter_nd
from relax_passes.operators.scans import scan
from relax_passes.operators.selection import nonzero, unique

# For each of PyTorch's names: the scatter's, and that of the reduction whose identity it starts from.
_REDUCTIONS = {
    "sum": ("add", "sum"),
    "mean": ("add", "sum"),
    "prod": ("mul", "prod"),
    "amax": ("max", "max"),
    "amin": ("min", "min"),
}


def _at_least_1d(node: Node, x: Expr) -> Expr:
    return node.reshape(x, sizes(x) or [1])


def _check(node: Node, x: Expr, axis: int, indices: Expr, allows_negative: bool = False) -> None:
    """PyTorch's decompositions use the unsafe operators where they keep their indices in range."""
    if "_unsafe" not in str(node.source.target):
        given = to_array(node.known[indices]) if indices in node.known else indices
        subject = f"the node '{node.source.name}' ({node.source.target})"
        check_indices(node.builder, subject, given, [(sizes(x) or [1])[axis]], allows_negative)


@converts("embedding")
def _embedding(node: Node, table: Expr, indices: Expr, *_: Any) -> Expr:
    _check(node, table, 0, indices)
    return relax.op.take(table, indices, 0, mode="wrap")


@converts("index_select")
def _index_select(node: Node, x: Expr, axis: int, indices: Expr) -> Expr:
    x = _at_least_1d(node, x)
    _check(node, x, axis, indices)
    return node.reshape(relax.op.take(x, _at_least_1d(node, indices), axis % x.ty.ndim, "wrap"), node.shape)


@converts("gather")
def _gather(node: Node, x: Expr, axis: int, indices: Expr, *_: Any) -> Expr:
    if is_empty(sizes(indices)):  # PyTorch then lets their rank differ
        return node.full(0)
    _check(node, x, axis, indices)
    result = gather_elements(node.builder, _at_least_1d(node, x), _at_least_1d(node, indices), axis)
    return node.reshape(result, node.shape)


@converts("nonzero")
def _nonzero(node: Node, x: Expr) -> Expr:
    return node.permute(nonzero(node.builder, x), [1, 0])


@converts("_unique2")
def _unique(node: Node, x: Expr, _is_sorted: bool, has_inverse: bool, has_counts: bool) -> list[Expr]:
    found, nothing = unique(node.builder, x), node.full(0, [0], "int64")
    inverse = node.reshape(found.inverse, sizes(x)) if has_inverse else nothing
    return [found.values, inverse, found.counts if has_counts else nothing]


def _by_axis(node: Node, x: Expr, indices: list[Expr | None]) -> dict[int, Expr]:
    """Integer indices, in shapes that broadcast. A mask gives one for each of its axes."""
    flat: list[Expr | None] = []
    for entry in indices:
        if entry is None or dtype(entry) not in ("bool", "uint8"):
            if entry is not None:
                _check(node, x, len(flat), entry, allows_negative=True)
            flat.append(entry)
            continue
        found = nonzero(node.builder, entry)
        for row in range(entry.ty.ndim):
            flat.append(compute(node.builder, "row", sizes(found)[1:], lambda at, f, r=row: f(r, *at), found))
    given = {axis: entry for axis, entry in enumerate(flat) if entry is not None}
    common = broadcast(*map(sizes, given.values()))
    return {axis: node.conform(entry, aligned(sizes(entry), common)) for axis, entry in given.items()}


def _layout(x: Expr, indices: dict[int, Expr]) -> tuple[int, list[Size], list[Size]]:
    """Where the indices' axes stand in `x[indices]`, their sizes, and the sizes of the other axes."""
    are_adjacent = max(indices) - min(indices) + 1 == len(indices)
    others = [size for axis, size in enumerate(sizes(x)) if axis not in indices]
    return min(indices) if are_adjacent else 0, broadcast(*map(sizes, indices.values())), others


@converts("index.Tensor", "_unsafe_index.Tensor")
def _index(node: Node, x: Expr, entries: list[Expr | None]) -> Expr:
    indices = _by_axis(node, x, entries)
    first, common, others = _layout(x, indices)
    if len(indices) == 1:
        return relax.op.take(x, indices[first], first, mode="wrap")

    def element(at: Indices, data: Any, *tensors: Any) -> Scalar:
        inner = at[first : first + len(common)]
        rest = iter([*at[:first], *at[first + len(common) :]])
        read = {axis: int64(spread(tensor, inner)) for axis, tensor in zip(indices, tensors, strict=True)}
        return data(*(read[a] % larger(n, 1) if a in read else next(rest) for a, n in enumerate(sizes(x))))

    return compute(
        node.builder, "index", [*others[:first], *common, *others[first:]], element, x, *indices.values()
    )


@converts("masked_select")
def _masked_select(node: Node, x: Expr, mask: Expr) -> Expr:
    shape = broadcast(sizes(x), sizes(mask))
    x, mask = (node.reshape(node.broadcast(tensor, shape), [product(shape)]) for tensor in (x, mask))
    return _index(node, x, [mask])


@converts("index_put", "_unsafe_index_put")
def _index_put(node: Node, x: Expr, entries: list[Expr | None], values: Expr, accumulate: bool) -> Expr:
    values = node.cast(values)
    *skipped, mask = entries
    is_one_mask = mask is not None and dtype(mask) == "bool" and all(entry is None for entry in skipped)
    if is_one_mask and is_one(product(sizes(values))):
        assert mask is not None
        mask = node.reshape(mask, [*sizes(mask), *[1] * (x.ty.ndim - len(skipped) - mask.ty.ndim)])
        value = node.reshape(values, [])
        return relax.op.where(*node.operands(mask, to="bool"), x + value if accumulate else value, x)

    indices = _by_axis(node, x, entries)
    first, common, others = _layout(x, indices)
    shape = [*others[:first], *common, *others[first:]]
    inner = range(first, first + len(common))
    values = node.broadcast(node.reshape(values, sizes(values)[max(values.ty.ndim - len(shape), 0) :]), shape)
    values = node.permute(values, [*inner, *(axis for axis in range(len(shape)) if axis not in inner)])
    columns = [node.reshape(node.full(entry, common, "int64"), [*common, 1]) for entry in indices.values()]
    places = relax.op.concat(columns, len(common)) if len(columns) > 1 else columns[0]
    order = [*indices, *(axis for axis in range(x.ty.ndim) if axis not in indices)]
    result = scatter_nd(node.builder, node.permute(x, order), places, values, "add" if accumulate else "none")
    return node.permute(result, [order.index(axis) for axis in range(len(order))])


def _scatter(node: Node, x: Expr, axis: int, indices: Expr, source: Operand, reduction: str = "none") -> Expr:
    """`source` may be larger than the indices."""
    indices = _at_least_1d(node, indices)
    if is_empty(sizes(indices)):
        return x
    if is_tensor(source) and source.ty.ndim:
        source = compute(node.builder, "crop", sizes(indices), lambda at, data: data(*at), source)
    updates = node.full(source, sizes(indices), dtype(x))
    result = scatter_elements(node.builder, _at_least_1d(node, x), indices, updates, axis, reduction)
    return node.reshape(result, sizes(x))


def _scatter_and_combine(node: Node, x: Expr, axis: int, indices: Expr, source: Operand, how: str) -> Expr:
    return _scatter(node, x, axis, indices, source, "add" if how == "add" else "mul")


def _scatter_reduce(
    node: Node, x: Expr, axis: int, indices: Expr, source: Expr, how: str, include_self: bool
) -> Expr:
    if how not in _REDUCTIONS:
        raise Error(f"the reduction {how!r} is unknown; use one of {', '.join(_REDUCTIONS)}")
    reduction, kind = _REDUCTIONS[how]
    if not include_self:
        nothing = compute(node.builder, "identity", [], lambda _: identity(kind, dtype(x)))
        x = _scatter(node, x, axis, indices, nothing)
    result = _scatter(node, x, axis, indices, source, reduction)
    if how != "mean":
        return result
    counts = _scatter(node, node.full(int(include_self)), axis, indices, 1, "add")
    divide = relax.op.divide if "float" in node.dtype else relax.op.floor_divide
    return divide(result, relax.op.maximum(counts, node.cast(1)))


def _checked(scatter: Callable[..., Expr]) -> Callable[..., Expr]:
    def convert(node: Node, x: Expr, axis: int, indices: Expr, *rest: Any) -> Expr:
        _check(node, x, axis, indices)
        return scatter(node, x, axis, indices, *rest)

    return convert


converts("scatter.src", "scatter.value")(_checked(_scatter))
converts("scatter_add")(_checked(partial(_scatter, reduction="add")))
converts("scatter.reduce", "scatter.value_reduce")(_checked(_scatter_and_combine))
converts("scatter_reduce.two")(_checked(_scatter_reduce))


@converts("_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(
    node: Node,
    table: Expr,
    indices: Expr,
    offsets: Expr,
    _scales: bool,
    mode: int,
    _is_sparse: bool,
    weights: Expr | None,
    _has_last_offset: bool,
    padding: int,
) -> list[Expr]:
    """A row for the padding, or past the last offset, is sent outside the result."""
    rows = node.emit(_embedding(node, table, indices))
    subject = f"the offsets of the node '{node.source.name}'"
    check_indices(node.builder, subject, offsets, [sizes(indices)[0] + 1], allows_negative=False)
    if weights is not None:
        rows = node.emit(rows * node.reshape(weights, [*sizes(weights), 1]))
    starts = scatter_elements(
        node.builder,
        node.full(0, sizes(indices), "int32"),
        offsets,
        node.full(1, sizes(offsets), "int32"),
        0,
        "add",
    )

    def bag(at: Indices, started: Any, ids: Any) -> Scalar:
        return tirx.Select(int64(ids(at[0])).equal(padding), int64(node.shape[0]), int64(started(at[0])) - 1)

    bags = compute(node.builder, "bag", sizes(rows), bag, scan(node.builder, starts, 0), indices)
    return [_scatter_reduce(node, node.full(0), 0, bags, rows, ("sum", "mean", "amax")[mode], False)]


@converts("repeat_interleave.Tensor")
def _repeat_interleave(node: Node, counts: Expr, total: Size | None) -> Expr:
    """Gives each position `counts[position]` times."""
    ends = scan(node.builder, node.cast(counts, "int64"), 0)
    if total is None:
        (total,) = sizes_from(node.builder, relax.op.sum(node.cast(counts, "int64"), keepdims=True))
    ones = node.full(1, sizes(counts))
    return scan(node.builder, scatter_elements(node.builder, node.full(0, [total]), ends, ones, 0, "add"), 0)


@converts("bincount")
def _bin_count(node: Node, x: Expr, weights: Expr | None, least: Size) -> Expr:
    x = node.cast(x, "int64")
    highest = reduce_axes(node.builder, x, [0], True, "max")
    (length,) = sizes_from(
        node.builder, relax.op.maximum(highest + node.cast(1, "int64"), node.cast(least, "int64"))
    )
    counts = node.full(0, [length])
    _check(node, counts, 0, x)
    return _scatter(node, counts, 0, x, 1 if weights is None else weights, "add")


@converts("_assert_async", "_assert_async.msg")
def _assert(node: Node, holds: Expr, text: str = "") -> None:
    """Decompositions such as that of `one_hot` check their indices with it."""
    fails = elementwise(node.builder, "check", tirx.Not, node.cast(holds, "bool"))
    message = f"The model's assertion '{node.source.name}' fails on these inputs{text and f': {text}'}"
    refuse_any(node.builder, fails, f"{message.rstrip('.')}.")
