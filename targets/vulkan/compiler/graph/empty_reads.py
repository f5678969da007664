"""Makes a run fail where an operator would take an element from an empty tensor.

No index into such a tensor is in range, so neither wrapping nor clamping could keep the read inside it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from relax_passes.ir.exprs import Size, shape_of
from relax_passes.ir.rewrite import Graph, Node, function_pass
from relax_passes.ir.run_time import Check
from relax_passes.ir.statements import index
from targets.vulkan.compiler.kernels.formula import Applied, Formula, operator_name
from targets.vulkan.compiler.kernels.tir import Buffer, Expr


def RefuseEmptyReads() -> tvm.transform.Pass:
    """The pass that adds these checks to a legalized module.

    The families' own operators read nothing of an empty operand.
    """

    def edit(_name: str, graph: Graph) -> None:
        mod = graph.builder.get()
        read_formula = cache(lambda function: Formula.read(mod[function]))
        for node in list(graph.body.nodes()):
            if node.op != "call_tir" or node.shape is None or not _may_lack_elements(node):
                continue
            function = node.value.args[0]
            if formula := read_formula(function):
                applied = Applied.at(node.value, mod[function], formula)
                _require_elements(graph, node, applied, operator_name(function.name_hint))

    return function_pass("RefuseEmptyReads", edit)


def _may_lack_elements(node: Node) -> bool:
    """A quick test of whether an input may be empty while the result is not. Few operators pass it."""
    shapes = [shape_of(argument.ty) for argument in node.value.args[1].fields]
    is_known = all(
        shape is not None or tvm.ir.is_prim_expr(argument)
        for shape, argument in zip(shapes, node.value.args[1].fields, strict=True)
    )
    return is_known and any(_doubtful(shape or (), node.shape or ()) for shape in shapes)


def _doubtful(sizes: Sequence[Size], extents: Sequence[Size]) -> list[Size]:
    """The sizes that may be 0 while no extent is."""
    if any(isinstance(extent, int) and extent == 0 for extent in extents):
        return []
    may_be_zero = [size for size in sizes if not isinstance(size, int) or size == 0]
    return [size for size in may_be_zero if not any(tvm_ffi.structural_equal(size, e) for e in extents)]


def _require_elements(graph: Graph, node: Node, applied: Applied, name: str) -> None:
    formula = applied.formula
    tensors = dict(zip(formula.inputs, applied.inputs, strict=True))
    for buffer, is_reduced in dict.fromkeys(_sure_reads(formula, formula.output)):
        extents = list(node.shape or ())
        if is_reduced and formula.reduction:
            reduced = formula.reduction[1].reduction_sizes
            extents += [formula.evaluate(size, applied.symbols, {}) for size in reduced]
        extents = [extent.value if isinstance(extent, tirx.IntImm) else extent for extent in extents]
        if doubtful := _doubtful(shape_of(tensors[buffer].ty) or (), extents):
            has_elements = tirx.all(*(index(size) > 0 for size in doubtful))
            reads_none = [index(extent) <= 0 for extent in extents if not isinstance(extent, int)]
            message = f"'{name}' would read an element of an empty tensor. Pass inputs that are not empty."
            check = Check.that(tirx.any(has_elements, *reads_none), message)
            graph.cast_before(node, *check.cast(partial(graph.name_before, node)))


def _sure_reads(formula: Formula, result: Buffer, is_reduced: bool = False) -> Iterator[tuple[Buffer, bool]]:
    """The inputs that each element of `result` reads, and whether it does so inside the reduction."""
    stage = formula.stages[result]
    is_reduced |= stage.initial is not None
    for buffer in _unguarded_sources(stage.value):
        if buffer not in formula.stages:
            yield buffer, is_reduced
        elif not buffer.same_as(result):
            yield from _sure_reads(formula, buffer, is_reduced)


def _unguarded_sources(value: Expr) -> list[Buffer]:
    sources: dict[Buffer, None] = {}

    def visit(part: Any) -> tvm_ffi.WalkResult | None:
        if isinstance(part, tvm.ir.TensorLoad):
            sources[part.source] = None
        elif getattr(part.op, "name", "").endswith("if_then_else"):
            sources.update(dict.fromkeys(_unguarded_sources(part.args[0])))
            return tvm_ffi.WalkResult.SKIP
        return None

    tvm_ffi.structural_walk(value, ((tvm.ir.TensorLoad, tvm.ir.Call), visit), order="pre")
    return list(sources)
