"""Finds the first operator of a model whose result on the device leaves the reference's."""

from __future__ import annotations

import bisect
import operator
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from relax_passes.frontends import Imported
from relax_passes.frontends.onnx.model import all_nodes, node_name, read_model
from targets.vulkan.api import functions as api
from targets.vulkan.compiler.importing import import_for_feeds
from targets.vulkan.plan.request import is_torch_program
from targets.vulkan.support.measure import relative_error
from targets.vulkan.tools.inspection.reference import run_reference, run_torch_graph

_Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Fault:
    node: str
    operator: str
    tensor: str
    error: float
    # Whether the result is right when every operator has a kernel of its own.
    only_when_fused: bool

    def __str__(self) -> str:
        where = ", and only when fused with those before it" if self.only_when_fused else ""
        return (
            f"The first operator to leave the reference is '{self.node}' ({self.operator}){where}: "
            f"'{self.tensor}' has an error of {self.error:.1e}"
        )


@dataclass(frozen=True)
class _Layer:
    name: str
    operator: str
    reads: Collection[str]
    writes: Collection[str]


class LayerSearch:
    def __init__(
        self,
        path: Path,
        feeds: _Arrays,
        device: int,
        precision: str,
        tolerance: float,
        progress: Callable[[str], None],
    ) -> None:
        self._feeds, self._device, self._precision = feeds, device, precision
        self._tolerance, self._progress = tolerance, progress
        progress("Running the reference's layers")
        self._graph = _TorchGraph(path) if is_torch_program(path) else _OnnxGraph(path)
        self._layers = list(self._graph.layers())
        read = {*self._graph.outputs, *(name for layer in self._layers for name in layer.reads)}
        names = [name for layer in self._layers for name in layer.writes if name in read]
        results = self._graph.reference(names, feeds) if names else {}
        self._expected = {name: array for name, array in results.items() if isinstance(array, np.ndarray)}

    def first_fault(self) -> Fault | None:
        """The first wrong operator, found in one run in which every result is an output."""
        self._progress("Comparing every layer")
        return self._fault_among(self._expected, only_when_fused=False)

    def first_fused_fault(self) -> Fault | None:
        """The first operator that is wrong only when fused.

        Outputs keep operators from fusing, so this bisects, with only what crosses each cut as outputs.
        """
        faults: dict[int, Fault | None] = {}

        def is_wrong(last: int) -> bool:
            self._progress(f"Cutting the model (after layer {last + 1} of {len(self._layers)})")
            needed = {*self._graph.outputs, *(n for layer in self._layers[last + 1 :] for n in layer.reads)}
            crossing = [n for layer in self._layers[: last + 1] for n in layer.writes if n in needed]
            faults[last] = self._fault_among(crossing, only_when_fused=True)
            return faults[last] is not None

        return faults.get(bisect.bisect_left(range(len(self._layers)), True, key=is_wrong))

    def _fault_among(self, tensors: Collection[str], only_when_fused: bool) -> Fault | None:
        names = [name for name in tensors if name in self._expected]
        if not names:
            return None
        imported = self._graph.imported(names, self._feeds)
        # To a bare module, state is more inputs and more outputs.
        state, weights = (
            imported.weights[: len(imported.state_names)],
            imported.weights[len(imported.state_names) :],
        )
        model = api.compile(imported.module, None, self._precision, weights=weights, device=self._device)
        inputs = [*(self._feeds[name] for name in imported.input_names), *state]
        results = model.run({port.name: array for port, array in zip(model.inputs, inputs, strict=True)})
        for name, actual in zip(names, results.values(), strict=False):
            if (error := relative_error(actual, self._expected[name])) > self._tolerance:
                layer = next(layer for layer in self._layers if name in layer.writes)
                return Fault(layer.name, layer.operator, name, error, only_when_fused)
        return None


class _OnnxGraph:
    def __init__(self, path: Path) -> None:
        self._model = read_model(path)
        self.outputs = [output.name for output in self._model.graph.output]

    def layers(self) -> Iterator[_Layer]:
        for node in self._model.graph.node:
            bodies = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
            reads = {
                *node.input,
                *(name for body in bodies for inner in all_nodes(body) for name in inner.input),
            }
            if node.op_type != "Constant":
                yield _Layer(node_name(node), node.op_type, reads, [name for name in node.output if name])

    def reference(self, names: list[str], feeds: _Arrays) -> _Arrays:
        return run_reference(self._giving(names), feeds)

    def imported(self, names: list[str], feeds: _Arrays) -> Imported:
        return import_for_feeds(self._giving(names), feeds)

    def _giving(self, names: list[str]) -> onnx.ModelProto:
        del self._model.graph.output[:]
        self._model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        return self._model


class _TorchGraph:
    """The decomposed graph, in which no operator overwrites another's result."""

    def __init__(self, path: Path) -> None:
        from relax_passes.frontends.torch.program import decompose, read_program  # noqa: PLC0415

        self._program = decompose(read_program(path))
        self._nodes = {node.name: node for node in self._program.module.graph.nodes}
        self.outputs = [getattr(output, "name", "") for output in self._program.outputs.values()]

    def layers(self) -> Iterator[_Layer]:
        for node in self._nodes.values():
            if node.op == "call_function":
                maker = node.args[0] if node.target is operator.getitem else node
                modules = [path for path, _kind in maker.meta.get("nn_module_stack", {}).values()]
                reads = [operand.name for operand in node.all_input_nodes]
                writes = [node.name] if hasattr(node.meta.get("val"), "shape") else []
                yield _Layer(
                    "/".join([*modules[-1:], maker.name]).lstrip("/"), str(maker.target), reads, writes
                )

    def reference(self, names: list[str], feeds: _Arrays) -> _Arrays:
        return run_torch_graph(self._giving(names), feeds)

    def imported(self, names: list[str], feeds: _Arrays) -> Imported:
        from relax_passes.frontends.torch.importer import import_program  # noqa: PLC0415

        return import_program(self._giving(names), {name: array.shape for name, array in feeds.items()})

    def _giving(self, names: list[str]) -> Any:
        return replace(self._program, outputs={name: self._nodes[name] for name in names})
