"""Operators that rearrange a tensor. Their sizes may be symbolic, or computed from data."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from tvm import relax, te, tirx
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.frontends.onnx.broadcasting import common_shape
from relax_passes.frontends.onnx.converters.registry import Result, converts
from relax_passes.frontends.onnx.node import Node
from relax_passes.frontends.onnx.values import OnnxValue, shape_of_value, size_array
from relax_passes.ir.compute import Indices, Scalar, checked_axis, compute, int64, reshaped, sizes
from relax_passes.ir.exprs import Size, is_one, same_shape, same_size
from relax_passes.ir.run_time import sizes_from
from relax_passes.ir.sizes import (
    broadcast,
    ceil_div,
    is_empty,
    is_fixed,
    larger,
    product,
    quotient,
    replaced,
    smaller,
)
from relax_passes.operators.indexing import slice_axis

_MAX_RANK = 64


def _equals(size: Size, value: int) -> bool:
    return isinstance(size, int) and size == value


@converts("Shape")
def _shape(node: Node) -> Result:
    return size_array(node.shape(0)[node.attrs.get("start", 0) : node.attrs.get("end")])


@converts("Size")
def _size(node: Node) -> Result:
    return size_array([product(node.shape(0))], ())


@converts("Reshape")
def _reshape(node: Node) -> Result:
    old = node.shape(0)
    new = node.sizes(1, "shape") if node.is_known(1) else _shape_from_data(node)
    if not node.attrs.get("allowzero"):
        new = [old[axis] if _equals(size, 0) else size for axis, size in enumerate(new)]
    complaint = f"a tensor of shape {old} cannot take the shape {new}"
    if sum(_equals(size, -1) for size in new) > 1 or any(is_fixed(size) and size < -1 for size in new):
        raise Error(complaint)
    new = [
        quotient(old, [s for s in new if not _equals(s, -1)]) if _equals(size, -1) else size for size in new
    ]
    if same_shape(old, new):
        return node.input(0)
    node.context.require_zero([product(old) - product(new)], complaint)
    if is_empty(new):
        return reshaped(node.builder, node.tensor(0), new)
    return relax.op.reshape(node.tensor(0), new)


def _shape_from_data(node: Node) -> list[Size]:
    """A reshape's sizes from a run-time tensor.

    The device resolves 0 and -1, and the host reads the result.
    """
    old, (rank,) = node.shape(0), node.shape(1)
    node.context.ask_for(node.input(1), unless_data=isinstance(rank, int))
    if not isinstance(rank, int) or rank > _MAX_RANK:
        raise Error("the rank of its result is known only at run time; fix the input shapes")

    def resolved(at: Indices, given: te.Tensor) -> Scalar:
        items = [given(axis) for axis in range(rank)]
        for axis in range(0 if node.attrs.get("allowzero") else min(rank, len(old))):
            items[axis] = tirx.Select(items[axis].equal(0), int64(old[axis]), items[axis])
        result = int64(product(old)) // tirx.max(math.prod(tirx.max(item, 1) for item in items), 1)
        for axis, item in enumerate(items):
            result = tirx.Select(tirx.all(at[0].equal(axis), item >= 0), item, result)
        return result

    read = sizes_from(node.builder, compute(node.builder, "new_shape", [rank], resolved, node.tensor(1)))
    known = node.context.known_elements.get(node.input(1), [None] * rank)
    return [late if early is None else early for early, late in zip(known, read, strict=True)]


@converts("Flatten")
def _flatten(node: Node) -> Result:
    shape, axis = node.shape(0), node.attrs["axis"]
    axis = axis if axis == len(shape) else node.axis()
    return reshaped(node.builder, node.tensor(0), [product(shape[:axis]), product(shape[axis:])])


@converts("Squeeze")
def _squeeze(node: Node) -> Result:
    shape = node.shape(0)
    axes = node.values(1, "axes")
    if axes is None:
        axes = [axis for axis, size in enumerate(shape) if is_one(size)]
        distances = [larger(size - 1, 1 - size) for size in shape if not is_one(size)]
        node.context.require_zero(
            [smaller(d, 1) - 1 for d in distances], "without axes, a size of 1 must be fixed in `shapes`"
        )
    axes = sorted({node.axis(axis) for axis in axes})
    data = node.context.conformed(node.tensor(0), [1 if a in axes else size for a, size in enumerate(shape)])
    return relax.op.squeeze(data, axes) if axes else node.input(0)


@converts("Unsqueeze")
def _unsqueeze(node: Node) -> Result:
    axes = node.values(1, "axes") or []
    rank = len(node.shape(0)) + len(axes)
    return relax.op.expand_dims(node.tensor(0), sorted(checked_axis(axis, rank) for axis in axes))


@converts("Expand")
def _expand(node: Node) -> Result:
    own = node.shape(0)
    wanted = node.sizes(1)
    rank = max(len(own), len(wanted))
    pairs = list(zip([1] * (rank - len(own)) + own, [1] * (rank - len(wanted)) + wanted, strict=True))
    shape = [old if is_one(new) or (is_fixed(old) and old != 1) else new for old, new in pairs]
    if node.context.is_loose:
        shape = common_shape(node.context, own, wanted)
    excess = [(old - 1) * (new - 1) * (old - new) for old, new in pairs if not same_size(old, new)]
    node.context.require_zero(excess, f"a tensor of shape {own} cannot be expanded to {wanted}")
    if same_shape(own, shape):
        return node.input(0)
    unsure = [
        not is_one(old) and not same_size(old, size) for (old, _), size in zip(pairs, shape, strict=True)
    ]
    if not any(unsure):
        return relax.op.broadcast_to(node.tensor(0), shape)
    # The tensor's size may turn out to be 1. The wanted size is assumed not to be the only one that is.
    for (old, _), size, is_unsure in zip(pairs, shape, unsure, strict=True):
        if is_unsure and not is_fixed(size) and not node.context.is_loose:
            node.context.assume(tirx.any(int64(old).equal(1), int64(old).equal(size)), old, size)

    def element(at: Indices, source: te.Tensor) -> Scalar:
        return source(*(tirx.min(i, size - 1) for i, size in zip(at[rank - len(own) :], own, strict=True)))

    return compute(node.builder, "broadcast_to", shape, element, node.tensor(0))


@converts("Tile")
def _tile(node: Node) -> Result:
    own = node.shape(0)
    shape = [size * count for size, count in zip(own, node.sizes(1), strict=True)]

    def element(at: Indices, source: te.Tensor) -> Scalar:
        axes = zip(at, own, shape, strict=True)
        return source(*(i if same_size(old, new) else i % larger(old, 1) for i, old, new in axes))

    if same_shape(own, shape):
        return node.input(0)
    return compute(node.builder, "tile", shape, element, node.tensor(0))


def concatenated(node: Node, parts: Sequence[OnnxValue], axis: int) -> Expr:
    tensors = [node.context.tensor(part) for part in parts]
    # Exporters start a cache with an empty vector, whatever the rank of the rest.
    tensors = [tensor for tensor in tensors if not same_shape(sizes(tensor), [0])] or tensors[:1]
    axis = checked_axis(axis, len(sizes(tensors[0])))
    tensors = [tensor for tensor in tensors if not _equals(sizes(tensor)[axis], 0)] or tensors[:1]
    shapes = [sizes(tensor) for tensor in tensors]
    common = [
        1 if any(map(is_one, each)) else broadcast(*([s] for s in each))[0]
        for each in zip(*shapes, strict=True)
    ]
    tensors = [node.context.conformed(t, replaced(common, axis, sizes(t)[axis])) for t in tensors]
    return tensors[0] if len(tensors) == 1 else relax.op.concat(tensors, axis)


@converts("Concat")
def _concat(node: Node) -> Result:
    result = node.context.bind(concatenated(node, node.inputs, node.attrs.get("axis", 1)), node.outputs[0])
    shape = shape_of_value(result)
    is_short_vector = len(shape) == 1 and is_fixed(*shape) and shape[0] <= _MAX_RANK
    if isinstance(result, Expr) and "int" in node.dtype(0) and is_short_vector:
        node.context.known_elements[result] = [
            item
            for part in node.inputs
            for item in (part.tolist() if isinstance(part, np.ndarray) else [None] * shape_of_value(part)[0])
        ]
    return result


def split(node: Node, lengths: Sequence[Size]) -> list[OnnxValue]:
    axis = node.axis(node.attrs.get("axis", 0))
    ends = list(itertools.accumulate(lengths))
    size = node.shape(0)[axis]
    node.context.require_zero(
        [sum(lengths) - size, *(smaller(length, 0) for length in lengths)],
        f"an axis of size {size} cannot be split into {list(lengths)}",
    )
    data = node.tensor(0)
    return [slice_axis(node.builder, data, axis, end - n, end) for n, end in zip(lengths, ends, strict=True)]


@converts("Split")
def _split(node: Node) -> Result:
    size = node.shape(0)[node.axis(node.attrs.get("axis", 0))]
    count = len(node.outputs)
    lengths = node.sizes(1, "split")
    each = ceil_div(size, count)
    if node.attrs.get("num_outputs", len(lengths) or count) != count:
        raise Error(f"its {count} outputs are not as many as its parts")
    return split(node, lengths or [smaller(larger(size - part * each, 0), each) for part in range(count)])


@converts("DepthToSpace", "SpaceToDepth")
def _move_blocks(node: Node) -> Result:
    batch, channels, height, width = node.shape(0)
    block = node.attrs["blocksize"]
    mode = node.attrs.get("mode", "DCR")
    if mode not in ("DCR", "CRD"):
        raise Error(f"the mode {mode!r} is unknown; use DCR or CRD")
    if node.op_type == "DepthToSpace":
        rest = channels // block**2
        parts = [block, block, rest] if mode == "DCR" else [rest, block, block]
        whole = [batch, *parts, height, width]
        order = [0, 3, 4, 1, 5, 2] if mode == "DCR" else [0, 1, 4, 2, 5, 3]
        shape = [batch, rest, height * block, width * block]
        left_over = [channels % block**2]
    else:
        whole = [batch, channels, height // block, block, width // block, block]
        order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
        shape = [batch, channels * block**2, whole[2], whole[4]]
        left_over = [height % block, width % block]
    node.context.require_zero(left_over, f"blocks of {block} do not fit the shape {node.shape(0)}")
    return reshaped(
        node.builder, relax.op.permute_dims(reshaped(node.builder, node.tensor(0), whole), order), shape
    )
