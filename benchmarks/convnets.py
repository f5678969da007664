"""Convolutional networks written straight as ONNX graphs, with their norms and pads left in."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

# Expansion, channels, blocks and first stride of each stage.
_MOBILENET_STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


class _Graph:
    def __init__(self, weights: Mapping[str, np.ndarray] | None = None) -> None:
        self.weights = dict(weights or {})
        self.nodes: list[onnx.NodeProto] = []
        self._rng = np.random.default_rng(0)

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op_type.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def constant(self, value: Any, dtype: type = np.float32) -> str:
        name = f"weight{len(self.weights)}"
        self.weights[name] = np.asarray(value, dtype)
        return name

    def seeded(self, *shape: int, gain: float = 1.0) -> str:
        """A seeded weight, scaled by the fan-in so that activations neither die out nor grow."""
        return self.constant(self._rng.standard_normal(shape) * gain / math.sqrt(math.prod(shape[1:])))

    def around(self, value: float, size: int) -> str:
        return self.constant(value + self._rng.uniform(-0.2, 0.2, size))

    def conv(self, x: str, weight: str, stride: int = 1, group: int = 1, padded: bool = True) -> str:
        size = self.weights[weight].shape[-1]
        pads = [size // 2 if padded else 0] * 4
        return self.node(
            "Conv", x, weight, kernel_shape=[size] * 2, strides=[stride] * 2, pads=pads, group=group
        )

    def classify(self, x: str, weight: str, bias: str) -> onnx.ModelProto:
        self.node("Gemm", self.node("Flatten", self.node("GlobalAveragePool", x)), weight, bias, transB=1)
        return self.model([3, 224, 224], "logits", [1000])

    def model(self, image: Sequence[int], output: str, result: Sequence[int]) -> onnx.ModelProto:
        self.nodes[-1].output[0] = output
        used = {name for node in self.nodes for name in node.input}
        graph = helper.make_graph(
            self.nodes,
            "network",
            [helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, ["batch", *image])],
            [helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, ["batch", *result])],
            [numpy_helper.from_array(array, name) for name, array in self.weights.items() if name in used],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def resnet(checkpoint: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    """A ResNet of any depth, read off the names in its timm checkpoint."""
    graph = _Graph(checkpoint)

    def conv_norm(x: str, conv: str, norm: str, stride: int = 1) -> str:
        statistics = [f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var")]
        return graph.node("BatchNormalization", graph.conv(x, f"{conv}.weight", stride), *statistics)

    def block(x: str, name: str, stride: int) -> str:
        strides = [1, stride, 1] if f"{name}.conv3.weight" in checkpoint else [stride, 1]
        y = x
        for number, step in enumerate(strides, 1):
            y = graph.node("Relu", y) if number > 1 else y
            y = conv_norm(y, f"{name}.conv{number}", f"{name}.bn{number}", step)
        if f"{name}.downsample.0.weight" in checkpoint:
            x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return graph.node("Relu", graph.node("Add", y, x))

    x = graph.node("Relu", conv_norm("input", "conv1", "bn1", stride=2))
    x = graph.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
    for stage in range(1, 5):
        index = 0
        while f"layer{stage}.{index}.conv1.weight" in checkpoint:
            x = block(x, f"layer{stage}.{index}", stride=2 if stage > 1 and index == 0 else 1)
            index += 1
    return graph.classify(x, "fc.weight", "fc.bias")


def mobilenet_v2() -> onnx.ModelProto:
    """MobileNetV2 of width 1.0, with seeded weights."""
    graph = _Graph()
    limits = graph.constant(0), graph.constant(6)

    def layer(x: str, shape: tuple[int, int, int], stride: int = 1, group: int = 1, clip: bool = True) -> str:
        filters, depth, size = shape
        x = graph.conv(x, graph.seeded(filters, depth, size, size, gain=1.4 if clip else 0.8), stride, group)
        x = graph.node("BatchNormalization", x, *(graph.around(value, filters) for value in (1, 0, 0, 1)))
        return graph.node("Clip", x, *limits) if clip else x

    x, channels = layer("input", (32, 3, 3), stride=2), 32
    for expansion, filters, blocks, stride in _MOBILENET_STAGES:
        for index in range(blocks):
            wide = channels * expansion
            y = layer(x, (wide, channels, 1)) if expansion > 1 else x
            y = layer(y, (wide, 1, 3), stride if index == 0 else 1, group=wide)
            y = layer(y, (filters, wide, 1), clip=False)
            x, channels = graph.node("Add", x, y) if index else y, filters
    return graph.classify(layer(x, (1280, channels, 1)), graph.seeded(1000, 1280), graph.around(0, 1000))


def style_transfer() -> onnx.ModelProto:
    """Johnson et al.'s network at 256×256, with seeded weights."""
    graph = _Graph()

    def conv(x: str, filters: int, channels: int, size: int, stride: int = 1) -> str:
        x = graph.node("Pad", x, graph.constant([0, 0, size // 2, size // 2] * 2, np.int64), mode="reflect")
        x = graph.conv(x, graph.seeded(filters, channels, size, size), stride, padded=False)
        graph.nodes[-1].input.append(graph.around(0, filters))
        return x

    def layer(x: str, filters: int, channels: int, size: int = 3, stride: int = 1, relu: bool = True) -> str:
        x = conv(x, filters, channels, size, stride)
        x = graph.node("InstanceNormalization", x, graph.around(1, filters), graph.around(0, filters))
        return graph.node("Relu", x) if relu else x

    x = layer(layer(layer("input", 32, 3, size=9), 64, 32, stride=2), 128, 64, stride=2)
    for _ in range(5):
        x = graph.node("Add", x, layer(layer(x, 128, 128), 128, 128, relu=False))
    nearest = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    for filters in (64, 32):
        x = layer(graph.node("Resize", x, "", graph.constant([1, 1, 2, 2]), **nearest), filters, 2 * filters)
    conv(x, 3, 32, size=9)
    return graph.model([3, 256, 256], "output", [3, 256, 256])
