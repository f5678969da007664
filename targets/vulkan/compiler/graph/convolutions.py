"""Chooses each convolution's algorithm. For Winograd's, it also transforms the weight."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import tvm
from tvm import relax

from relax_passes.ir.rewrite import Graph, function_pass
from targets.vulkan.compiler.graph.ahead_of_time import has_fixed_weight, known_ahead
from targets.vulkan.compiler.kernels import winograd
from targets.vulkan.compiler.kernels.algorithms import choose_algorithm
from targets.vulkan.compiler.kernels.catalog import find_anchor
from targets.vulkan.compiler.kernels.convolution import Axes, Convolution
from targets.vulkan.compiler.kernels.family import dtype_of, shape_of
from targets.vulkan.compiler.kernels.scenario import SizeHints
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.device.records import Records


def ChooseWinograd(
    device: DeviceInfo, lift_params: bool, typical: Mapping[str, int] | None, records: Records
) -> tvm.transform.Pass:
    """The pass that picks Winograd convolutions.

    Only a weight that is known before the run is worth transforming.
    """

    def edit(_name: str, graph: Graph) -> None:
        # Nothing is lifted out of a branch.
        nodes = [node for block in graph.body.blocks for node in block.live_nodes() if node.op == "nn.conv2d"]
        if not nodes:
            return
        hints = SizeHints.for_inputs((param.var for param in graph.params), typical)
        is_known = known_ahead(graph, lift_params)
        for node in nodes:
            call, anchor = node.value, find_anchor(node.value)
            if (
                type(anchor) is not Convolution
                or is_known(node)
                or not has_fixed_weight(graph, node, is_known)
            ):
                continue
            if tile := choose_algorithm(anchor, device, hints, records):
                weight = graph.bind_before(node, _winograd_weight(call.args[1], anchor.weight_axes, tile))
                graph.replace(node, winograd.placeholder(call, weight, anchor.padding))

    return function_pass("ChooseWinograd", edit)


def _winograd_weight(weight: relax.Expr, axes: Axes, tile: int) -> relax.Expr:
    shape = shape_of(weight)
    side = winograd.transforms(tile)[1]
    inputs, outputs = shape[axes.channel], shape[axes.outer]
    taps = relax.op.permute_dims(weight, [*axes.spatial, axes.channel, axes.outer])
    both_sides = relax.const(np.kron(side, side).astype(dtype_of(weight)))
    points = relax.op.matmul(both_sides, relax.op.reshape(taps, [winograd.WINDOW**2, inputs * outputs]))
    return relax.op.reshape(points, [len(side) ** 2, inputs, outputs])
