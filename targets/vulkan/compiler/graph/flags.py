"""Turns each check on data (`refuse_any`) into a kernel that sets a flag, and otherwise writes nothing."""

from __future__ import annotations

from functools import partial

import tvm
from tvm import relax

from relax_passes.ir.multi_dispatch import multi_dispatch_call
from relax_passes.ir.rewrite import Graph, Node, function_pass
from relax_passes.ir.run_time import Check
from relax_passes.ir.statements import for_each
from targets.vulkan.compiler.kernels.formula import Applied, Formula
from targets.vulkan.compiler.kernels.operands import buffer_operand
from targets.vulkan.compiler.kernels.tir import Buffer, assign, when
from targets.vulkan.errors import InputError


def SetFlags() -> tvm.transform.Pass:
    """The pass that turns checks into flag kernels, for a legalized module."""

    def edit(_name: str, graph: Graph) -> None:
        for node, check in _checks(graph):
            source = graph.node_of(check.subject).source
            if (known := source.constant()) is None:
                flagged = Check(_flag(graph, source.value), check.message)
                graph.cast_before(node, *flagged.cast(partial(graph.name_before, node)))
            elif known.any():
                raise InputError(check.message)
            graph.remove(node)

    return function_pass("SetFlags", edit)


def DropChecks() -> tvm.transform.Pass:
    """The pass that removes checks on data, which TVM's virtual machine would compute and never read."""

    def edit(_name: str, graph: Graph) -> None:
        for node, _ in _checks(graph):
            graph.remove(node)

    return function_pass("DropChecks", edit)


def _checks(graph: Graph) -> list[tuple[Node, Check]]:
    casts = (
        (node, Check.cast_from(graph.node_of(node.value).source.value))
        for node in graph.body.nodes()
        if node.op == "match_cast"
    )
    return [(node, check) for node, check in casts if check and check.is_on_data]


def _flag(graph: Graph, faults: relax.Call) -> relax.Expr:
    func = graph.builder.get()[faults.args[0]]
    formula = Formula.read(func)
    assert formula is not None, "a check is a formula for each element"
    applied = Applied.at(faults, func, formula)

    def body(*buffers: Buffer) -> None:
        *inputs, flag = buffers
        reads = [buffer_operand(buffer, buffer.shape).load for buffer in inputs]
        with for_each(list(faults.ty.shape.values)) as at, when(applied.value(at, reads)):
            assign(flag, [0], 1)

    call = multi_dispatch_call(graph.builder, "check", body, applied.inputs, [relax.TensorType([1], "int32")])
    return graph.builder.normalize(call)
