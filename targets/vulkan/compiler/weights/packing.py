"""Rewrites the weights of matmuls and convolutions as `unpack(stop_lift_params(pack(weight)))`.

The graph keeps its meaning. Packing then leaves the run with the other weight transforms, and the
unpacking is an index map that folds into the kernel's loads.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import tvm
from tvm import relax, te

from relax_passes.ir.rewrite import Graph, Node, function_pass
from relax_passes.ir.rewrite.repeats import RepeatedCalls
from relax_passes.operators.group_fitting import encode_groups, fit_groups
from relax_passes.operators.grouped_weights import SENSITIVE_WEIGHTS, Grouping
from targets.vulkan.compiler.graph.ahead_of_time import WeightSource, has_fixed_weight, known_ahead
from targets.vulkan.compiler.graph.products import experts_of, is_product, is_table_lookup, with_experts
from targets.vulkan.compiler.kernels import winograd
from targets.vulkan.compiler.kernels.catalog import find_anchor
from targets.vulkan.compiler.kernels.convolution import Axes
from targets.vulkan.compiler.kernels.family import shape_of
from targets.vulkan.compiler.kernels.operands import Indices
from targets.vulkan.compiler.kernels.tir import Expr
from targets.vulkan.compiler.weights.blocks import Blocks
from targets.vulkan.compiler.weights.encodings import (
    ZERO_PADDED_SHAPE,
    Grouped,
    Plain,
    elements_along_k,
)
from targets.vulkan.compiler.weights.panels import Panels
from targets.vulkan.compiler.weights.weight_range import check_constants
from targets.vulkan.device.info import DeviceClass, DeviceInfo
from targets.vulkan.plan.request import Precision

# The panel width in output channels (a cache line of float32, whatever the kernel's tile), and the bits that
# a thread loads at once. On a CPU driver neighbouring threads make up the vector.
_PANEL = {DeviceClass.CPU: (16, 32), DeviceClass.DESKTOP: (32, 128), DeviceClass.MOBILE: (32, 128)}
# The weights per quantization group, by the bits of each.
_GROUP_SIZE = {8: 64, 4: 32}
_MIN_QUANTIZED_K = 32


def PackWeights(device: DeviceInfo, lift_params: bool, precision: Precision) -> tvm.transform.Pass:
    """Packs constant weights and, if they will be lifted, those that are parameters."""

    def edit(_name: str, graph: Graph) -> None:
        _Packer(graph, known_ahead(graph, lift_params), device, precision).pack_all()

    return function_pass("PackWeights", edit)


class _Packer:
    def __init__(
        self,
        graph: Graph,
        is_known: Callable[[Node], bool],
        device: DeviceInfo,
        precision: Precision,
    ) -> None:
        self._graph, self._is_known, self._device, self._precision = graph, is_known, device, precision
        self._stored: dict[tuple[object, ...], tuple[Plain | Grouped | Blocks, list[relax.Expr]]] = {}
        self._tables: set[relax.Expr] = set()
        self._sensitive = set(map(str, (graph.to_function().attrs or {}).get(SENSITIVE_WEIGHTS, ())))
        self._quantized: list[Node] = []
        self._repeated = RepeatedCalls()

    def pack_all(self) -> None:
        graph = self._graph
        # Nothing is lifted out of a branch, so packing there would be done on every run.
        nodes = [
            node for block in graph.body.blocks for node in block.live_nodes() if not self._is_known(node)
        ]
        products = {
            node for node in nodes if is_product(node) and has_fixed_weight(graph, node, self._is_known)
        }
        lookups = (node for node in nodes if is_table_lookup(graph, node, self._is_known))
        tables = {node: WeightSource.of(graph, node.operands[0]) for node in lookups}
        multiplied = {WeightSource.of(graph, node.operands[1]).root.expr for node in products}
        self._tables = {table.root.expr for table in tables.values()}
        is_quantized = self._precision.weight_bits is not None
        for node in nodes:
            if node in products:
                self._pack_product(node)
            elif node.op == "call_dps_packed" and isinstance(find_anchor(node.value), winograd.Winograd):
                self._pack_transformed(node)
            elif experts := experts_of(graph, node):
                self._pack_experts(node, experts)
            # Rows are quicker to gather from the plain table, but that is not worth a second copy.
            elif (table := tables.get(node)) and (
                is_quantized or table.grouping or table.root.expr in multiplied
            ):
                self._swap(node, 0, n_axis=0, k_axis=1)
        if self._quantized:
            check_constants(graph, self._quantized, self._precision)

    def _pack_experts(self, node: Node, experts: Node) -> None:
        if self._is_known(WeightSource.of(self._graph, experts).root):
            packed = self._unpacked(node, experts, n_axis=1, k_axis=2, pads_k=True)
            self._graph.replace(node, with_experts(self._graph, node, packed))

    def _pack_transformed(self, node: Node) -> None:
        call = node.value
        data, weight, settings = call.args[1].fields
        packed = self._unpacked(node, self._graph.node_of(weight), n_axis=2, k_axis=1, pads_k=True)
        arguments = [call.args[0], relax.Tuple([data, packed, settings])]
        self._graph.replace(node, relax.Call(call.op, arguments, call.attrs, call.ty_args))

    def _pack_product(self, node: Node) -> None:
        call, anchor = node.value, find_anchor(node.value)
        if node.op == "matmul":
            if anchor is not None:
                self._swap(node, 1, n_axis=node.operands[1].ndim - 1, k_axis=node.operands[1].ndim - 2)
        elif call.attrs.kernel_layout.isalpha():
            axes = Axes.parse(call.attrs.kernel_layout, "O", "I")
            self._swap(node, 1, axes.outer, axes.channel, pads_k=anchor is not None)

    def _swap(self, node: Node, position: int, n_axis: int, k_axis: int, pads_k: bool = True) -> None:
        call, arguments = node.value, list(node.value.args)
        arguments[position] = self._unpacked(node, node.operands[position], n_axis, k_axis, pads_k)
        self._graph.replace(node, relax.Call(call.op, arguments, call.attrs, call.ty_args))

    def _unpacked(self, place: Node, weight: Node, n_axis: int, k_axis: int, pads_k: bool) -> relax.Expr:
        source = WeightSource.of(self._graph, weight)
        is_half = weight.dtype == "float16" and (bool(source.grouping) or self._precision.multiplies_halves)
        key = (source.root.expr, place.block, source.order[n_axis], source.order[k_axis], pads_k, is_half)
        if key not in self._stored:
            self._stored[key] = self._store(place, source, *key[2:])
        encoding, stored = self._stored[key]

        def in_root(at: Indices) -> list[Expr]:
            return [at[source.order.index(axis)] for axis in range(len(at))]

        def stage(name: str, element: Callable[[Indices], Expr]) -> Callable[[Indices], Expr]:
            tensor = te.compute(weight.shape, lambda *at: element(in_root(at)), name=name)
            return lambda at: tensor(*(at[axis] for axis in source.order))

        def unpack(*packed: te.Tensor) -> te.Tensor:
            read = encoding.reader(packed, stage)
            return te.compute(
                weight.shape, lambda *at: read(in_root(at)).astype(weight.dtype), name="unpacked"
            )

        attributes = {ZERO_PADDED_SHAPE: [encoding.panels.padded_shape[axis] for axis in source.order]}
        call = self._repeated.call(
            (encoding, weight.dtype, *source.order),
            stored,
            lambda: self._graph.builder.call_te(
                unpack, *stored, primfunc_attrs=attributes | encoding.attributes
            ),
        )
        return self._graph.bind_before(place, call)

    def _store(
        self, place: Node, source: WeightSource, n_axis: int, k_axis: int, pads_k: bool, is_half: bool
    ) -> tuple[Plain | Grouped | Blocks, list[relax.Expr]]:
        root = source.root
        builder = self._graph.builder
        shape = tuple(shape_of(source.root.expr))
        widest, load_bits = _PANEL[self._device.device_class]

        def bind(value: relax.Expr) -> relax.Expr:
            return self._graph.bind_before(place, value)

        def panels(bits: int) -> Panels:
            k_per_load = elements_along_k(bits, shape[k_axis], load_bits)
            return Panels(shape, n_axis, k_axis, pads_k, widest, k_per_load)

        encoding: Plain | Grouped | Blocks
        if source.grouping and source.grouping.axis == k_axis:
            layout, parts = panels(source.grouping.loaded_bits), list(root.value.args[1].fields)
            if source.grouping.block_format:
                encoding = Blocks(layout, source.grouping)
                parts *= len(encoding.packers)
            else:
                encoding = Grouped(layout, source.grouping, is_half)
        elif pads_k and (grouping := self._quantizing(root, k_axis, is_half)):
            affine = bind(fit_groups(builder, root.expr, grouping))
            codes = bind(encode_groups(builder, root.expr, affine, grouping))
            encoding, parts = Grouped(panels(grouping.bits), grouping, is_half), [codes, affine]
            self._quantized.append(root)
        else:
            # A weight that no GEMM kernel reads keeps neighbouring output channels adjacent.
            encoding, parts = Plain(panels(tvm.DataType(root.dtype).bits if pads_k else 32)), [root.expr]
        packed = [
            bind(self._repeated.call((encoding, "pack", i), [part], partial(builder.call_te, pack, part)))
            for i, (pack, part) in enumerate(zip(encoding.packers, parts, strict=True))
        ]
        return encoding, [bind(relax.op.builtin.stop_lift_params(tensor)) for tensor in packed]

    def _quantizing(self, root: Node, k_axis: int, is_half: bool) -> Grouping | None:
        bits = self._precision.weight_bits
        if bits is None or "float" not in root.dtype or shape_of(root.expr)[k_axis] < _MIN_QUANTIZED_K:
            return None
        # A language model loses most where its embeddings are coarse.
        bits = 8 if root.expr in self._tables or self._is_sensitive(root) else bits
        return Grouping(k_axis, bits, _GROUP_SIZE[bits], divisor=(1 << bits) - (not is_half))

    def _is_sensitive(self, weight: Node) -> bool:
        if weight.op == "param":
            return weight.var.name in self._sensitive
        return bool(self._sensitive) and any(map(self._is_sensitive, weight.reads))
