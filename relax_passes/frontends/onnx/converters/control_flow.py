"""`If`, which branches at run time where it must, and `Loop` and `Scan`, which are unrolled."""

import itertools

import numpy as np
import onnx
from tvm import relax
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.frontends.building import build_body
from relax_passes.frontends.onnx.context import NeedsBranches
from relax_passes.frontends.onnx.converters.registry import Result, converts
from relax_passes.frontends.onnx.converters.sequences import MAX_ITEMS, checked_count, stacked
from relax_passes.frontends.onnx.node import Node
from relax_passes.frontends.onnx.values import OnnxValue, checked_dtype, shape_of_value
from relax_passes.ir.compute import checked_axis, emitted, reshaped, sizes
from relax_passes.ir.run_time import sizes_from
from relax_passes.operators.indexing import slice_axis


@converts("If")
def _if(node: Node) -> Result:
    branches = [node.attrs["then_branch"], node.attrs["else_branch"]]
    builder = node.builder
    if node.is_known(0):
        return node.call_graph(branches[0 if node.value(0) else 1], [])
    if not node.context.allows_branches:
        raise NeedsBranches
    condition = node.scalar(0)
    bodies = []
    for graph, holds in zip(
        branches, (condition, builder.emit(relax.op.logical_not(condition))), strict=True
    ):
        with node.context.only_if(holds):
            bodies.append(_branch(node, graph))
    kinds = [[(field.ndim, str(field.dtype)) for field in body.ty.fields] for body in bodies]
    if kinds[0] != kinds[1]:
        node.context.ask_for(node.input(0))
        raise Error("its branches give results of different ranks or types; fix the input shapes")
    result = builder.emit(relax.If(condition, *bodies))
    return [relax.TupleGetItem(result, index) for index in range(len(kinds[0]))]


def _branch(node: Node, graph: onnx.GraphProto) -> Expr:
    def emit_graph() -> Expr:
        results = node.call_graph(graph, [])
        if not all(isinstance(result, np.ndarray | Expr) for result in results):
            node.context.ask_for(node.input(0))
        return relax.Tuple([node.context.tensor(result) for result in results])

    return build_body(node.builder, emit_graph, is_dataflow=False)


@converts("Loop")
def _loop(node: Node) -> Result:
    """Unroll a loop.

    Where the data ends it, every iteration up to the trip count runs, and the late ones are ignored.
    """
    builder = node.builder
    context = node.context
    body = node.attrs["body"]
    context.ask_for(node.input(1), unless_data=True)
    limit = (
        checked_count(node.sizes(0)[0], "iterations")
        if node.has(0) and not node.has(1)
        else _max_iterations(node)
    )
    running: OnnxValue = node.input(1) if node.has(1) else np.array(True)
    states = node.inputs[2:]
    rows = []
    flags = []
    for number in range(limit):
        is_sure = isinstance(running, np.ndarray)
        if isinstance(running, np.ndarray) and not running.item():
            break
        if number == MAX_ITEMS or (not is_sure and limit > MAX_ITEMS):
            raise Error(f"it needs a trip count of at most {MAX_ITEMS} that is known when compiling")
        flags.append(reshaped(builder, context.tensor(running), []))
        with context.only_if(*([] if is_sure else flags[-1:])):
            keeps_going, *results = node.call_graph(body, [np.array(number, np.int64), running, *states])
        rows.append(results[len(states) :])
        if not is_sure:
            keeps_going = builder.emit(relax.op.logical_and(flags[-1], context.tensor(keeps_going)))
            results = [_chosen(node, flags[-1], new, old) for new, old in zip(results, states, strict=False)]
        states = results[: len(states)]
        running = keeps_going if node.has(1) else running
    scans = [
        _collected(node, output, [row[i] for row in rows], 0)
        for i, output in enumerate(body.output[1 + len(states) :])
    ]
    if scans and any(isinstance(flag, relax.Var) for flag in flags):
        count = relax.op.sum(relax.op.astype(stacked(node, flags, 0), "int64"), keepdims=True)
        (iterations,) = sizes_from(builder, builder.emit(count))
        scans = [slice_axis(builder, scan, 0, 0, iterations) for scan in scans]
    return [*states, *scans]


def _max_iterations(node: Node) -> int:
    """An upper bound on the iterations. A condition may end the loop long before a huge trip count does."""
    limit = node.sizes(0)[0] if node.has(0) else MAX_ITEMS + 1
    return min(limit, MAX_ITEMS + 1) if isinstance(limit, int) else checked_count(limit, "iterations")


def _chosen(node: Node, flag: Expr, new: OnnxValue, old: OnnxValue) -> Expr:
    kept = node.context.tensor(old)
    return node.builder.emit(
        relax.op.where(flag, node.context.conformed(node.context.tensor(new), sizes(kept)), kept)
    )


def _collected(node: Node, declared: onnx.ValueInfoProto, parts: list[OnnxValue], axis: int) -> Expr:
    if parts:
        return emitted(node.builder, stacked(node, parts, axis))
    tensor = declared.type.tensor_type
    shape = [dim.dim_value for dim in tensor.shape.dim]
    shape.insert(checked_axis(axis, len(shape) + 1), 0)
    return node.builder.emit(relax.op.zeros(shape, checked_dtype(tensor.elem_type)))


def _item(node: Node, value: OnnxValue, axis: int, position: int) -> Expr:
    part = slice_axis(node.builder, node.context.tensor(value), axis, position, position + 1)
    return node.builder.emit(relax.op.squeeze(part, [axis]))


@converts("Scan")
def _scan(node: Node) -> Result:
    if node.opset >= 9:
        return _scanned(node, node.inputs, "scan_input_directions")
    node.refuse(inputs=[0])
    images = range(checked_count(node.shape(1)[0], "batch elements"))
    rows = [
        _scanned(node, [_item(node, value, 0, i) for value in node.inputs[1:]], "directions") for i in images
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
    lengths = {checked_count(shape_of_value(value)[axis], "steps") for value, axis, _ in scanned}
    if len(lengths) != 1:
        raise Error(f"its scanned inputs have the lengths {sorted(lengths)}, which differ")
    (length,), rows = lengths, []
    for step in range(length):
        items = [
            _item(node, value, axis, length - 1 - step if back else step) for value, axis, back in scanned
        ]
        results = node.call_graph(body, [*states, *items])
        states = results[: len(states)]
        rows.append(results[len(states) :])
    outputs = enumerate(zip(body.output[len(states) :], output_axes, output_backwards, strict=False))
    scans = [
        _collected(node, declared, [row[i] for row in rows[:: -1 if back else 1]], axis)
        for i, (declared, axis, back) in outputs
    ]
    return [*states, *scans]
