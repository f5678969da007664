"""The pass that replaces each group of operators by a call to its kernel."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import tvm
from tvm import relax, tirx

from relax_passes.ir import provenance
from relax_passes.ir.exprs import same_size
from relax_passes.ir.multi_dispatch import MULTI_DISPATCH
from relax_passes.ir.rewrite import Graph, function_pass
from relax_passes.ir.search import contains
from targets.vulkan.compiler.fusion.assembly import GroupKernel
from targets.vulkan.compiler.fusion.channels import choose_packed
from targets.vulkan.compiler.fusion.choices import choose
from targets.vulkan.compiler.fusion.grouping import Group, find_groups
from targets.vulkan.compiler.fusion.sameness import kernel_key
from targets.vulkan.compiler.kernels.family import dtype_of, shape_of
from targets.vulkan.compiler.kernels.operands import storage_order
from targets.vulkan.compiler.kernels.scenario import SizeHints
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.device.records import Records
from targets.vulkan.errors import UnsupportedError


def BuildKernels(
    device: DeviceInfo, typical: Mapping[str, int] | None, records: Records
) -> tvm.transform.Pass:
    def edit(_name: str, graph: Graph) -> None:
        hints = SizeHints.for_inputs((param.var for param in graph.params), typical)
        kernels = group_kernels(graph, device, hints)
        provenance.fill_gaps(node.var for node in graph.body.nodes() if node.var is not None)
        nodes = [_nodes_of(kernel.group) for kernel in kernels]
        # All are built before the graph changes under them.
        keys = list(map(kernel_key, kernels))
        built: dict[Hashable, tuple[tvm.ir.GlobalVar, list[Any]]] = {}
        for kernel, key in zip(kernels, keys, strict=True):
            if key not in built:
                func, scalars = kernel.build(choose(kernel, device, hints, records))
                built[key] = graph.builder.add_func(func, kernel.name), scalars
        stored: dict[relax.Expr, relax.Var] = {}
        for kernel, key, names in zip(kernels, keys, nodes, strict=True):
            _replace_group(graph, kernel, *built[key], stored)
            provenance.assign(stored.get(kernel.result, kernel.result), names)

    return function_pass("BuildKernels", edit)


def group_kernels(graph: Graph, device: DeviceInfo, hints: SizeHints) -> list[GroupKernel]:
    groups = find_groups(graph.builder.get(), graph, device, hints)
    packed = choose_packed(groups)
    return [GroupKernel(group, packed) for group in groups if not _is_view(group, packed)]


def RefuseUnscheduled() -> tvm.transform.Pass:
    """The pass that refuses TIR without thread bindings.

    A loop nest without threads would run on the host, and read device handles as memory.
    """

    def check(mod: tvm.IRModule, _context: tvm.transform.PassContext) -> tvm.IRModule:
        for variable, func in mod.functions.items():
            if _is_unscheduled(func):
                raise UnsupportedError(
                    f"Neither our kernels nor TVM's schedules can run '{variable.name_hint}' on a device. "
                    "Write it with other operators, or bind its loops to threads yourself."
                )
        return mod

    return tvm.transform.module_pass(check, opt_level=0, name="RefuseUnscheduled")


def _nodes_of(group: Group) -> tuple[str, ...]:
    """The model's nodes in a group. Index maps come last, since they say least about it."""
    operators = sorted(group.operators, key=lambda operator: operator.node.var in group.maps)
    return provenance.nodes_of(*(operator.node.var for operator in operators))


def _is_unscheduled(func: Any) -> bool:
    if (
        not isinstance(func, tirx.PrimFunc)
        or func.attrs.get("tirx.is_host_func")
        or func.attrs.get(MULTI_DISPATCH)
    ):
        return False
    takes_tensors = any(map(tirx.is_buffer_var, func.params))
    return takes_tensors and not contains(func.body, tirx.IterVar, lambda axis: axis.thread_tag)


def _replace_group(
    graph: Graph,
    kernel: GroupKernel,
    callee: tvm.ir.GlobalVar,
    scalars: list[Any],
    stored: dict[relax.Expr, relax.Var],
) -> None:
    """Replace a group by the call to its kernel.

    `stored` holds the packed form of each earlier result that has one.
    """
    node, result = kernel.group.root.node, kernel.result
    arguments = [*(stored.get(tensor, tensor) for tensor in kernel.tensors), *scalars]
    result_type = relax.TensorType(kernel.stored_shape(result), dtype_of(result), result.ty.vdevice)
    call = relax.call_tir(callee, arguments, result_type)
    if kernel.packed_axis is None:
        graph.replace(node, call)
        return
    # The unpacking keeps the graph valid until the last reader has its own kernel.
    graph.replace(node, _unpacked(call, result, kernel.packed_axis))
    stored[result] = node.inserted[0].var


def _unpacked(stored: relax.Expr, logical: relax.Var, axis: int) -> relax.Expr:
    shape = shape_of(logical)
    ordered = relax.op.permute_dims(stored, np.argsort(storage_order(len(shape), axis)).tolist())
    return relax.op.strided_slice(ordered, [axis], [0], [shape[axis]])


def _is_view(group: Group, packed: dict[relax.Var, int]) -> bool:
    """Whether the group is a lone reshape, which a later pass turns into a view."""
    root = group.root
    if len(group.operators) > 1 or root.func is None or not isinstance(root.node.var, relax.DataflowVar):
        return False
    is_plain = not any(tensor in packed for tensor in (root.node.var, *root.inputs))
    if not is_plain or len(root.tensors) != 1:
        return False
    # TVM's test fails on some other operators with symbolic sizes, such as a tile.
    before, after = (math.prod(shape_of(tensor)) for tensor in (root.tensors[0], root.node.var))
    try:
        return same_size(before, after) and relax.analysis.has_reshape_pattern(root.func)
    except tvm.error.InternalError:
        # It also gives up on some true reshapes, of sizes such as 3 * n - 4. A kernel copies those.
        return False
