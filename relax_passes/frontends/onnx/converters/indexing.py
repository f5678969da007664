"""Operators that pick or place elements by index."""

from collections.abc import Callable

from tvm import relax, te, tirx
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.frontends.onnx.converters.registry import Result, converts
from relax_passes.frontends.onnx.node import Node
from relax_passes.ir.compute import (
    Indices,
    Scalar,
    clamped,
    compute,
    converted,
    filled,
    int64,
    reshaped,
    sizes,
    wide_type,
)
from relax_passes.ir.sizes import aligned, is_always, is_empty, larger, product, replaced, without
from relax_passes.operators import indexing, selection
from relax_passes.operators.cache_update import updated_cache
from relax_passes.operators.sorting import top_k


@converts("Slice")
def _slice(node: Node) -> Result:
    starts = node.sizes(1, "starts", signed=True)
    ends = node.sizes(2, "ends", signed=True)
    axes = [node.axis(axis) for axis in node.values(3, "axes") or range(len(starts))]
    steps = node.values(4) or [1] * len(starts)
    result = node.tensor(0)
    if not len(starts) == len(ends) == len(set(axes)) == len(steps):
        raise Error("expected a start, an end and a step for each of its distinct axes")
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step < 0 and not is_always(start >= -1):
            # Unlike Python, ONNX moves a start before the axis to its first element.
            start = larger(start, -node.shape(0)[axis])
        result = indexing.slice_axis(node.builder, result, axis, start, end, step)
    return result


def _check_indices(node: Node) -> None:
    size = node.shape(0)[node.axis()]
    if is_empty([size]) and not is_empty(node.shape(1)):
        raise Error(f"an index is outside axis {node.axis()}, of size 0")
    node.check_indices(1, [size])


def _check_element_indices(node: Node) -> None:
    """Check the indices, and that their shape fits the data's along the other axes."""
    _check_indices(node)
    shape, own = node.shape(0), node.shape(1)
    pairs = zip(without(own, node.axis()), without(shape, node.axis()), strict=False)
    excess = [larger(size - limit, 0) for size, limit in pairs]
    node.context.require_zero(excess, f"indices of shape {own} do not fit data of shape {shape}")


@converts("Gather")
def _gather(node: Node) -> Result:
    # Wrapping gives negative indices their meaning, and keeps any index inside the tensor.
    _check_indices(node)
    return relax.op.take(node.tensor(0), node.tensor(1), node.axis(), mode="wrap")


@converts("GatherElements")
def _gather_elements(node: Node) -> Result:
    _check_element_indices(node)
    return indexing.gather_elements(node.builder, node.tensor(0), node.tensor(1), node.axis())


@converts("GatherND")
def _gather_nd(node: Node) -> Result:
    shape = node.shape(0)
    count = node.attrs.get("batch_dims", 0)
    batch = aligned(shape[:count], node.shape(1)[:count])
    data = node.context.conformed(node.tensor(0), [*batch, *shape[count:]])
    result = indexing.gather_nd(node.builder, data, node.tensor(1), count)
    node.check_indices(1, shape[count:][: node.shape(1)[-1]])
    return result


def _scatter(node: Node, updates: Expr, place: Callable[[Expr, Expr, str], Expr]) -> Expr:
    builder = node.builder
    reduction = node.attrs.get("reduction", "none")
    of = node.dtype(0)
    if reduction != "mean":
        return place(node.tensor(0), updates, reduction)
    wide = wide_type(of) if "float" in of else "int64"
    terms = [converted(builder, tensor, wide) for tensor in (node.tensor(0), updates)]
    ones = [relax.op.ones_like(term) for term in terms]
    sums, counts = place(terms[0], terms[1], "add"), place(ones[0], ones[1], "add")
    return converted(builder, sums / counts if "float" in of else relax.op.floor_divide(sums, counts), of)


@converts("Scatter", "ScatterElements")
def _scatter_elements(node: Node) -> Result:
    def place(data: Expr, updates: Expr, reduction: str) -> Expr:
        return indexing.scatter_elements(node.builder, data, node.tensor(1), updates, node.axis(), reduction)

    _check_element_indices(node)
    return _scatter(node, node.context.conformed(node.tensor(2), node.shape(1)), place)


@converts("ScatterND")
def _scatter_nd(node: Node) -> Result:
    def place(data: Expr, updates: Expr, reduction: str) -> Expr:
        return indexing.scatter_nd(node.builder, data, node.tensor(1), updates, reduction)

    *outer, length = node.shape(1)
    result = _scatter(node, node.context.conformed(node.tensor(2), [*outer, *node.shape(0)[length:]]), place)
    node.check_indices(1, node.shape(0)[:length])
    return result


@converts("TensorScatter")
def _tensor_scatter(node: Node) -> Result:
    shape = node.shape(0)
    axis = node.axis()
    mode = node.attrs["mode"]
    if mode not in ("linear", "circular"):
        raise Error(f"the mode {mode!r} is unknown; use linear or circular")
    count = node.shape(1)[axis]
    if axis == 0:
        raise Error("its axis is the batch's; use another")
    update = node.context.conformed(node.tensor(1), replaced(shape, axis, count))
    if node.has(2) and mode == "linear":
        node.check_indices(2, [shape[axis] - count + 1], allows_negative=False)
    starts = (
        node.context.conformed(node.tensor(2), shape[:1]) if node.has(2) else filled(shape[:1], 0, "int64")
    )
    return updated_cache(node.builder, node.tensor(0), update, starts, mode, axis)


@converts("ReverseSequence")
def _reverse_sequence(node: Node) -> Result:
    shape = node.shape(0)
    batch = node.axis(node.attrs["batch_axis"])
    time = node.axis(node.attrs["time_axis"])

    def element(at: Indices, source: te.Tensor, lengths: te.Tensor) -> Scalar:
        length = clamped(int64(lengths(at[batch])), 0, shape[time])
        return source(*replaced(at, time, tirx.Select(at[time] < length, length - 1 - at[time], at[time])))

    node.check_indices(1, [shape[time] + 1], allows_negative=False)
    lengths = node.context.conformed(node.tensor(1), [shape[batch]])
    return compute(node.builder, "reverse_sequence", shape, element, node.tensor(0), lengths)


@converts("TopK")
def _top_k(node: Node) -> Result:
    (k,) = node.sizes(1, "k")
    size = node.shape(0)[node.axis()]
    node.context.require_zero([larger(k - size, 0)], f"cannot take the top {k} of {size} elements")
    return list(top_k(node.builder, node.tensor(0), k, node.axis(), bool(node.attrs.get("largest", 1))))


@converts("NonZero")
def _non_zero(node: Node) -> Result:
    return selection.nonzero(node.builder, node.tensor(0))


@converts("Compress")
def _compress(node: Node) -> Result:
    if "axis" in node.attrs:
        data = node.tensor(0)
        axis = node.axis()
    else:
        data, axis = reshaped(node.builder, node.tensor(0), [product(node.shape(0))]), 0
    # As in ONNX Runtime, flags past the end of the axis select nothing.
    mask = indexing.slice_axis(node.builder, node.tensor(1), 0, 0, sizes(data)[axis])
    return selection.compress(node.builder, data, mask, axis)


@converts("Unique")
def _unique(node: Node) -> Result:
    return list(
        selection.unique(node.builder, node.tensor(0), node.attrs.get("axis"), bool(node.attrs["sorted"]))
    )
