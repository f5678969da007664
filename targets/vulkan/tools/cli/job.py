"""What the commands that run a model start from: its file, its inputs, and a device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from targets.vulkan.api import door
from targets.vulkan.api.functions import compile_request, device_info
from targets.vulkan.api.model import CompiledModel, Model, open_model
from targets.vulkan.errors import InputError
from targets.vulkan.plan.file import is_model_file
from targets.vulkan.plan.memory import port_bytes
from targets.vulkan.plan.request import Request
from targets.vulkan.runtime.model_file import ModelFile
from targets.vulkan.tools.cli import feeds
from targets.vulkan.tools.cli.options import parse_precision, parse_shapes, require_source


class Job:
    """A model file with its inputs and device.

    Everything that can be checked quickly is checked here, before any compiling.
    """

    def __init__(
        self,
        path: Path,
        inputs: list[str] | None,
        shapes: list[str] | None,
        device: int,
        precision: str | None,
        make_up_inputs: bool,
    ) -> None:
        self.precision = parse_precision(precision)
        if precision is not None:
            require_source(path, "--precision")
        self._path, self._index = path, device
        self.device = device_info(device)
        sizes = parse_shapes(shapes)
        self._loaded = CompiledModel.opened(ModelFile.open(path), device) if is_model_file(path) else None
        ports = self._loaded.inputs if self._loaded else door.importing.declared_inputs(Request(path, sizes))
        if unknown := sizes.keys() - {port.name for port in ports}:
            raise InputError(
                f"The model has no input named {unknown.pop()!r}. It has: {'; '.join(map(str, ports))}."
            )
        sized = [replace(port, shape=sizes.get(port.name, port.shape)) for port in ports]
        self.device.require_room(port_bytes(sized))
        given = feeds.read_feeds(ports, inputs or ())
        if make_up_inputs and not given and not sizes:
            given = feeds.example_feeds(path)
        self.feeds = feeds.checked(
            ports, feeds.with_random_feeds(ports, given, sizes) if make_up_inputs else given
        )

    def model(self, progress: Callable[[str], None], baseline: bool = False) -> Model:
        """The model, ready to run. An ONNX or .pt2 file is compiled for exactly the shapes of the inputs."""
        if self._loaded:
            return self._loaded
        shapes = {name: array.shape for name, array in self.feeds.items()}
        if not baseline:
            return compile_request(
                Request(self._path, shapes, precision=self.precision), self._index, progress
            )
        return open_model(
            *door.driver.compile_plan(
                door.importing.import_model(self._path, shapes), self.device, progress, baseline
            ),
            self._index,
        )

    def model_with_tir(self, progress: Callable[[str], None]) -> tuple[CompiledModel, dict[str, str]]:
        """The model, and the TIR of each function by name, which a model file does not hold."""
        if self._loaded:
            return self._loaded, {}
        imported = door.importing.import_for_feeds(self._path, self.feeds)
        self.feeds = {name: self.feeds[name] for name in imported.input_names}
        plan, weights, tir = door.explanation.compile_with_tir(
            imported, self.device, progress, self.precision
        )
        return open_model(plan, weights, self._index), tir

    def describe(self) -> dict[str, Any]:
        return {"model": str(self._path), "device": self.device.name, "driver": self.device.driver}
