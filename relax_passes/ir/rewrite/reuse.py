"""Saves reading a function again for each pass. Most passes change little of it, or nothing."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from tvm import relax

from relax_passes.ir.rewrite.graph import Graph, Mentions


@dataclass
class _Kept:
    # By function name: the function as the last pass left it, and its graph, if that pass changed nothing.
    graphs: dict[str, tuple[relax.Function, Graph]] = field(default_factory=dict)
    mentions: Mentions = field(default_factory=dict)


_kept: ContextVar[_Kept | None] = ContextVar("kept", default=None)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector.

    A graph is many objects that all stay alive, and rescanning them costs a large one a third of its time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def reusing_graphs() -> Iterator[None]:
    """Lets the passes that run inside hand on what they have read."""
    token = _kept.set(kept := _Kept())
    try:
        with collector_paused():
            yield
    finally:
        _kept.reset(token)
        for _, graph in kept.graphs.values():
            graph.release()


@contextmanager
def graph_of(name: str, func: relax.Function, builder: relax.BlockBuilder) -> Iterator[Graph]:
    """The function's graph, for one pass to edit."""
    kept = _kept.get() or _Kept()
    earlier, graph = kept.graphs.pop(name, (None, None))
    if graph is None or not func.same_as(earlier):
        if graph is not None:
            graph.release()
        graph = Graph(func, builder, kept.mentions)
    graph.builder = builder
    yield graph
    if not graph.is_changed:
        kept.graphs[name] = func, graph
