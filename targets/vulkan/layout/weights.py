"""Rewrites the weights of matmuls and convolutions as `unpack(stop_lift_params(pack(weight)))`.

The graph keeps its meaning. Packing then leaves the run with the other weight transforms, and the
unpacking is an index map that folds into the kernel's loads.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tvm
from tvm import relax, te, tirx

from relax_passes.exprs import relax_functions
from relax_passes.rewrite import Graph, Node
from targets.vulkan.device import DeviceClass, DeviceInfo
from targets.vulkan.kernels import winograd
from targets.vulkan.kernels.catalog import find_anchor
from targets.vulkan.kernels.convolution import Axes, Convolution
from targets.vulkan.kernels.family import dtype_of, has_known_layout, shape_of
from targets.vulkan.kernels.operands import replaced
from targets.vulkan.kernels.tir import LANES, ceil_div, round_up, typical_product
from targets.vulkan.layout.ahead_of_time import known_ahead

# On an unpacking function: the shape up to which it may be read, giving zeros past its own.
ZERO_PADDED_SHAPE = "vulkan.zero_padded_shape"
# Output channels that lie side by side: a cache line of float32, whatever the kernel's tile.
_PANEL = {DeviceClass.CPU: 16, DeviceClass.DESKTOP: 32, DeviceClass.MOBILE: 32}
_CONVOLUTIONS = {f"nn.conv{rank}d{kind}" for rank in (1, 2, 3) for kind in ("", "_transpose")}


def PackWeights(device: DeviceInfo, lift_params: bool) -> tvm.transform.Pass:
    """Packs constant weights and, if they will be lifted, those that are parameters."""

    def transform(mod: tvm.IRModule, _context: tvm.transform.PassContext) -> tvm.IRModule:
        builder = relax.BlockBuilder(mod.clone())
        for name, func in relax_functions(mod).items():
            graph = Graph(func)
            is_known, packer = known_ahead(func, graph, lift_params), _Packer(builder, graph, device)
            for node in list(graph.body.nodes()):
                if (node.op == "matmul" or node.op in _CONVOLUTIONS) and not is_known(node):
                    weight = node.operands[1]
                    is_fixed = has_known_layout(weight.expr) and all(
                        isinstance(n, int) for n in weight.shape or ()
                    )
                    if is_known(weight) and is_fixed and has_known_layout(node.var):
                        packer.rewrite(node)
            builder.update_func(mod.get_global_var(name), graph.to_function())
        return builder.get()

    return tvm.transform.module_pass(transform, opt_level=0, name="PackWeights")


def winograd_tile(convolution: Convolution, device: DeviceInfo) -> int | None:
    """The outputs along each side of a Winograd tile, or None where direct convolution is better."""
    is_plain = convolution.strides == convolution.dilation == [1, 1] and convolution.groups == 1
    if not is_plain or convolution.window != [winograd.WINDOW] * 2 or convolution.dtype != "float32":
        return None
    if min(convolution.inputs_each, convolution.outputs_each) < _WINOGRAD_CHANNELS[device.device_class]:
        return None
    images, sizes = convolution.shape[convolution.axes.outer], convolution.output_sizes
    # Each transformed weight must be used by enough tiles to repay its being larger.
    for tile in (4, 2):
        tiles = typical_product([images, *(ceil_div(size, tile) for size in sizes)])
        scratch = 4 * (tile + 2) ** 2 * tiles * max(convolution.inputs_each, convolution.outputs_each)
        if tiles >= _WINOGRAD_TILES and scratch <= device.max_storage_buffer_bytes // 2:
            return tile
    return None


_WINOGRAD_TILES = 32
_WINOGRAD_CHANNELS = {DeviceClass.CPU: 64, DeviceClass.DESKTOP: 64, DeviceClass.MOBILE: 32}


class _Packer:
    def __init__(self, builder: relax.BlockBuilder, graph: Graph, device: DeviceInfo) -> None:
        self._builder, self._graph, self._device = builder, graph, device
        self._unpacked: dict[tuple[object, ...], relax.Expr] = {}

    def rewrite(self, node: Node) -> None:
        call = node.value
        data, weight = call.args
        anchor = find_anchor(call)
        if node.op == "matmul":
            if anchor is None:
                return
            rank = len(shape_of(weight))
            self._swap_weight(node, rank - 1, rank - 2)
        elif type(anchor) is Convolution and (tile := winograd_tile(anchor, self._device)):
            transformed = self._bind(node, _winograd_weight(weight, anchor.weight_axes, tile))
            packed = self._packed(node, transformed, 2, 1, pads_depth=True)
            self._graph.replace(node, winograd.placeholder(call, packed, anchor.padding))
        elif call.attrs.kernel_layout.isalpha():
            axes = Axes.parse(call.attrs.kernel_layout, "O", "I")
            self._swap_weight(node, axes.outer, axes.channel, pads_depth=anchor is not None)

    def _swap_weight(self, node: Node, columns: int, depth: int, pads_depth: bool = True) -> None:
        call = node.value
        weight = self._packed(node, call.args[1], columns, depth, pads_depth)
        self._graph.replace(node, relax.Call(call.op, [call.args[0], weight], call.attrs, call.ty_args))

    def _bind(self, place: Node, expr: relax.Expr) -> relax.Expr:
        return self._graph.bind_before(place, expr)

    def _packed(
        self, place: Node, weight: relax.Expr, columns: int, depth: int, pads_depth: bool
    ) -> relax.Expr:
        key = (weight, place.block, columns, depth, pads_depth)
        if key not in self._unpacked:
            panels = _Panels(shape_of(weight), columns, depth, pads_depth, _PANEL[self._device.device_class])
            packed = self._bind(place, self._builder.call_te(panels.pack, weight))
            kept = self._bind(place, relax.op.builtin.stop_lift_params(packed))
            attributes = {ZERO_PADDED_SHAPE: panels.padded_shape}
            self._unpacked[key] = self._bind(
                place, self._builder.call_te(panels.unpack, kept, primfunc_attrs=attributes)
            )
        return self._unpacked[key]


class _Panels:
    """A weight stored as [panel of columns, other axes, depth, column within the panel]."""

    def __init__(self, shape: Sequence[int], columns: int, depth: int, pads_depth: bool, widest: int) -> None:
        self._shape, self._columns = shape, columns
        self._width = min(widest, round_up(shape[columns], 2 * LANES))
        self._middle = [axis for axis in range(len(shape)) if axis not in (columns, depth)] + [depth]
        self.padded_shape = replaced(shape, columns, round_up(shape[columns], self._width))
        if pads_depth:
            self.padded_shape[depth] = round_up(shape[depth], LANES)

    def pack(self, weight: te.Tensor) -> te.Tensor:
        def element(panel: tirx.Var, *rest: tirx.Var) -> tvm.ir.Expr:
            by_axis = {
                **dict(zip(self._middle, rest, strict=False)),
                self._columns: panel * self._width + rest[-1],
            }
            at = [by_axis[axis] for axis in range(len(self._shape))]
            inside = tirx.all(*(position < size for position, size in zip(at, self._shape, strict=True)))
            return tirx.if_then_else(inside, weight(*at), tirx.const(0, weight.dtype))

        padded = self.padded_shape
        shape = [padded[self._columns] // self._width, *(padded[axis] for axis in self._middle), self._width]
        return te.compute(shape, lambda *at: element(*at), name="packed")

    def unpack(self, packed: te.Tensor) -> te.Tensor:
        def element(*at: tirx.Var) -> tvm.ir.Expr:
            column = at[self._columns]
            return packed(column // self._width, *(at[axis] for axis in self._middle), column % self._width)

        return te.compute(self._shape, element, name="unpacked")


def _winograd_weight(weight: relax.Expr, axes: Axes, tile: int) -> relax.Expr:
    shape, side = shape_of(weight), winograd.transforms(tile)[1]
    inputs, outputs = shape[axes.channel], shape[axes.outer]
    taps = relax.op.permute_dims(weight, [*axes.spatial, axes.channel, axes.outer])
    both_sides = relax.const(np.kron(side, side).astype(dtype_of(weight)))
    points = relax.op.matmul(both_sides, relax.op.reshape(taps, [winograd.WINDOW**2, inputs * outputs]))
    return relax.op.reshape(points, [len(side) ** 2, inputs, outputs])
