"""Pretrained networks as ONNX files, with seeded inputs. The files live in the user's cache."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from safetensors.numpy import load_file


@dataclass(frozen=True)
class Network:
    name: str
    path: Path
    feeds: dict[str, np.ndarray]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: array.shape for name, array in self.feeds.items()}


def minilm(tokens: int = 128) -> Network:
    """`Xenova/all-MiniLM-L6-v2` as published. The last quarter of the tokens is masked."""
    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    mask = (np.arange(tokens) < tokens - tokens // 4).astype(np.int64)[None]
    ids = np.random.default_rng(0).integers(1000, 30000, (1, tokens)) * mask
    return Network("minilm", path, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask})


def resnet50() -> Network:
    """`timm/resnet50.a1_in1k` at 224×224, with its batch norms left in."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "relax-vulkan" / "networks"
    path = cache / "resnet50.a1_in1k-v1.onnx"
    if not path.exists():
        model = _ResNet(load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))).model()
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=cache, delete=False) as partial:
            partial.write(model.SerializeToString())
        os.replace(partial.name, path)
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    return Network("resnet50", path, {"input": image})


NETWORKS = {"resnet50": resnet50, "minilm": minilm}


class _ResNet:
    """The graph of a ResNet of bottleneck blocks, read off the names in its checkpoint."""

    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []

    def model(self) -> onnx.ModelProto:
        x = self._node("Relu", [self._conv_norm("input", "conv1", "bn1", stride=2)])
        x = self._node("MaxPool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
        for stage in range(1, 5):
            index = 0
            while f"layer{stage}.{index}.conv1.weight" in self.weights:
                x = self._bottleneck(x, f"layer{stage}.{index}", stride=2 if stage > 1 and index == 0 else 1)
                index += 1
        x = self._node("Flatten", [self._node("GlobalAveragePool", [x])])
        self.nodes.append(helper.make_node("Gemm", [x, "fc.weight", "fc.bias"], ["logits"], "fc", transB=1))

        used = {name for node in self.nodes for name in node.input}
        graph = helper.make_graph(
            self.nodes,
            "resnet",
            [helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, ["batch", 3, 224, 224])],
            [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", 1000])],
            [numpy_helper.from_array(array, name) for name, array in self.weights.items() if name in used],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    def _bottleneck(self, x: str, name: str, stride: int) -> str:
        y = self._node("Relu", [self._conv_norm(x, f"{name}.conv1", f"{name}.bn1")])
        y = self._node("Relu", [self._conv_norm(y, f"{name}.conv2", f"{name}.bn2", stride)])
        y = self._conv_norm(y, f"{name}.conv3", f"{name}.bn3")
        if f"{name}.downsample.0.weight" in self.weights:
            x = self._conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self._node("Relu", [self._node("Add", [y, x])])

    def _conv_norm(self, x: str, conv: str, norm: str, stride: int = 1) -> str:
        size = self.weights[f"{conv}.weight"].shape[-1]
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        x = self._node("Conv", [x, f"{conv}.weight"], **window)
        statistics = [f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var")]
        return self._node("BatchNormalization", [x, *statistics])

    def _node(self, op_type: str, inputs: list[str], **attributes: Any) -> str:
        name = f"{op_type.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name
