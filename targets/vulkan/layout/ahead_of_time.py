"""Which values are computed before the run, so that preparing them costs nothing."""

from __future__ import annotations

from collections.abc import Callable

from tvm import relax

from relax_passes.lift_params import weight_only_vars
from relax_passes.rewrite import Graph, Node


def known_ahead(func: relax.Function, graph: Graph, lift_params: bool) -> Callable[[Node], bool]:
    """A test for values made of constants alone or, when lifting, of constants and weights."""
    constants: set[relax.Var] = set()
    for node in graph.body.nodes():
        is_folded = node.block is not None and node.block.is_dataflow and node.op not in ("", "match_cast")
        if is_folded and not node.symbols and all(read.var in constants for read in node.reads):
            constants.add(node.var)
    known = constants | (weight_only_vars(func) if lift_params else set())
    return lambda node: node.op == "const" or node.var in known
