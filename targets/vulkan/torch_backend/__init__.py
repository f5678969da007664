"""`torch.compile(model, backend="relax_vulkan")`: AOTAutograd traces each graph, and we compile the trace."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from targets.vulkan.errors import InputError
from targets.vulkan.torch_backend.fallback import PartCompiler, forget_warnings
from targets.vulkan.torch_backend.gradients import GradientStubs
from targets.vulkan.torch_backend.overlap import Overlap
from targets.vulkan.torch_backend.trace import Trace, Traces
from targets.vulkan.torch_backend.weights import Instances

_OPTIONS = {"device": 0, "precision": "fp32", "check_weights": True}


def compile_graph(
    graph: torch.fx.GraphModule, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Sequence[Any]]:
    if unknown := (options or {}).keys() - _OPTIONS.keys():
        raise InputError(f"There is no option {unknown.pop()!r}. Choose among: {', '.join(_OPTIONS)}.")

    def compile_part(part: torch.fx.GraphModule, examples: Sequence[Any]) -> _CompiledGraph:
        return _CompiledGraph(part, examples, compile_part, **{**_OPTIONS, **(options or {})})

    return compile_part(graph, example_inputs)


# `torch.compiler.reset` calls this.
compile_graph.reset = forget_warnings  # type: ignore[attr-defined]


class _CompiledGraph:
    """A graph of Dynamo's, which passes everything in each call: inputs, weights, sizes and boxed floats.

    Dynamo's guards tell apart neither two instances of a module nor inputs that overlap from ones that do
    not. So each call picks its own trace and model, and makes them if they are missing.
    """

    def __init__(
        self,
        graph: torch.fx.GraphModule,
        examples: Sequence[Any],
        compile_part: PartCompiler,
        device: int,
        precision: str,
        check_weights: bool,
    ) -> None:
        self._device, self._precision = device, precision
        self._compile_part = compile_part
        self._traces = Traces(graph)
        self._instances = Instances(graph, examples, check_weights)
        self._gradients = GradientStubs(graph)
        self._lock = threading.Lock()

    def __call__(self, *arguments: Any) -> Sequence[Any]:
        with self._lock:
            trace = self._traces.find(arguments)
            written = trace.written
            overlap = Overlap(arguments, written)
            operands = [*arguments, *overlap.pack()]
            if overlap.groups:
                trace = self._traces.find(operands, overlap.groups)
            outputs = self._run(trace, operands, written | overlap.members)
            overlap.unpack(operands)
        return self._gradients.attach(trace.results(outputs, operands), arguments, written)

    def _run(self, trace: Trace, operands: Sequence[Any], varying: set[int]) -> list[Any]:
        with torch.no_grad():
            instance = self._instances.find(operands)
            instance.drop_changed(operands, varying)
            if trace not in instance.models:
                weights = {position: operands[position] for position in instance.weights}
                instance.models[trace] = trace.compile(
                    weights, self._device, self._precision, self._compile_part
                )
            return trace.run(instance.models[trace], operands)
