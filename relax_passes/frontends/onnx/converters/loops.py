"""`Loop` and `Scan`. They are unrolled where the import can tell when they end, and else stay rolled."""

import itertools
from contextlib import nullcontext, suppress

import numpy as np
import onnx
from tvm import relax
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.frontends.building import dropping_on_failure
from relax_passes.frontends.onnx.converters.registry import Result, converts
from relax_passes.frontends.onnx.converters.rolled_loop import Iteration, rolled
from relax_passes.frontends.onnx.converters.sequences import (
    MAX_ITEMS,
    checked_count,
    item_of,
    rows_along,
    stacked,
)
from relax_passes.frontends.onnx.node import Node
from relax_passes.frontends.onnx.values import OnnxValue, checked_dtype, shape_of_value, size_array
from relax_passes.ir.compute import checked_axis, converted, emitted, reshaped
from relax_passes.ir.exprs import Size
from relax_passes.ir.run_time import sizes_from
from relax_passes.ir.sizes import is_fixed, larger, smaller
from relax_passes.operators.indexing import slice_axis

# Exporters write the largest int64 for a loop without a count, and kernels count in 32 bits.
_MAX_ITERATIONS = 2**30


class _CannotUnroll(Exception):
    """The loop's end depends on data, or lies too far ahead."""


@converts("Loop")
def _loop(node: Node) -> Result:
    (count,) = node.sizes(0, specializing=False) or [_MAX_ITERATIONS]
    count = smaller(larger(count, 0), _MAX_ITERATIONS)
    if isinstance(count, int) and (count <= MAX_ITEMS or count == _MAX_ITERATIONS):
        # In a dataflow block, the rolled loop starts the import again.
        trial = dropping_on_failure(node.builder) if node.context.allows_branches else nullcontext()
        with suppress(_CannotUnroll), trial:
            return _unrolled(node, count)
    if node.is_known(1):
        count = count if node.value(1, True) else 0
    else:
        flag = converted(node.builder, reshaped(node.builder, node.tensor(1), [1]), "int64")
        count = count * smaller(sizes_from(node.builder, flag)[0], 1)

    def body(number: Size, states: list[OnnxValue]) -> Iteration:
        goes_on, *results = _call_body(node, number, states)
        is_counted = isinstance(goes_on, np.ndarray) and goes_on.item()
        if is_counted and isinstance(count, int) and count == _MAX_ITERATIONS:
            raise Error("it never ends; give it a trip count or a condition")
        flag = None if is_counted else reshaped(node.builder, node.context.tensor(goes_on), [])
        return Iteration(flag, results[: len(states)], results[len(states) :])

    return rolled(node, count, node.inputs[2:], body)


def _call_body(node: Node, number: Size, states: list[OnnxValue]) -> list[OnnxValue]:
    """As in ONNX Runtime, the number and the condition are vectors where the body declares them so."""
    body = node.attrs["body"]
    number_shape, flag_shape = ((1,) if x.type.tensor_type.shape.dim else () for x in body.input[:2])
    return node.call_graph(body, [size_array([number], number_shape), np.ones(flag_shape, bool), *states])


def _unrolled(node: Node, count: int) -> list[OnnxValue]:
    body, states, rows = node.attrs["body"], node.inputs[2:], []
    running = node.input(1) if node.has(1) else np.array(True)
    for number in range(count):
        if not isinstance(running, np.ndarray) or number == MAX_ITEMS:
            raise _CannotUnroll
        if not running.item():
            break
        with node.context.random.in_loop(number):
            running, *results = _call_body(node, number, states)
        rows.append(results[len(states) :])
        states = results[: len(states)]
    scans = [
        _collected(node, output, [row[i] for row in rows], 0)
        for i, output in enumerate(body.output[1 + len(states) :])
    ]
    return [*states, *scans]


def _collected(node: Node, declared: onnx.ValueInfoProto, parts: list[OnnxValue], axis: int) -> Expr:
    if parts:
        return emitted(node.builder, stacked(node, parts, axis))
    tensor = declared.type.tensor_type
    shape = [dim.dim_value for dim in tensor.shape.dim]
    shape.insert(checked_axis(axis, len(shape) + 1), 0)
    return node.builder.emit(relax.op.zeros(shape, checked_dtype(tensor.elem_type)))


@converts("Scan")
def _scan(node: Node) -> Result:
    if node.opset >= 9:
        return _scanned(node, node.inputs, "scan_input_directions")
    node.refuse(inputs=[0])
    images = range(checked_count(node.shape(1)[0], "batch elements"))
    rows = [
        _scanned(node, [item_of(node, value, 0, i) for value in node.inputs[1:]], "directions")
        for i in images
    ]
    return [stacked(node, column, 0) for column in zip(*rows, strict=True)]


def _scanned(node: Node, inputs: list[OnnxValue], directions: str) -> list[OnnxValue]:
    body, count = node.attrs["body"], node.attrs["num_scan_inputs"]
    states, sequences = inputs[:-count], inputs[-count:]
    axes, backwards, output_axes, output_backwards = (
        node.attrs.get(name) or itertools.repeat(0)
        for name in ("scan_input_axes", directions, "scan_output_axes", "scan_output_directions")
    )
    scanned = list(zip(sequences, axes, backwards, strict=False))
    lengths = [shape_of_value(value)[axis] for value, axis, _ in scanned]
    length = next(filter(is_fixed, lengths), lengths[0])
    complaint = f"its scanned inputs have the lengths {lengths}, which differ"
    node.context.require_zero([each - length for each in lengths], complaint)

    def step(number: Size, states: list[OnnxValue]) -> Iteration:
        items = [item_of(node, x, axis, length - 1 - number if back else number) for x, axis, back in scanned]
        results = node.call_graph(body, [*states, *items])
        return Iteration(None, results[: len(states)], results[len(states) :])

    layouts = list(zip(body.output[len(states) :], output_axes, output_backwards, strict=False))
    if not is_fixed(length) or length > MAX_ITEMS:
        results = rolled(node, length, states, step)
        stacks = zip(results[len(states) :], layouts, strict=True)
        return [*results[: len(states)], *(_laid_out(node, x, axis, back) for x, (_, axis, back) in stacks)]
    rows = []
    for number in range(length):
        with node.context.random.in_loop(number):
            iteration = step(number, states)
        states = iteration.states
        rows.append(iteration.rows)
    scans = [
        _collected(node, declared, [row[i] for row in rows[:: -1 if back else 1]], axis)
        for i, (declared, axis, back) in enumerate(layouts)
    ]
    return [*states, *scans]


def _laid_out(node: Node, rows: Expr, axis: int, is_backwards: bool) -> Expr:
    rows = slice_axis(node.builder, rows, 0, -1, -(2**31), -1) if is_backwards else rows
    return rows_along(node, rows, axis)
