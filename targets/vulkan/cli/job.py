"""What `run`, `check` and `bench` start from: a model file, its inputs, and a device."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from targets.vulkan.api import check_precision, device_info, load
from targets.vulkan.cli import feeds
from targets.vulkan.cli.options import parse_shapes
from targets.vulkan.compile_cache import compile_cached
from targets.vulkan.errors import InputError
from targets.vulkan.model import Model, open_model
from targets.vulkan.plan.file import is_model_file
from targets.vulkan.plan.steps import Port


def require_onnx(path: Path, purpose: str) -> None:
    if is_model_file(path):
        raise InputError(f"{path} is already compiled, and {purpose} needs the ONNX file. Pass that instead.")


class Job:
    """Everything that can be checked quickly is checked here, before any compiling."""

    def __init__(
        self,
        path: Path,
        inputs: list[str] | None,
        shapes: list[str] | None,
        device: int,
        precision: str,
        make_up_inputs: bool,
    ) -> None:
        check_precision(precision)
        self._path, self._index = path, device
        self.device = device_info(device)
        sizes = parse_shapes(shapes)
        self._loaded = load(path, device=device) if is_model_file(path) else None
        ports = self._loaded.inputs if self._loaded else _onnx_inputs(path, sizes)
        if unknown := sizes.keys() - {port.name for port in ports}:
            raise InputError(
                f"The model has no input named {unknown.pop()!r}. It has: {'; '.join(map(str, ports))}."
            )
        given = feeds.read_feeds(ports, inputs or ())
        self.feeds = feeds.checked(
            ports, feeds.with_random_feeds(ports, given, sizes) if make_up_inputs else given
        )

    def model(self, progress: Callable[[str], None], baseline: bool = False) -> Model:
        """An ONNX file is compiled for exactly the shapes of the inputs."""
        if self._loaded:
            return self._loaded
        shapes = {name: array.shape for name, array in self.feeds.items()}
        if baseline:
            from targets.vulkan.compiler import compile_plan, import_model

            plan, weights = compile_plan(import_model(self._path, shapes), self.device, progress, baseline)
        else:
            plan, weights = compile_cached(self._path, shapes, None, self.device, progress)
        progress("Building pipelines")
        return open_model(plan, weights, self._index)

    def describe(self) -> dict[str, Any]:
        return {"model": str(self._path), "device": self.device.name, "driver": self.device.driver}


def _onnx_inputs(path: Path, shapes: Mapping[str, Sequence[int | str]]) -> list[Port]:
    from relax_passes.frontends.onnx.model import input_variables, read_model

    variables = input_variables(read_model(path).graph, shapes)
    return [
        Port(
            name, str(v.ty.dtype), tuple(getattr(s, "name", None) or int(s) for s in v.ty.shape), buffer=name
        )
        for name, v in variables.items()
    ]
