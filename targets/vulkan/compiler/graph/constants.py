"""Computes what depends on constants alone, such as the packing of a constant weight.

TVM's own folding builds each function apart, and tries its lowering of every other operator, which may fail.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import tvm
from tvm import relax

from relax_passes.ir.exprs import shape_of, substitute
from relax_passes.ir.multi_dispatch import MULTI_DISPATCH
from relax_passes.ir.rewrite import Graph, Node, function_pass
from targets import cpu
from targets.vulkan.compiler.graph.ahead_of_time import known_ahead

# A fill or a broadcast of more elements is cheaper to compute than to store.
_SMALL, _MAX_GROWTH = 4096, 4
_FUNCTION = "constants_of_the_module"


def FoldConstants() -> tvm.transform.Pass:
    """The constant folding pass, for a legalized module."""
    return function_pass("FoldConstants", lambda _name, graph: _fold(graph))


def arrays_of_constants(graph: Graph, nodes: Sequence[Node]) -> list[np.ndarray]:
    """The values of those `nodes` that are made of constants alone. The graph stays as it is."""
    is_constant = known_ahead(graph, lift_params=False)
    arrays, computed = [], []
    for node in dict.fromkeys(nodes):
        if (array := node.constant()) is not None:
            arrays.append(array)
        elif is_constant(node):
            computed.append(node)
    if not computed:
        return arrays
    needed, steps = set(computed), []
    for node in reversed(list(graph.body.nodes())):
        if node in needed:
            needed.update(node.reads)
            steps.append(node)
    return arrays + _compute(graph, steps[::-1], computed)


def _fold(graph: Graph) -> None:
    folded: dict[Node, None] = {}
    for block in graph.body.blocks:
        for node in block.live_nodes() if block.is_dataflow else ():
            is_constant = not node.symbols and all(read in folded for read in node.reads)
            if is_constant and _is_worth_folding(graph, node):
                folded[node] = None
    tensors = [node for node in folded if node.op != "const" and node.shape is not None]
    results = [n for n in tensors if any(user not in folded or user.shape is None for user in n.users)]
    if results and any(node.op == "call_tir" for node in folded):
        for node, array in zip(results, _compute(graph, list(folded), results), strict=True):
            if not node.is_removed:
                _replace_by_literal(graph, node, relax.const(array, node.dtype))


def _replace_by_literal(graph: Graph, node: Node, literal: relax.Expr) -> None:
    """Replace a node by a literal, also in the calls that read it, since kernels inline scalar literals."""
    graph.replace(node, literal)
    for user in list(node.users):
        if user.op == "call_tir":
            graph.replace(user, substitute(user.value, {node.var: literal}))


def _is_worth_folding(graph: Graph, node: Node) -> bool:
    if node.op != "call_tir":
        return node.op in ("const", "alias", "tuple_item")
    attributes = graph.builder.get()[node.value.args[0]].attrs
    if attributes.get("tirx.is_scheduled") and not attributes.get(MULTI_DISPATCH):  # written for the device
        return False
    is_packing = any(user.op == "builtin.stop_lift_params" for user in node.users)
    given = sum(_elements(argument.ty) for argument in node.value.args[1].fields)
    return is_packing or _elements(node.var.ty) <= max(_SMALL, _MAX_GROWTH * given)


def _elements(ty: tvm.ir.Type) -> int:
    if isinstance(ty, relax.TupleType):
        return sum(map(_elements, ty.fields))
    return math.prod(shape_of(ty) or ())


def _compute(graph: Graph, nodes: list[Node], results: list[Node]) -> list[np.ndarray]:
    output = relax.Tuple([node.var for node in results])
    variable = relax.Var("results", output.ty)
    bindings = [
        *(relax.VarBinding(node.var, node.value) for node in nodes),
        relax.VarBinding(variable, output),
    ]
    builder = relax.BlockBuilder(graph.builder.get().clone())
    body = builder.normalize(relax.SeqExpr([relax.DataflowBlock(bindings)], variable))
    builder.add_func(relax.Function([], body), _FUNCTION)
    return cpu.run(builder.get(), _FUNCTION, [])
