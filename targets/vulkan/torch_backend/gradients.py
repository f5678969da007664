"""Lets a graph be called outside `torch.no_grad()`, and fail only when a gradient is asked for."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from relax_passes.frontends.torch.private import set_grad_enabled
from targets.vulkan.errors import UnsupportedError


class GradientStubs:
    """Leaves autograd as the graph would: the same tensors need a gradient, and the grad mode is the same."""

    def __init__(self, graph: torch.fx.GraphModule) -> None:
        inputs = [node.meta["example_value"] for node in graph.graph.find_nodes(op="placeholder")]
        results = [getattr(r, "meta", {}).get("example_value") for r in graph.graph.output_node().args[0]]
        self._tracked_inputs = {i for i, x in enumerate(inputs) if getattr(x, "grad_fn", None) is not None}
        self._tracked_results = [getattr(result, "requires_grad", False) for result in results]
        switches = graph.graph.find_nodes(op="call_function", target=set_grad_enabled)
        self._final_mode = switches[-1].args[0] if switches else None

    def attach(self, results: Sequence[Any], arguments: Sequence[Any], written: Iterable[int]) -> list[Any]:
        sources = [argument for argument in arguments if getattr(argument, "requires_grad", False)]
        if torch.is_grad_enabled():
            for position in self._tracked_inputs.intersection(written):
                arguments[position].copy_(_tracked(arguments[position].detach().clone(), sources))
        if self._final_mode is not None:
            torch.set_grad_enabled(self._final_mode)
        return [_with_tracking(*pair, sources) for pair in zip(results, self._tracked_results, strict=True)]


def _with_tracking(result: Any, is_tracked: bool, sources: Sequence[torch.Tensor]) -> Any:
    """A view of an input already has PyTorch's own gradient."""
    if getattr(result, "requires_grad", False) == is_tracked:
        return result
    return _tracked(result.detach(), sources) if is_tracked else result.detach()


def _tracked(tensor: torch.Tensor, sources: Sequence[torch.Tensor]) -> torch.Tensor:
    with torch.enable_grad():
        return _NoGradient.apply([tensor], *sources)


class _NoGradient(torch.autograd.Function):
    """The tensor comes in a list, since autograd forbids writes to an input that a function returns."""

    @staticmethod
    def forward(_context: Any, boxed: list[torch.Tensor], *_sources: torch.Tensor) -> torch.Tensor:
        return boxed[0]

    @staticmethod
    def backward(_context: Any, *_gradients: torch.Tensor) -> None:
        raise UnsupportedError(
            "The relax_vulkan back end computes no gradients. For training, call the uncompiled model."
        )
