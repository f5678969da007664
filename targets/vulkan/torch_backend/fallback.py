"""Runs the operators that we lack in PyTorch, and the parts of the graph between them on the device."""

import operator
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import fx

from relax_passes.frontends.torch.arrays import to_array
from relax_passes.frontends.torch.private import DisableAutocast

# It takes a graph and the arguments of its first call.
PartCompiler = Callable[[fx.GraphModule, Sequence[Any]], Callable[..., Sequence[Any]]]

# Dynamo makes a new graph at each break and each recompile, so this outlives the graphs.
_warned: set[str] = set()


def warn_once(operators: Iterable[str]) -> None:
    for name in sorted(set(operators) - _warned):
        warnings.warn(
            f"relax_vulkan lacks {name}, so PyTorch runs it on the host, and its operands and results "
            "are copied in each call. Replace it to keep the graph on the device.",
            stacklevel=2,
        )
        _warned.add(name)


def forget_warnings() -> None:
    _warned.clear()


@dataclass
class _Part:
    module: fx.GraphModule
    inputs: list[fx.Node]
    outputs: list[fx.Node]
    # None for a part on the device, until its first call.
    function: Callable[..., Sequence[Any]] | None


class SplitGraph:
    """A graph without side effects, as parts that alternate between the device and the host."""

    def __init__(
        self, module: fx.GraphModule, on_host: Collection[fx.Node], compile_part: PartCompiler
    ) -> None:
        self._module, self._compile_part = module, compile_part
        stages = _stages(module.graph, on_host)
        self._parts = [_part(module, stages[number], is_on_host=number % 2 == 1) for number in sorted(stages)]

    def run(self, operands: Sequence[Any]) -> list[np.ndarray]:
        graph = self._module.graph
        values = dict(zip(graph.find_nodes(op="placeholder"), operands, strict=True))
        values |= {
            n: operator.attrgetter(n.target)(self._module)
            for n in graph.find_nodes(op="get_attr", sort=False)
        }
        # The trace already holds autocast's casts.
        with DisableAutocast():
            for part in self._parts:
                arguments = [values[node] for node in part.inputs]
                if part.function is None:
                    part.function = self._compile_part(part.module, arguments)
                values.update(zip(part.outputs, part.function(*arguments), strict=True))
        results = fx.node.map_arg(graph.output_node().args[0], values.get)
        return [to_array(result) if torch.is_tensor(result) else np.asarray(result) for result in results]


def _stages(graph: fx.Graph, on_host: Collection[fx.Node]) -> dict[int, list[fx.Node]]:
    """The nodes of each stage, each as early as it can be. Odd stages are the host's.

    The host's nodes keep their order, so that random ones draw the numbers that they do in eager PyTorch.
    """
    numbers: dict[fx.Node, int] = {}
    stages: dict[int, list[fx.Node]] = {}
    last_on_host = 1
    for node in graph.nodes:
        if node.op != "call_function":
            continue
        number = max((numbers.get(operand, 0) for operand in node.all_input_nodes), default=0)
        if node in on_host:
            number = last_on_host = max(number | 1, last_on_host)
        elif node.target is not operator.getitem:  # a tuple stays within its stage
            number += number % 2
        numbers[node] = number
        stages.setdefault(number, []).append(node)
    return stages


def _part(module: fx.GraphModule, nodes: Sequence[fx.Node], is_on_host: bool) -> _Part:
    own, graph = set(nodes), fx.Graph()
    read = list(dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in own))
    inputs = [node for node in read if node.op != "get_attr"]
    outputs = [node for node in nodes if not own.issuperset(node.users)]
    copies = {node: graph.placeholder(node.name) for node in inputs}
    for node, placeholder in copies.items():
        placeholder.meta["example_value"] = node.meta["val"]
    for node in (*(node for node in read if node.op == "get_attr"), *nodes):
        copies[node] = graph.node_copy(node, copies.get)
    graph.output(tuple(copies[node] for node in outputs))
    part = fx.GraphModule(module, graph)
    return _Part(part, inputs, outputs, part if is_on_host else None)
