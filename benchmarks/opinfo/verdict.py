"""Exports an operator's samples as one program, and compares its results with eager PyTorch's."""

import contextlib
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

import relax_passes as rp
from relax_passes.frontends.torch.arrays import from_array, to_array
from targets import vulkan

# Each is both the relative and the absolute tolerance of an element.
_TOLERANCES = {torch.float64: 1e-4, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 2e-2}
_WORST_FIRST = ["wrong", "internal error", "refused", "passed", "not exportable"]


@dataclass(frozen=True)
class Sample:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


class _Samples(torch.nn.Module):
    """Every tensor of a sample is an input, so that the device computes the result and not the importer."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        super().__init__()
        self.samples = samples

    def inputs(self) -> list[torch.Tensor]:
        leaves = pytree.tree_leaves([(sample.arguments, sample.keywords) for sample in self.samples])
        return [leaf.detach().clone() for leaf in leaves if isinstance(leaf, torch.Tensor)]

    def forward(self, inputs: Sequence[torch.Tensor]) -> dict[str, Any]:
        given, results = iter(inputs), dict[str, Any]()
        for number, sample in enumerate(self.samples):
            arguments, keywords = pytree.tree_map_only(
                torch.Tensor, lambda _: next(given), (sample.arguments, sample.keywords)
            )
            parts = pytree.tree_leaves(sample.function(*arguments, **keywords))
            results |= {f"sample{number}_{i}": part for i, part in enumerate(parts) if part is not None}
        return results


def verdict(samples: Sequence[Sample]) -> tuple[str, str]:
    """One of "passed", "refused", "not exportable", "wrong" and "internal error", and the reason.

    An operator is refused if any of its samples is. The others must still be right.
    """
    status, reason = _verdict_together(samples)
    if status not in ("refused", "not exportable"):
        return status, reason
    apart = [_verdict_together([sample]) for sample in samples]
    return min(apart, key=lambda each: _WORST_FIRST.index(each[0]), default=(status, reason))


def _verdict_together(samples: Sequence[Sample]) -> tuple[str, str]:
    module = _Samples(samples)
    program = _export(module)
    if isinstance(program, str):
        return "not exportable", program
    try:
        model = vulkan.compile(program)
        feeds = {f"inputs_{index}": to_array(tensor) for index, tensor in enumerate(module.inputs())}
        actual = model.run({port.name: feeds[port.name] for port in model.inputs})
    except (rp.errors.InternalError, vulkan.errors.InternalError) as error:
        return "internal error", str(error)
    except (rp.Error, vulkan.UnsupportedError) as error:
        return "refused", str(error)
    except vulkan.InputError as error:
        if failure := _failure_in_pytorch(program, module.inputs()):
            return "not exportable", failure
        return "wrong", f"It rejects inputs that PyTorch takes: {error}"
    except Exception as error:
        return "internal error", f"{type(error).__name__}: {error}"
    for name, expected in module(module.inputs()).items():
        found = difference(actual[name], expected)
        if found and not _matches_in_float32(module, name, actual[name], expected):
            return "wrong", f"{name}: {found}"
    return "passed", ""


def _matches_in_float32(module: _Samples, name: str, actual: np.ndarray, expected: Any) -> bool:
    """Some of PyTorch's float16 kernels round or overflow between their steps, where we do not."""
    if getattr(expected, "dtype", None) != torch.float16:
        return False
    widened = [x.float() if x.dtype == torch.float16 else x for x in module.inputs()]
    return not difference(actual, module(widened)[name].half())


def _failure_in_pytorch(program: torch.export.ExportedProgram, inputs: list[torch.Tensor]) -> str:
    """An export may assert something untrue, such as too low a bound on a size."""
    try:
        program.module()(inputs)
    except RuntimeError as error:
        return f"The exported program fails in PyTorch too: {error}"
    return ""


def _export(module: _Samples) -> torch.export.ExportedProgram | str:
    """Gives the reason if PyTorch cannot run the samples, or cannot export them."""
    try:
        if not module(module.inputs()):
            return "No sample has a result."
        # A failed export prints its graph.
        with contextlib.redirect_stderr(io.StringIO()):
            return torch.export.export(module, (module.inputs(),))
    except Exception as error:  # PyTorch raises every kind
        return f"{type(error).__name__}: {error}".partition("\n")[0]


def difference(actual: np.ndarray, expected: Any) -> str:
    """Empty if they agree in shape and type, in each integer, and in each float within the tolerance."""
    expected = torch.as_tensor(expected)
    expected = torch.view_as_real(expected.resolve_conj()) if expected.is_complex() else expected
    tolerance = _TOLERANCES.get(expected.dtype, 0)
    try:
        torch.testing.assert_close(
            from_array(np.asarray(actual)), expected, rtol=tolerance, atol=tolerance, equal_nan=True
        )
    except (AssertionError, TypeError) as error:
        return " ".join(str(error).split())
    return ""
