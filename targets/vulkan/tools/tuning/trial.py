"""One kernel under one config, run alone on the device."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tvm
from tvm import relax

from targets.vulkan.compiler.fusion.assembly import GroupKernel
from targets.vulkan.compiler.kernels.family import dtype_of
from targets.vulkan.compiler.kernels.scenario import Scenario
from targets.vulkan.compiler.kernels.tir import index
from targets.vulkan.compiler.planning.reader import read_plan
from targets.vulkan.errors import UnsupportedError
from targets.vulkan.plan.steps import Plan
from targets.vulkan.runtime import open_device
from targets.vulkan.runtime.model_file import ModelFile
from targets.vulkan.runtime.session import Session
from targets.vulkan.support.measure import TOLERANCE

# With float16 operands or results, another order of summation rounds some values the other way.
_HALF_TOLERANCE = 1e-2


@dataclass(frozen=True, eq=False)
class Subject:
    """A kernel, with a value for each of its symbolic sizes."""

    kernel: GroupKernel
    scenario: Scenario
    # False for a variant whose sizes are far from the typical ones.
    is_typical: bool = True

    @cached_property
    def signature(self) -> str:
        return self.kernel.signature(self.scenario.hints)

    @property
    def configs(self) -> list[Any]:
        return list(self.kernel.anchor.configs(self.scenario))

    @property
    def tolerance(self) -> float:
        """The largest relative error allowed between two configs' results."""
        has_halves = self.kernel.anchor.multiplies_halves or dtype_of(self.kernel.result) == "float16"
        return _HALF_TOLERANCE if has_halves else TOLERANCE

    def sample_inputs(self) -> list[np.ndarray]:
        """Random inputs.

        Floats are positive, so that logarithms and roots stay finite. Codes are any bits.
        """
        rng, hints = np.random.default_rng(0), self.scenario.hints
        integers = self.kernel.anchor.typical_integers()
        for tensor in (*self.kernel.tensors, self.kernel.result):
            size = math.prod(self._shape(tensor)) * tvm.DataType(dtype_of(tensor)).itemsize
            if size > self.scenario.device.max_storage_buffer_bytes:
                raise UnsupportedError(
                    f"It would need a tensor of {size} bytes, which the device cannot bind."
                )

        def sample(tensor: relax.Expr) -> np.ndarray:
            shape = self._shape(tensor)
            dtype = dtype_of(tensor)
            if tensor in integers:
                return np.full(shape, hints.of(integers[tensor]), dtype)
            if dtype in ("int8", "uint8", "uint32"):
                data = bytearray(rng.bytes(math.prod(shape) * np.dtype(dtype).itemsize))
                return np.frombuffer(data, dtype).reshape(shape)
            return rng.uniform(0.01, 1, shape).astype(dtype)

        return list(map(sample, self.kernel.tensors))

    def plan(self, config: Any, inputs: list[np.ndarray]) -> tuple[Plan, dict[str, np.ndarray]]:
        """A model of just this kernel, with `inputs` as its weights. The kernel's own sizes stay symbolic."""
        kernel, builder = self.kernel, relax.BlockBuilder()
        params = [
            relax.Var(f"input{i}", relax.TensorType(x.shape, str(x.dtype))) for i, x in enumerate(inputs)
        ]
        result_type = relax.TensorType(self._shape(kernel.result), dtype_of(kernel.result))
        func, scalars = kernel.build(config)
        arguments = [*params, *(self.scenario.hints.substituted(index(scalar)) for scalar in scalars)]
        function = builder.add_func(func, kernel.name)
        with builder.function("main", params):
            builder.emit_func_output(builder.emit(relax.call_tir(function, arguments, result_type)))
        return read_plan(builder.get(), self.scenario.device, [], ["result"], inputs, lambda stage: None)

    def _shape(self, tensor: relax.Expr) -> list[int]:
        return list(map(self.scenario.hints.of, self.kernel.stored_shape(tensor)))


class Trial:
    def __init__(self, subject: Subject, config: Any, index: int, inputs: list[np.ndarray]) -> None:
        self.subject, self.config = subject, config
        self._session = Session(ModelFile.of({"main": subject.plan(config, inputs)}), open_device(index))
        ((_, self.result),) = self._session.run([])

    def seconds(self) -> float:
        self._session.run([], timed=True)
        return sum(time.seconds for time in self._session.times())
