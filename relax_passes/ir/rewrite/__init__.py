"""The one rewriting engine: a pass is a list of rules, and a rule is a pattern beside its replacement."""

from relax_passes.ir.rewrite.engine import Rule, function_pass, rewrite_pass
from relax_passes.ir.rewrite.graph import Graph, NoMatch
from relax_passes.ir.rewrite.node import Node
from relax_passes.ir.rewrite.patterns import Exactly, Match, Op, Pattern, Scalar, Value, inverse_sqrt
from relax_passes.ir.rewrite.reuse import collector_paused, reusing_graphs

__all__ = [
    "Exactly",
    "Graph",
    "Match",
    "NoMatch",
    "Node",
    "Op",
    "Pattern",
    "Rule",
    "Scalar",
    "Value",
    "collector_paused",
    "function_pass",
    "inverse_sqrt",
    "reusing_graphs",
    "rewrite_pass",
]
