"""Applies rules to every function of a module, with the safety checks that all rules share."""

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import tvm
from tvm import relax
from tvm.ir import Expr

from relax_passes.ir import report
from relax_passes.ir.exprs import relax_functions
from relax_passes.ir.rewrite.graph import Graph, NoMatch
from relax_passes.ir.rewrite.node import Node
from relax_passes.ir.rewrite.patterns import Match, Pattern
from relax_passes.ir.rewrite.reuse import collector_paused, graph_of


@dataclass(frozen=True)
class Rule:
    """A pattern and its replacement.

    `build` gives the replacement, or None to pass silently, or raises NoMatch to say why not. A replacement
    that must first add to the graph comes as a function, which is called once all checks pass.
    """

    name: str
    pattern: Pattern
    build: Callable[[Match], Expr | Callable[[Graph], Expr] | None]
    floats_only: bool = True


def function_pass(name: str, edit: Callable[[str, Graph], None]) -> tvm.transform.Pass:
    """A pass that calls `edit` with the name and the graph of each Relax function."""

    @collector_paused()
    def transform(mod: tvm.IRModule, _context: tvm.transform.PassContext) -> tvm.IRModule:
        builder = relax.BlockBuilder(mod.clone())
        for function_name, func in relax_functions(mod).items():
            with graph_of(function_name, func, builder) as graph:
                edit(function_name, graph)
            if graph.is_changed:
                builder.update_func(mod.get_global_var(function_name), graph.to_function())
                graph.release()
                del graph
                # The pass may have left cycles of its own, and the next can use their memory.
                gc.collect(1)
        return builder.get()

    return tvm.transform.module_pass(transform, opt_level=0, name=name)


def rewrite_pass(name: str, rules: Sequence[Rule]) -> tvm.transform.Pass:
    """A pass that applies the first rule that fits, everywhere, until none does."""
    rules_by_op: dict[str, list[Rule]] = {}
    for rule in rules:
        for op in rule.pattern.root_ops():
            rules_by_op.setdefault(op, []).append(rule)

    def edit(function_name: str, graph: Graph) -> None:
        while True:
            fired, missed = [], []
            # Last binding first, so that the widest pattern gets the first chance.
            for node in reversed(list(graph.body.nodes())):
                while not node.is_removed and node.op in rules_by_op:
                    outcome = _try_rules(graph, node, rules_by_op[node.op])
                    if outcome is None:
                        break
                    event = report.Event(name, function_name, node.var.name, *outcome)
                    if event.reason:
                        missed.append(event)
                        break
                    fired.append(event)
            for event in reversed(fired or missed):
                report.record(event)
            if not fired:
                return

    return function_pass(name, edit)


def _try_rules(graph: Graph, node: Node, rules: Sequence[Rule]) -> tuple[str, str | None] | None:
    """The name of the rule that fired, with None; or else the nearest miss, with its reason."""
    refused = flawed = None
    for rule in rules:
        if rule.floats_only and not node.dtype.startswith(("float", "bfloat")):
            continue
        for match in rule.pattern.match(node, Match(node)):
            if match.flaw:
                flawed = flawed or (rule.name, match.flaw)
                continue
            try:
                replacement = rule.build(match)
                if replacement is not None:
                    _check_intermediates(match)
                    graph.replace(node, replacement if isinstance(replacement, Expr) else replacement(graph))
                    return rule.name, None
            except NoMatch as reason:
                refused = refused or (rule.name, str(reason))
    return refused or flawed


def _check_intermediates(match: Match) -> None:
    inside = set(match.intermediates)
    for node in match.intermediates:
        if node is match.root:
            continue
        for user in node.consumers():
            if user not in inside:
                use = "also an output" if _is_output(user) else f"also used by {user.op or 'a call'}"
                raise NoMatch(f"{node.op.removeprefix('nn.')}'s result is {use}")


def _is_output(node: Node) -> bool:
    """Whether `node` is a result, or a tuple on the way to one."""
    while isinstance(node.value, tvm.ir.Tuple) and node.op != "result" and node.users:
        node = next(node.consumers(), None) or Node("")
    return node.op == "result"
