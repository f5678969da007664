"""What a benchmark or a check of the GPU kit runs: an ONNX model and its inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

from targets.vulkan.compiler.driver import compile_plan
from targets.vulkan.compiler.importing import import_model
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.plan.request import Precision
from targets.vulkan.plan.steps import Plan


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto | Path
    feeds: dict[str, np.ndarray]
    # Multiplications and additions of the direct algorithm; 0 where memory traffic is what counts.
    flops: int = 0

    def compile(
        self, device: DeviceInfo, baseline: bool = False, precision: Precision = Precision.FP32
    ) -> tuple[Plan, dict[str, np.ndarray]]:
        shapes = {name: array.shape for name, array in self.feeds.items()}
        return compile_plan(import_model(self.model, shapes), device, baseline=baseline, precision=precision)


def small_case(
    nodes: str,
    feeds: Mapping[str, np.ndarray],
    weights: Mapping[str, np.ndarray] | None = None,
    flops: int = 0,
) -> Case:
    """Build a case from `nodes` in ONNX's text syntax. Each result that no node reads is an output."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 20]> case () => () {{ {nodes} }}')
    graph = model.graph
    for name, array in feeds.items():
        graph.input.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        )
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in (weights or {}).items())
    read = {name for node in graph.node for name in node.input}
    results = [name for node in graph.node for name in node.output if name not in read]
    graph.output.extend(map(helper.make_empty_tensor_value_info, results))
    return Case(model, dict(feeds), flops)


def normal(shapes: Mapping[str, Sequence[int]], scale: float = 1.0) -> dict[str, np.ndarray]:
    """Random float32 arrays, each seeded by its name."""
    return {
        name: np.float32(scale)
        * np.random.default_rng(list(name.encode())).standard_normal(shape, np.float32)
        for name, shape in shapes.items()
    }
