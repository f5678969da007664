"""A model whose structure depends on what some inputs hold, as where axes, shapes or pads are inputs."""

from __future__ import annotations

import os
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from targets.vulkan.api.model import CompiledModel, DispatchTime, MemoryUsage, Model
from targets.vulkan.errors import InputError, ModelError
from targets.vulkan.plan.request import Request
from targets.vulkan.plan.steps import Port
from targets.vulkan.runtime.model_file import checked_inputs
from targets.vulkan.runtime.tensor import Tensor

# The limit on specializations that are kept, since each holds a copy of the weights.
_KEPT_MODELS = 4


def values_wanted(error: Exception) -> list[str]:
    """The inputs that an importer's error asks to have fixed.

    This avoids importing the error's class, which would import TVM.
    """
    frontends = sys.modules.get("relax_passes.frontends")
    return list(error.names) if frontends and isinstance(error, frontends.NeedsValues) else []  # type: ignore[attr-defined]


class SpecializingModel(Model):
    """Compiles when it is called, once for each set of values."""

    def __init__(
        self,
        request: Request,
        names: Sequence[str],
        inputs: Sequence[Port],
        build: Callable[[Request], CompiledModel],
    ) -> None:
        self._request = request
        self._names = list(names)
        self._inputs = tuple(inputs)
        self._build = build
        self._models: OrderedDict[str, CompiledModel] = OrderedDict()
        self._lock = threading.Lock()

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        """The outputs of the last call."""
        return self._latest().outputs

    def save(self, path: str | os.PathLike[str]) -> None:
        raise ModelError(f"Cannot save {path}: {self._dependence()}. Compile it with `values` that fix them.")

    def __repr__(self) -> str:
        return f"<Model ({'; '.join(map(str, self.inputs))}), compiled for each {', '.join(self._names)}>"

    def _run(
        self, inputs: Mapping[str, Any], into: Mapping[str, Tensor] | None = None
    ) -> list[tuple[str, Any]]:
        model, others = self._specialized(inputs)
        return model._run(others, into)

    def _dispatch_times(self, inputs: Mapping[str, Any]) -> list[DispatchTime]:
        model, others = self._specialized(inputs)
        return model._dispatch_times(others)

    def _memory(self) -> MemoryUsage:
        return self._latest()._memory()

    def _dependence(self) -> str:
        return f"the model's structure depends on what {', '.join(map(repr, self._names))} hold"

    def _latest(self) -> CompiledModel:
        with self._lock:
            if not self._models:
                raise InputError(f"Its outputs are not known yet: {self._dependence()}. Call it first.")
            return next(reversed(self._models.values()))

    def _specialized(self, inputs: Mapping[str, Any]) -> tuple[CompiledModel, dict[str, Any]]:
        """The model for these values, and the inputs that it still takes."""
        arrays = dict(
            zip((port.name for port in self._inputs), checked_inputs(self._inputs, inputs), strict=True)
        )
        with self._lock:
            while (model := self._try(arrays)) is None:
                pass
        return model, {port.name: arrays[port.name] for port in model.inputs}

    def _try(self, arrays: Mapping[str, Any]) -> CompiledModel | None:
        """The model for these values, or None if they showed that more inputs must be fixed."""
        fixed = {
            n: arrays[n].numpy() if isinstance(arrays[n], Tensor) else arrays[n].copy() for n in self._names
        }
        key = repr({name: (array.shape, array.tobytes()) for name, array in fixed.items()})
        if key not in self._models:
            try:
                self._models[key] = self._build(
                    replace(self._request, values={**self._request.values, **fixed})
                )
            except Exception as error:
                if not (more := [name for name in values_wanted(error) if name not in self._names]):
                    raise
                self._names += more
                return None
            if len(self._models) > _KEPT_MODELS:
                self._models.popitem(last=False)
        self._models.move_to_end(key)
        return self._models[key]
