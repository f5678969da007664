"""Cuts each weight that is too large for one binding into pieces, and its readers with it."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
import tvm
from tvm import relax

from relax_passes.ir.rewrite import Graph, Node, function_pass
from relax_passes.ir.sizes import is_fixed
from relax_passes.operators.grouped_weights import Grouping, dequantize
from targets.vulkan.compiler.graph.ahead_of_time import WeightSource, known_ahead, permutation
from targets.vulkan.compiler.graph.products import experts_of, with_experts
from targets.vulkan.device.info import MAX_ELEMENTS, DeviceInfo

# The share of a binding that a weight may fill, which leaves room for the padding that packing adds.
_USABLE_SHARE = 15 / 16
_WHOLE_PANELS = 32


def SplitLargeWeights(device: DeviceInfo, lift_params: bool) -> tvm.transform.Pass:
    def edit(_name: str, graph: Graph) -> None:
        is_known = known_ahead(graph, lift_params)
        cutter = _Cutter(graph, device.max_storage_buffer_bytes)

        def is_weight(node: Node) -> bool:
            return is_known(node) or is_known(WeightSource.of(graph, node).root)

        for node in list(graph.body.nodes()):
            if node.is_removed or not node.operands or node.op in ("alias", "tuple_item") or is_weight(node):
                continue
            large = [i for i, each in enumerate(node.operands) if cutter.is_large(each) and is_weight(each)]
            if (experts := experts_of(graph, node)) and is_weight(experts) and cutter.is_large(experts):
                graph.replace(node, cutter.by_experts_rows(node, experts))
            elif large:
                graph.replace(node, cutter.rewritten(node, large))

    return function_pass("SplitLargeWeights", edit)


class _Cutter:
    def __init__(self, graph: Graph, limit: int) -> None:
        self._graph, self._limit = graph, limit
        self._pieces: dict[tuple[object, ...], list[relax.Expr]] = {}

    def is_large(self, weight: Node) -> bool:
        return _bytes(weight) > self._max_bytes(weight) and _bytes(weight) > self._max_compact_bytes(weight)

    def _max_bytes(self, weight: Node, stored_bits: int = 0) -> int:
        """The largest weight that one binding holds and 32-bit indices reach, if it is stored so narrow."""
        itemsize = tvm.DataType(weight.dtype or "uint8").itemsize
        limit = self._limit * 8 * itemsize // stored_bits if stored_bits else self._limit
        return int(_USABLE_SHARE * min(limit, MAX_ELEMENTS * itemsize))

    def _max_compact_bytes(self, weight: Node) -> int:
        source = WeightSource.of(self._graph, weight)
        stored_bits = (
            source.grouping.bits if source.grouping else 8 * tvm.DataType(source.root.dtype).itemsize
        )
        return self._max_bytes(weight, stored_bits)

    def rewritten(self, node: Node, large: list[int]) -> relax.Expr:
        call = node.value

        def with_arguments(changed: dict[int, relax.Expr]) -> relax.Expr:
            arguments = [changed.get(i, argument) for i, argument in enumerate(call.args)]
            return relax.Call(call.op, arguments, call.attrs, call.ty_args)

        if large == [1] and (axes := _output_axes(node)):
            pieces = self._cut(node, node.operands[1], axes[0])
            results = [self._graph.bind_before(node, with_arguments({1: piece})) for piece in pieces]
            return relax.op.concat(results, axes[1])
        if large == [0] and node.op == "take" and node.attrs.mode != "nan":
            return self._take(node)
        return with_arguments({i: self._rejoined(node, node.operands[i]) for i in large})

    def by_experts_rows(self, node: Node, experts: Node) -> relax.Expr:
        products = [with_experts(self._graph, node, piece) for piece in self._cut(node, experts, 1)]
        return relax.op.concat([self._graph.bind_before(node, product) for product in products], 2)

    def _cut(self, place: Node, weight: Node, axis: int, compact: bool = True) -> list[relax.Expr]:
        """Cut a weight along `axis`. `compact` pieces fit a binding only in the form in which they come.

        It looks through transposes and casts, so that a table and the matmul that is tied to it have the same
        pieces.
        """
        if weight.op == "permute_dims":
            order = permutation(weight)
            pieces = self._cut(place, weight.operands[0], order[axis], compact)
            return [self._graph.bind_before(place, relax.op.permute_dims(piece, order)) for piece in pieces]
        source = WeightSource.of(self._graph, weight)
        compact = compact and not (source.grouping and source.grouping.axis == source.order[axis])
        if compact and source.root is not weight:
            pieces = self._cut(place, weight.operands[0], axis)
            return [self._graph.bind_before(place, relax.op.astype(piece, weight.dtype)) for piece in pieces]
        grouping = source.grouping if compact else None
        key = (weight.expr, place.block, axis, grouping)
        if key not in self._pieces:
            size = int((weight.shape or [])[axis])
            max_bytes = self._max_compact_bytes(weight) if compact else self._max_bytes(weight)
            max_length = max(1, max_bytes // (_bytes(weight) // size))
            step = max_length - max_length % _WHOLE_PANELS or max_length
            starts = range(0, size, step)
            self._pieces[key] = [self._slice(place, weight, grouping, axis, i, i + step) for i in starts]
        return self._pieces[key]

    def _slice(
        self, place: Node, weight: Node, grouping: Grouping | None, axis: int, start: int, end: int
    ) -> relax.Expr:
        """A slice of a weight. With a `grouping`, it is the stored tensors that are sliced."""
        bind = partial(self._graph.bind_before, place)
        tensors = weight.value.args[1].fields if grouping else [weight.expr]
        slices = [bind(relax.op.strided_slice(tensor, [axis], [start], [end])) for tensor in tensors]
        return bind(dequantize(self._graph.builder, slices, grouping)) if grouping else slices[0]

    def _take(self, node: Node) -> relax.Expr:
        table, op = node.operands[0], relax.op
        axis = int(node.attrs.axis or 0) % table.ndim
        indices = self._graph.bind_before(node, op.astype(node.value.args[1], "int64"))
        if node.attrs.mode != "clip":
            size = relax.const((table.shape or [])[axis], "int64")
            indices = self._graph.bind_before(node, op.floor_mod(indices, size))
        trailing = list(range(axis + 1 - table.ndim, 0))
        spread = self._graph.bind_before(node, op.expand_dims(indices, trailing)) if trailing else indices
        result, start = None, 0
        for piece in self._cut(node, table, axis):
            first = relax.const(start, "int64")
            rows = op.take(piece, op.subtract(indices, first), axis, mode="clip")
            result = rows if result is None else op.where(op.less(spread, first), result, rows)
            start += int(piece.ty.shape.values[axis])
        return result

    def _rejoined(self, place: Node, weight: Node) -> relax.Expr:
        """The weight as a concatenation of its pieces, which folds into the reader's loads."""
        axis = int(np.argmax(weight.shape or []))
        pieces = [
            relax.op.builtin.stop_lift_params(piece)
            for piece in self._cut(place, weight, axis, compact=False)
        ]
        return relax.op.concat([self._graph.bind_before(place, piece) for piece in pieces], axis)


def _bytes(weight: Node) -> int:
    shape = weight.shape
    if not shape or not weight.dtype or not is_fixed(*shape):
        return 0
    return math.prod(shape) * tvm.DataType(weight.dtype).itemsize


def _output_axes(node: Node) -> tuple[int, int] | None:
    """The axis of the weight, and that of the result, which count a product's output channels."""
    if node.op == "matmul" and node.operands[1].ndim >= 2:
        return node.operands[1].ndim - 1, node.ndim - 1
    if node.op.startswith("nn.conv") and int(node.attrs.groups) == 1 and node.attrs.kernel_layout.isalpha():
        return node.attrs.kernel_layout.index("O"), node.attrs.out_layout.index("C")
    return None
