"""An ONNX graph as nodes in order, with what each reads, and the pieces that are cut from it."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx

from targets.vulkan.errors import ModelError


@dataclass(frozen=True)
class Piece:
    """Nodes by their positions, in order. Constants are not among the inputs."""

    nodes: list[int]
    inputs: list[str]
    outputs: list[str]


class Graph:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        graph = model.graph
        # An initializer that is also an input is only its default.
        self.inputs = [value.name for value in (*graph.input, *(s.values for s in graph.sparse_initializer))]
        inputs = set(self.inputs)
        self.constants = {tensor.name: tensor for tensor in graph.initializer if tensor.name not in inputs}
        self.outputs = list(dict.fromkeys(value.name for value in graph.output))
        self.nodes = _in_order(graph.node, {*inputs, *self.constants}, self.outputs)
        self.reads = [list(dict.fromkeys(_reads(node))) for node in self.nodes]
        self.writes = [list(filter(None, node.output)) for node in self.nodes]
        self.producers = {name: index for index, names in enumerate(self.writes) for name in names}

    def ancestors(self, names: Iterable[str], is_given: Callable[[str], bool]) -> list[int]:
        """The nodes that compute these values from those that are given, in order."""
        found, pending = set(), list(names)
        while pending:
            index = self.producers.get(name := pending.pop())
            if index is not None and index not in found and not is_given(name):
                found.add(index)
                pending += self.reads[index]
        return sorted(found)

    def read_by(self, nodes: Iterable[int]) -> dict[str, None]:
        return dict.fromkeys(name for index in nodes for name in self.reads[index])

    def written_by(self, nodes: Iterable[int]) -> dict[str, None]:
        return dict.fromkeys(name for index in nodes for name in self.writes[index])

    def piece(self, nodes: Sequence[int], outputs: Iterable[str]) -> Piece:
        own = self.written_by(nodes)
        inputs = [name for name in self.read_by(nodes) if name not in own and name not in self.constants]
        return Piece(list(nodes), inputs, list(outputs))

    def submodel(self, piece: Piece, types: Mapping[str, onnx.TypeProto]) -> onnx.ModelProto:
        """The piece as a model. Values that `types` lacks are left without one."""

        def described(names: list[str]) -> list[onnx.ValueInfoProto]:
            return [onnx.ValueInfoProto(name=name, type=types.get(name)) for name in names]

        graph = onnx.helper.make_graph(
            [self.nodes[index] for index in piece.nodes],
            "partition",
            described(piece.inputs),
            described(piece.outputs),
            [self.constants[name] for name in self.read_by(piece.nodes) if name in self.constants],
        )
        return onnx.ModelProto(
            # Earlier versions list each initializer as an input too.
            ir_version=max(self.model.ir_version, 4),
            opset_import=self.model.opset_import,
            graph=graph,
            functions=self.model.functions,
        )


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """The node's inputs, and the values that its subgraphs take from around it."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for body in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            own = {value.name for value in (*body.input, *body.initializer)}
            own.update(sparse.values.name for sparse in body.sparse_initializer)
            own.update(name for inner in body.node for name in inner.output)
            used = [*(name for inner in body.node for name in _reads(inner)), *(v.name for v in body.output)]
            yield from (name for name in used if name not in own)


def _in_order(nodes: Sequence[onnx.NodeProto], given: set[str], outputs: list[str]) -> list[onnx.NodeProto]:
    """The nodes, each after those that it reads from. ONNX asks for that order, but ONNX Runtime does not."""
    missing = [set(_reads(node)) - given for node in nodes]
    readers: dict[str, list[int]] = {}
    for index, names in enumerate(missing):
        for name in names:
            readers.setdefault(name, []).append(index)
    ready = [index for index, names in enumerate(missing) if not names]
    ordered, defined = [], set(given)
    while ready:
        ordered.append(node := nodes[heapq.heappop(ready)])
        for name in filter(None, node.output):
            if name in defined:
                raise ModelError(f"The model defines {name!r} twice. Export it again.")
            defined.add(name)
            for reader in readers.pop(name, ()):
                missing[reader].remove(name)
                if not missing[reader]:
                    heapq.heappush(ready, reader)
    if lacking := [name for name in (*readers, *outputs) if name not in defined]:
        raise ModelError(
            f"The model uses {lacking[0]!r}, which no order of its nodes gives. Export it again."
        )
    return ordered
