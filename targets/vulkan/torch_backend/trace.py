"""A graph of Dynamo's as a function without side effects, and the calls that it holds for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from relax_passes.frontends.messages import reason
from relax_passes.frontends.torch.arrays import from_array, to_array
from relax_passes.frontends.torch.functional import functionalize
from relax_passes.frontends.torch.importer import UnsupportedNodes, import_program
from relax_passes.frontends.torch.private import (
    DisableAutocast,
    enable_python_dispatcher,
    is_traceable_wrapper_subclass,
)
from relax_passes.frontends.torch.program import Program
from relax_passes.frontends.torch.symbols import expression
from targets.vulkan.api import functions as api
from targets.vulkan.api.model import Model
from targets.vulkan.errors import UnsupportedError
from targets.vulkan.torch_backend.fallback import PartCompiler, SplitGraph, warn_once
from targets.vulkan.torch_backend.overlap import Groups, member_views
from targets.vulkan.torch_backend.results import Results
from targets.vulkan.torch_backend.sizes import Sizes

_MAX_TRACES = 32  # a float that changes in every call must not fill the memory


class Traces:
    """The most recently used traces of one graph."""

    def __init__(self, graph: torch.fx.GraphModule) -> None:
        self._graph = graph
        nodes = graph.graph.find_nodes(op="placeholder")
        self._floats = [position for position, node in enumerate(nodes) if _is_boxed_float(node)]
        # Between the parts of a split graph, floats and bools come unboxed.
        kinds = (torch.SymFloat, torch.SymBool)
        self._numbers = [i for i, node in enumerate(nodes) if isinstance(node.meta["example_value"], kinds)]
        self._reads_storage = any("as_strided" in str(node.target) for node in graph.graph.nodes)
        self._traces: list[tuple[str, Trace]] = []

    def find(self, operands: Sequence[Any], groups: Groups = ()) -> "Trace":
        floats = {position: _BoxedFloat(operands[position].item()) for position in self._floats}
        floats |= {position: operands[position] for position in self._numbers}
        offsets = self._reads_storage and [x.storage_offset() for x in operands if torch.is_tensor(x)]
        key = repr((floats, offsets, groups))
        entry = next((entry for entry in self._traces if entry[0] == key and entry[1].holds(operands)), None)
        entry = entry or (key, Trace(self._graph, operands, floats, groups, self._reads_storage))
        self._traces = [entry, *(other for other in self._traces if other is not entry)][:_MAX_TRACES]
        return entry[1]


@dataclass(frozen=True)
class CompiledTrace:
    model: Model
    # For each input of the model, its position among the operands and then the symbols.
    positions: list[int]

    def run(self, given: Sequence[Any]) -> list[np.ndarray]:
        feeds = [to_array(given[i]) if torch.is_tensor(given[i]) else given[i] for i in self.positions]
        names = [port.name for port in self.model.inputs]
        return list(self.model.run(dict(zip(names, feeds, strict=True))).values())


class Trace:
    def __init__(
        self,
        graph: torch.fx.GraphModule,
        operands: Sequence[Any],
        floats: Mapping[int, float],
        groups: Groups,
        keeps_offsets: bool,
    ) -> None:
        tensors = [operand for operand in operands if isinstance(operand, torch.Tensor)]
        if any(x.layout != torch.strided or x.is_nested or is_traceable_wrapper_subclass(x) for x in tensors):
            raise UnsupportedError("An input or weight is sparse, nested or a wrapper. Pass plain tensors.")
        traced = [node.meta["example_value"] for node in graph.graph.find_nodes(op="placeholder")]
        self._sizes = sizes = Sizes(traced, operands)

        def fakes() -> list[Any]:
            return [sizes.fake(position, x, keeps_offsets) for position, x in enumerate(operands)]

        def call(arguments: Sequence[Any]) -> Sequence[Any]:
            return graph(*(floats.get(position, arguments[position]) for position in range(len(traced))))

        def computed(*given: Any) -> list[Any]:
            views = member_views(groups, given[: len(operands)])
            arguments = [views.get(position, value) for position, value in enumerate(given)]
            return list(self._results.select(call(arguments), arguments))

        try:
            with torch.inference_mode(False), torch.no_grad(), sizes.mode:
                with sizes.environment.ignore_fresh_unbacked_symbols(), enable_python_dispatcher():
                    arguments = fakes()
                    self._results = Results(call(arguments), arguments, sizes.values(operands))
                self._module, self._written = functionalize(computed, [*fakes(), *sizes.symbols])
        except Exception as error:  # PyTorch raises every kind
            raise UnsupportedError(
                f"PyTorch cannot trace the graph: {reason(error)} "
                "Leave that code out with torch.compiler.disable."
            ) from error
        self.holds = sizes.guard()

    @property
    def written(self) -> set[int]:
        return set(self._written)

    def compile(
        self, weights: Mapping[int, torch.Tensor], device: int, precision: str, compile_part: PartCompiler
    ) -> CompiledTrace | SplitGraph | None:
        """None where every result is a size or a view of an argument."""
        outputs = {f"output{i}": node for i, node in enumerate(self._module.graph.output_node().args[0])}
        if not outputs:
            return None
        nodes = self._module.graph.find_nodes(op="placeholder")
        constants = {nodes[position]: weight.detach().cpu() for position, weight in weights.items()}
        positions = _input_positions(nodes, constants, len(self._sizes.symbols))
        inputs = {f"argument_{position}": nodes[position] for position in positions}
        # The importer lets PyTorch compute on constants, and the trace already holds autocast's casts.
        try:
            with DisableAutocast():
                imported = import_program(Program(self._module, inputs, constants, outputs, []))
        except UnsupportedNodes as error:
            warn_once(error.operators.values())
            return SplitGraph(self._module, error.operators, compile_part)
        model = api.compile(imported.module, precision=precision, weights=imported.weights, device=device)
        return CompiledTrace(model, positions)

    def run(self, compiled: CompiledTrace | SplitGraph | None, operands: Sequence[Any]) -> list[np.ndarray]:
        """Updates the operands that the graph writes, and returns the model's other outputs."""
        if compiled is None:
            return []
        outputs = compiled.run([*operands, *self._sizes.values(operands).values()])
        for position, array in zip(self._written, outputs, strict=False):
            operands[position].copy_(from_array(np.asarray(array), operands[position].is_complex()))
        return outputs[len(self._written) :]

    def results(self, outputs: Sequence[np.ndarray], operands: Sequence[Any]) -> list[Any]:
        return self._results.rebuild(outputs, operands, self._sizes.values(operands))


class _BoxedFloat(float):
    def item(self) -> float:
        return float(self)


def _is_boxed_float(node: torch.fx.Node) -> bool:
    """How PyTorch passes a Python float that it has seen change."""
    is_boxed = getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)
    return is_boxed and all(user.target == "item" for user in node.users)


def _input_positions(nodes: Sequence[torch.fx.Node], constants: Mapping[Any, Any], symbols: int) -> list[int]:
    """The tensors that are read, and those of the symbols, which come last, that are not a size of one."""
    values = [node.meta.get("val") for node in nodes]
    positions = [
        position
        for position, node in enumerate(nodes)
        if isinstance(values[position], torch.Tensor) and node.users and node not in constants
    ]
    known = {expression(size) for position in positions for size in values[position].shape}
    for position in range(len(nodes) - symbols, len(nodes)):
        symbol = expression(values[position])
        if symbol.is_Symbol and symbol not in known:
            known.add(symbol)
            positions.append(position)
    return positions
