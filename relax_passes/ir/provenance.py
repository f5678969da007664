"""Which nodes of the user's model each binding stands for, followed through the passes for reports."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from tvm import relax
from tvm.ir import Var

_nodes: ContextVar[dict[Var, tuple[str, ...]] | None] = ContextVar("nodes", default=None)


@contextmanager
def tracking(func: relax.Function, node_names: Mapping[str, str] | None) -> Iterator[None]:
    """Follow the bindings of `func` through the passes that run inside.

    `node_names` gives the node whose result a variable is, by its name. Without it each variable is a node.
    """
    bindings = list(_bindings(func.body))
    bound = [binding.var for binding in bindings]
    names = {var.name: var.name for var in bound} if node_names is None else node_names
    token = _nodes.set({var: (names[var.name],) for var in bound if var.name in names})
    try:
        fill_gaps(bound)
        # TVM's passes may move a value to the variable that only renamed it.
        for binding in bindings:
            if isinstance(binding.value, Var):
                inherit(binding.var, binding.value)
        yield
    finally:
        _nodes.reset(token)


def fill_gaps(bound: Iterable[Var]) -> None:
    """Give each variable that has no nodes those of the next, since a lowering ends with its result."""
    if (nodes := _nodes.get()) is not None:
        following: tuple[str, ...] = ()
        for var in reversed(list(bound)):
            following = nodes.setdefault(var, following)


def nodes_of(*variables: Var) -> tuple[str, ...]:
    """The names of the nodes that these variables stand for, each once."""
    nodes = _nodes.get() or {}
    return tuple(dict.fromkeys(name for var in variables for name in nodes.get(var, ())))


def assign(var: Var, names: tuple[str, ...]) -> None:
    if (nodes := _nodes.get()) is not None:
        nodes[var] = names


def inherit(var: Var, *sources: Var) -> None:
    """Make `var` stand for the nodes of `sources`, if they have any."""
    if names := nodes_of(*sources):
        assign(var, names)


def _bindings(body: relax.Expr) -> Iterator[relax.Binding]:
    for block in getattr(body, "blocks", ()):
        for binding in block.bindings:
            if isinstance(binding.value, relax.If):
                yield from _bindings(binding.value.true_branch)
                yield from _bindings(binding.value.false_branch)
            yield binding
