"""Sequences and optionals. They exist only during the import, as separate tensors or as the rows of one."""

from collections.abc import Sequence

import numpy as np
from tvm import relax, te
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.frontends.onnx.converters.registry import Result, converts
from relax_passes.frontends.onnx.converters.shapes import concatenated, split
from relax_passes.frontends.onnx.node import Node
from relax_passes.frontends.onnx.values import (
    AppendOnlySequence,
    OnnxValue,
    StackedSequence,
    is_symbolic,
    size_array,
)
from relax_passes.ir.compute import Indices, Scalar, checked_axis, compute, emitted, int64, reshaped, sizes
from relax_passes.ir.exprs import Size, is_one
from relax_passes.ir.sizes import ceil_div, is_fixed, replaced, without
from relax_passes.operators.indexing import slice_axis

# The limit on a sequence's separate tensors, and on the iterations that are unrolled.
MAX_ITEMS = 4096


def checked_count(count: object, subject: str) -> int:
    if not isinstance(count, int):
        raise Error(f"the number of {subject} must be known when compiling; fix the input shapes")
    if count > MAX_ITEMS:
        raise Error(f"{count} {subject} are too many to unroll; the limit is {MAX_ITEMS}")
    return count


def stacked(node: Node, parts: Sequence[OnnxValue], axis: int) -> Expr:
    expanded = [node.builder.emit(relax.op.expand_dims(node.context.tensor(part), axis)) for part in parts]
    return concatenated(node, expanded, axis)


def item_of(node: Node, value: OnnxValue, axis: int, position: Size) -> Expr:
    """The slice at a position that is known to lie within the axis, without that axis."""
    tensor = node.context.tensor(value)
    axis = checked_axis(axis, len(sizes(tensor)))

    def element(at: Indices, source: te.Tensor) -> Scalar:
        return source(*at[:axis], int64(position), *at[axis:])

    if is_fixed(position):
        part = slice_axis(node.builder, tensor, axis, position, position + 1)
        if is_one(sizes(part)[axis]):
            return node.builder.emit(relax.op.squeeze(part, [axis]))
    return compute(node.builder, "select", without(sizes(tensor), axis), element, tensor)


def rows_along(node: Node, rows: Expr, axis: int) -> Expr:
    """`rows` with its first axis moved to `axis`."""
    order = list(range(1, len(sizes(rows))))
    order.insert(checked_axis(axis, len(order) + 1), 0)
    return rows if order == sorted(order) else node.builder.emit(relax.op.permute_dims(rows, order))


def _rows(node: Node) -> Expr:
    """The sequence's items, which must have one shape, along a first axis."""
    sequence = node.input(0)
    if not isinstance(sequence, StackedSequence):
        return emitted(node.builder, stacked(node, _items(node), 0))
    first = [stacked(node, sequence.first, 0)] if sequence.first else []
    return emitted(node.builder, concatenated(node, [*first, sequence.rows], 0))


def _items(node: Node) -> tuple[OnnxValue, ...]:
    items = node.input(0)
    if isinstance(items, StackedSequence | AppendOnlySequence):
        raise Error("it needs a sequence whose length is known when compiling; fix the input shapes")
    if not isinstance(items, tuple):
        raise Error("its first input is not a sequence")
    return items


def _position(node: Node, index: int, last: int) -> int:
    position = node.value(index, last)
    length = len(_items(node))
    if not -length <= position <= last:
        raise Error(f"the position {position} is outside a sequence of {length}")
    return position + length if position < 0 else position


@converts("SequenceConstruct", "SequenceEmpty")
def _construct(node: Node) -> Result:
    return tuple(node.inputs)


@converts("SequenceLength")
def _length(node: Node) -> Result:
    if isinstance(sequence := node.input(0), StackedSequence):
        return size_array([len(sequence.first) + sizes(sequence.rows)[0]], ())
    return np.array(len(_items(node)), np.int64)


@converts("SequenceAt")
def _at(node: Node) -> Result:
    if isinstance(node.input(0), StackedSequence) or is_symbolic(node.input(1)):
        rows = _rows(node)
        node.check_indices(1, sizes(rows)[:1])
        return relax.op.take(rows, node.scalar(1), 0, "wrap")
    return _items(node)[_position(node, 1, len(_items(node)) - 1)]


@converts("SequenceInsert")
def _insert(node: Node) -> Result:
    if isinstance(sequence := node.input(0), AppendOnlySequence) and not node.has(2):
        return AppendOnlySequence((*sequence.appended, node.input(1)))
    items = _items(node)
    position = _position(node, 2, len(items))
    return (*items[:position], node.input(1), *items[position:])


@converts("SequenceErase")
def _erase(node: Node) -> Result:
    items = _items(node)
    position = _position(node, 1, len(items) - 1)
    return (*items[:position], *items[position + 1 :])


@converts("SequenceMap")
def _map(node: Node) -> Result:
    rows = [
        node.call_graph(
            node.attrs["body"], [each[i] if isinstance(each, tuple) else each for each in node.inputs]
        )
        for i in range(len(_items(node)))
    ]
    return [tuple(row[column] for row in rows) for column in range(len(node.outputs))]


@converts("ConcatFromSequence")
def _concat(node: Node) -> Result:
    if isinstance(sequence := node.input(0), StackedSequence):
        if node.attrs["new_axis"]:
            return rows_along(node, _rows(node), node.attrs["axis"])
        count, *shape = sizes(sequence.rows)
        axis = checked_axis(node.attrs["axis"], len(shape))
        joined = replaced(shape, axis, count * shape[axis])
        last = reshaped(node.builder, rows_along(node, sequence.rows, axis), joined)
        return concatenated(node, [*sequence.first, last], axis)
    if not _items(node):
        raise Error("the sequence is empty")
    return (stacked if node.attrs["new_axis"] else concatenated)(node, _items(node), node.attrs["axis"])


@converts("SplitToSequence")
def _split(node: Node) -> Result:
    if node.has(1) and node.shape(1):
        return tuple(split(node, node.sizes(1)))
    size = node.shape(0)[node.axis()]
    step = node.value(1, 1)
    if step == 1 and not is_fixed(size):
        axis, shape = node.axis(), node.shape(0)
        rows = relax.op.permute_dims(node.tensor(0), [axis, *without(range(len(shape)), axis)])
        item = replaced(shape, axis, 1) if node.has(1) or node.attrs["keepdims"] else without(shape, axis)
        return StackedSequence((), reshaped(node.builder, rows, [size, *item]))
    count = checked_count(ceil_div(size, step), "parts")
    parts = split(node, [min(step, size - part * step) for part in range(count)])
    if node.has(1) or node.attrs["keepdims"]:
        return tuple(parts)
    return tuple(emitted(node.builder, relax.op.squeeze(part, [node.axis()])) for part in parts)


@converts("Optional", "OptionalGetElement")
def _optional(node: Node) -> Result:
    return [node.input(0)]


@converts("OptionalHasElement")
def _has_element(node: Node) -> Result:
    return np.array(node.has(0))
