"""The operators that gain from narrow types: matmuls, convolutions and large embedding tables."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tvm import relax

from relax_passes.ir.exprs import attributes, op_name
from relax_passes.ir.rewrite import Graph, Node
from relax_passes.ir.sizes import is_fixed
from relax_passes.operators.grouped_matmul import routed_call, routed_operands
from targets.vulkan.compiler.graph.ahead_of_time import WeightSource

_PRODUCTS = {"matmul", *(f"nn.conv{rank}d{kind}" for rank in (1, 2, 3) for kind in ("", "_transpose"))}
# Smaller tables, such as those of positions, cost little memory.
_LARGE_TABLE = 1 << 20


def is_product(node: Node) -> bool:
    return node.op in _PRODUCTS


def experts_of(graph: Graph, node: Node) -> Node | None:
    """The stack of matrices, if the node is the product of a mixture of experts."""
    operands = routed_operands(graph.builder.get(), node.value) if node.op == "call_tir" else None
    return graph.node_of(operands[1]) if operands else None


def with_experts(graph: Graph, product: Node, experts: relax.Expr) -> relax.Call:
    rows, _, chosen = product.value.args[1].fields[:3]
    return routed_call(graph.builder, [rows, experts, chosen])


def product_like(call: relax.Call, a: relax.Expr, b: relax.Expr, dtype: str, **changed: Any) -> relax.Call:
    """The same matmul or convolution of other operands, summed in `dtype`."""
    name = op_name(call)
    operator = relax.op.matmul if name == "matmul" else getattr(relax.op.nn, name.removeprefix("nn."))
    return operator(a, b, **{**attributes(call), **changed, "out_dtype": dtype})


def is_table_lookup(graph: Graph, node: Node, is_known: Callable[[Node], bool]) -> bool:
    if node.op != "take" or node.attrs.axis != 0:
        return False
    table, shape = WeightSource.of(graph, node.operands[0]), node.operands[0].shape or []
    if not is_known(table.root) or len(shape) != 2 or not is_fixed(*shape):
        return False
    return math.prod(shape) >= _LARGE_TABLE or table.grouping is not None
