"""One kernel under one config, run alone on the device."""

from __future__ import annotations

from typing import Any

import numpy as np
from tvm import relax

from targets.vulkan.device import DeviceInfo
from targets.vulkan.fusion.assembly import GroupKernel
from targets.vulkan.kernels.family import dtype_of
from targets.vulkan.model import open_model
from targets.vulkan.plan.reader import read_plan
from targets.vulkan.plan.steps import Plan


def sample_inputs(kernel: GroupKernel) -> list[np.ndarray]:
    """Positive, so that logarithms and roots in the kernel stay finite. Integers are valid indices."""
    rng = np.random.default_rng(0)
    return [
        rng.uniform(0.01, 1, kernel.stored_shape(tensor)).astype(dtype_of(tensor))
        for tensor in kernel.tensors
    ]


def plan_alone(
    kernel: GroupKernel, config: Any, device: DeviceInfo, inputs: list[np.ndarray]
) -> tuple[Plan, dict[str, np.ndarray]]:
    """A model of just this kernel, with `inputs` as its weights."""
    params = [relax.Var(f"input{i}", relax.TensorType(x.shape, str(x.dtype))) for i, x in enumerate(inputs)]
    result_type = relax.TensorType(kernel.stored_shape(kernel.result), dtype_of(kernel.result))
    builder = relax.BlockBuilder()
    function = builder.add_func(kernel.build(config)[0], kernel.name)
    with builder.function("main", params):
        builder.emit_func_output(builder.emit(relax.call_tir(function, params, result_type)))
    return read_plan(builder.get(), device, [], ["result"], inputs, lambda stage: None)


class Trial:
    def __init__(
        self, kernel: GroupKernel, config: Any, device: DeviceInfo, index: int, inputs: list[np.ndarray]
    ) -> None:
        self.config = config
        self._model = open_model(*plan_alone(kernel, config, device, inputs), index)
        self.result = self._model.run({})["result"]

    def seconds(self) -> float:
        return sum(dispatch.seconds for dispatch in self._model._dispatch_times({}))
