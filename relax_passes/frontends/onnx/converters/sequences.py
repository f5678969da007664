"""Sequences and optionals. They exist only during the import, so their lengths must be known by then."""

from collections.abc import Sequence

import numpy as np
from tvm import relax
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.frontends.onnx.converters.registry import Result, converts
from relax_passes.frontends.onnx.converters.shapes import concatenated, split
from relax_passes.frontends.onnx.node import Node
from relax_passes.frontends.onnx.values import OnnxValue
from relax_passes.ir.compute import emitted
from relax_passes.ir.sizes import ceil_div

# The limit on a sequence's elements, and on a loop's iterations.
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


def _items(node: Node) -> tuple[OnnxValue, ...]:
    items = node.input(0)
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
    return np.array(len(_items(node)), np.int64)


@converts("SequenceAt")
def _at(node: Node) -> Result:
    return _items(node)[_position(node, 1, len(_items(node)) - 1)]


@converts("SequenceInsert")
def _insert(node: Node) -> Result:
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
    if not _items(node):
        raise Error("the sequence is empty")
    return (stacked if node.attrs["new_axis"] else concatenated)(node, _items(node), node.attrs["axis"])


@converts("SplitToSequence")
def _split(node: Node) -> Result:
    if node.has(1) and node.shape(1):
        return tuple(split(node, node.sizes(1)))
    size = node.shape(0)[node.axis()]
    step = node.value(1, 1)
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
