"""A model whose structure depends on what some inputs hold, as where axes are inputs, or on their sizes."""

from __future__ import annotations

import os
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from targets.vulkan.api.model import CompiledModel, DispatchTime, MemoryUsage, Model
from targets.vulkan.errors import InputError, ModelError
from targets.vulkan.plan.expression import Expr
from targets.vulkan.plan.request import Request
from targets.vulkan.plan.steps import Port
from targets.vulkan.runtime.model_file import checked_inputs
from targets.vulkan.runtime.tensor import Tensor

# The limit on specializations that are kept, since each holds a copy of the weights.
_KEPT_MODELS = 4


@dataclass(frozen=True)
class Wanted:
    """The inputs whose values must be fixed, and those whose shapes must be."""

    values: frozenset[str]
    shapes: frozenset[str]

    @classmethod
    def by(cls, error: Any) -> Wanted | None:
        """What an importer's error asks for. Importing the error's class would import TVM."""
        frontends: Any = sys.modules.get("relax_passes.frontends")
        if frontends and isinstance(error, frontends.NeedsValues):
            return cls(frozenset(error.names), frozenset())
        if frontends and isinstance(error, frontends.NeedsShapes):
            return cls(frozenset(), frozenset(error.names))
        return None

    def __or__(self, other: Wanted) -> Wanted:
        return Wanted(self.values | other.values, self.shapes | other.shapes)


def _loosened(port: Port, axis: int, binding: Container[int | str]) -> Expr:
    size = port.shape[axis]
    return f"{port.name}_{axis}" if isinstance(size, str) and size not in binding else size


class SpecializingModel(Model):
    """Compiles when it is called, once for each set of values or shapes."""

    def __init__(
        self,
        request: Request,
        wanted: Wanted,
        inputs: Sequence[Port],
        build: Callable[[Request], CompiledModel],
    ) -> None:
        self._request = request
        self._wanted = wanted
        self._inputs = tuple(inputs)
        # A name of the model's own may stand for different sizes, so only the user's names are checked here.
        binding = {size for shape in (request.shapes or {}).values() for size in shape}
        self._loose_inputs = [
            replace(port, shape=tuple(_loosened(port, axis, binding) for axis in range(len(port.shape))))
            for port in inputs
        ]
        self._build = build
        self._models: OrderedDict[str, CompiledModel] = OrderedDict()
        # The last model to run that has state, which is the count of calls for its random numbers.
        self._stateful: CompiledModel | None = None
        self._lock = threading.Lock()

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        """The outputs of the last call."""
        return self._latest().outputs

    def save(self, path: str | os.PathLike[str]) -> None:
        argument = "values" if self._wanted.values else "shapes"
        raise ModelError(
            f"Cannot save {path}: {self._dependence()}. Compile it with `{argument}` that fix them."
        )

    def reset(self) -> None:
        with self._lock:
            for model in self._models.values():
                model.reset()
            self._stateful = None

    def __repr__(self) -> str:
        fixed = [*sorted(self._wanted.values), *(f"shape of {name}" for name in sorted(self._wanted.shapes))]
        return f"<Model ({'; '.join(map(str, self.inputs))}), compiled for each {', '.join(fixed)}>"

    def _run(
        self, inputs: Mapping[str, Any], into: Mapping[str, Tensor] | None = None
    ) -> list[tuple[str, Any]]:
        with self._specialized(inputs) as (model, others):
            return model._run(others, into)

    def _dispatch_times(self, inputs: Mapping[str, Any]) -> list[DispatchTime]:
        with self._specialized(inputs) as (model, others):
            return model._dispatch_times(others)

    def _memory(self) -> MemoryUsage:
        return self._latest()._memory()

    def _dependence(self) -> str:
        names = ", ".join(map(repr, sorted(self._wanted.values or self._wanted.shapes)))
        cause = f"what {names} hold" if self._wanted.values else f"the sizes of {names}"
        return f"the model's structure depends on {cause}"

    def _latest(self) -> CompiledModel:
        with self._lock:
            if not self._models:
                raise InputError(f"Its outputs are not known yet: {self._dependence()}. Call it first.")
            return next(reversed(self._models.values()))

    @contextmanager
    def _specialized(self, inputs: Mapping[str, Any]) -> Iterator[tuple[CompiledModel, dict[str, Any]]]:
        """The model for these values, with the latest state, and the inputs that it still takes."""
        arrays = dict(
            zip((port.name for port in self._inputs), checked_inputs(self._loose_inputs, inputs), strict=True)
        )
        with self._usable_lock():
            while (model := self._try(arrays)) is None:
                pass
            if model._plan.state and model is not self._stateful:
                if self._stateful is not None:
                    model._take_state(self._stateful)
                self._stateful = model
            yield model, {port.name: arrays[port.name] for port in model.inputs}

    def _try(self, arrays: Mapping[str, Any]) -> CompiledModel | None:
        """The model for these values, or None if they showed that more inputs must be fixed."""
        fixed = {
            n: arrays[n].numpy() if isinstance(arrays[n], Tensor) else arrays[n].copy()
            for n in sorted(self._wanted.values)
        }
        shapes = {name: tuple(arrays[name].shape) for name in sorted(self._wanted.shapes)}
        key = repr([shapes, {name: (array.shape, array.tobytes()) for name, array in fixed.items()}])
        if key not in self._models:
            try:
                self._models[key] = self._build(
                    replace(
                        self._request,
                        shapes={**(self._request.shapes or {}), **shapes},
                        values={**self._request.values, **fixed},
                    )
                )
            except Exception as error:
                if not (more := Wanted.by(error)) or self._wanted | more == self._wanted:
                    raise
                self._wanted |= more
                return None
            if len(self._models) > _KEPT_MODELS:
                self._models.popitem(last=False)
        self._models.move_to_end(key)
        return self._models[key]
