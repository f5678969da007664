"""Rewrites operators into the forms that fuse, or that fit the device."""

from __future__ import annotations

import numpy as np
import tvm
from tvm import relax, tirx

from relax_passes.ir.exprs import shape_of
from relax_passes.ir.multi_dispatch import multi_dispatch_call
from relax_passes.ir.rewrite import Graph, Node, function_pass
from relax_passes.ir.sizes import is_empty, is_fixed
from targets.vulkan.device.info import DeviceInfo

# Each element of a concatenation selects among all its parts, and drivers take very long over many.
_MAX_PARTS = 16


def Canonicalize(device: DeviceInfo) -> tvm.transform.Pass:
    def edit(_name: str, graph: Graph) -> None:
        for node in list(graph.body.nodes()):
            if node.is_removed or node.var is None:
                continue
            if _is_always_empty(node):
                graph.replace(node, _empty_like(graph, node))
            elif node.op == "tuple_item" and node.operands[0].op == "split":
                _split_as_slice(graph, node)
            elif node.op.startswith("nn.adaptive_avg_pool"):
                _global_pool_as_mean(graph, node)
            elif node.op == "concat":
                _concatenate_in_rounds(graph, node, min(device.max_storage_buffers - 1, _MAX_PARTS))
            elif node.op in ("multiply", "divide") and node.dtype.startswith("float"):
                _hide_zeros(graph, node)

    return function_pass("Canonicalize", edit)


def _is_always_empty(node: Node) -> bool:
    """Whether the node computes an empty tensor. TVM cannot schedule a loop of no iterations."""
    shape = node.shape or []
    is_computed = isinstance(node.value, relax.Call) and node.is_pure and node.op != "match_cast"
    return is_computed and is_empty(shape)


def _empty_like(graph: Graph, node: Node) -> relax.Expr:
    shape = node.shape or []
    if is_fixed(*shape):
        return relax.const(np.zeros(shape, node.dtype), node.dtype)
    return multi_dispatch_call(graph.builder, "empty", lambda _result: None, [], [node.var.ty])


def _hide_zeros(graph: Graph, node: Node) -> None:
    """Hide scalar zero operands from TVM.

    TVM folds a literal zero into its operator, so that infinity times zero would be zero.
    """
    is_zero = [
        operand.op == "const" and operand.ndim == 0 and operand.scalar() == 0 for operand in node.operands
    ]
    if any(is_zero):
        call = node.value
        arguments = [relax.op.flatten(a) if zero else a for a, zero in zip(call.args, is_zero, strict=True)]
        result = relax.Call(call.op, arguments)
        graph.replace(node, result if node.ndim else relax.op.reshape(result, []))


def _split_as_slice(graph: Graph, item: Node) -> None:
    split = item.operands[0]
    parts = [shape_of(part) or [] for part in split.var.ty.fields]
    if split.block is not item.block or not all(parts):
        return
    axis = int(split.attrs.axis) % item.ndim
    position, cuts = item.value.index, split.attrs.indices_or_sections
    first_size, size = parts[0][axis], parts[position][axis]
    if not is_fixed(first_size, size):
        return
    # Indices may go back, so the parts before this one do not tell where it starts.
    start = position * first_size if isinstance(cuts, tirx.IntImm) else max(0, int([0, *cuts][position]))
    graph.replace(item, relax.op.strided_slice(split.operands[0].expr, [axis], [start], [start + size]))


def _global_pool_as_mean(graph: Graph, pool: Node) -> None:
    layout, sizes = pool.attrs.layout, pool.attrs.output_size
    if sizes is not None and all(int(size) == 1 for size in sizes) and layout == pool.attrs.out_layout:
        axes = [axis for axis, letter in enumerate(layout) if letter in "DHW"]
        graph.replace(pool, relax.op.mean(pool.operands[0].expr, axes, keepdims=True))


def _concatenate_in_rounds(graph: Graph, concat: Node, max_parts: int) -> None:
    """Keeps each concatenation to `max_parts` parts."""
    parts, axis = list(getattr(concat.value.args[0], "fields", ())), concat.attrs.axis
    if len(parts) <= max_parts:
        return
    while len(parts) > max_parts:
        chunks = [parts[start : start + max_parts] for start in range(0, len(parts), max_parts)]
        parts = [
            graph.bind_before(concat, relax.op.concat(chunk, axis)) if len(chunk) > 1 else chunk[0]
            for chunk in chunks
        ]
    graph.replace(concat, relax.op.concat(parts, axis))
