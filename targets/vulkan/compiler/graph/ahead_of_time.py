"""Which values are computed before the run, so that preparing them costs nothing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tvm import relax

from relax_passes.ir.rewrite import Graph, Node
from relax_passes.ir.sizes import is_fixed
from relax_passes.operators.grouped_weights import Grouping, grouping_of
from relax_passes.passes.lift_params import weight_only_vars
from targets.vulkan.compiler.kernels.family import has_known_layout, shape_of


def known_ahead(graph: Graph, lift_params: bool) -> Callable[[Node], bool]:
    """A test for values made of constants alone or, when lifting, of constants and weights."""
    constants: set[relax.Var] = set()
    for node in graph.body.nodes():
        is_folded = node.block is not None and node.block.is_dataflow and node.op not in ("", "match_cast")
        if is_folded and not node.symbols and all(read.var in constants for read in node.reads):
            constants.add(node.var)
    known = constants | (weight_only_vars(graph.to_function()) if lift_params else set())
    return lambda node: node.op == "const" or node.var in known


@dataclass(frozen=True)
class WeightSource:
    """A weight as `root`, transposed and perhaps cast. Its readers can then share one stored copy."""

    root: Node
    # For each axis of the weight, that of the root.
    order: list[int]
    # For each axis of the weight, the root's axis that it comes from.
    grouping: Grouping | None

    @classmethod
    def of(cls, graph: Graph, weight: Node) -> WeightSource:
        root, order = weight, list(range(weight.ndim))
        while root.op == "permute_dims" or (root.op == "astype" and _keeps_the_weight(graph, root)):
            if root.op == "permute_dims":
                order = [permutation(root)[axis] for axis in order]
            root = root.operands[0]
        return cls(root, order, grouping_of(graph.builder, root.value))


def has_fixed_weight(graph: Graph, product: Node, is_known: Callable[[Node], bool]) -> bool:
    weight = product.operands[1]
    if not has_known_layout(product.var) or not has_known_layout(weight.expr):
        return False
    return is_fixed(*shape_of(weight.expr)) and is_known(WeightSource.of(graph, weight).root)


def permutation(transpose: Node) -> list[int]:
    return [int(axis) % transpose.ndim for axis in transpose.attrs.axes or reversed(range(transpose.ndim))]


def _keeps_the_weight(graph: Graph, cast: Node) -> bool:
    """Whether the cast can be left to a kernel's loader: it widens floats, or dequantizes to float16."""
    source = cast.operands[0]
    if cast.dtype == "float16":
        return WeightSource.of(graph, source).grouping is not None
    return cast.dtype == "float32" and source.dtype in ("float16", "bfloat16")
