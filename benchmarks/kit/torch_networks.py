"""The benchmarks' networks in eager PyTorch, for a machine that has no transformers, torchvision or ONNX.

They call the operators that those libraries' modules call, without the modules' overhead. The kit's builder
checks each against ONNX Runtime with the real weights.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Tensors = dict[str, Tensor]
_LAYER_NORM_EPSILON = 1e-12

# Each takes a node's attributes and then its inputs. The activations work in place, as torchvision's do.
_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": lambda _, x, y: x + y,
    "Clip": lambda node, x: functional.hardtanh_(x, *node["constants"]),
    "Conv": lambda node, x, weight, bias: functional.conv2d(
        x, weight, bias, node["strides"], node["pads"][:2], groups=node["group"]
    ),
    "Flatten": lambda _, x: x.flatten(1),
    "Gemm": lambda _, x, weight, bias: functional.linear(x, weight, bias),
    "GlobalAveragePool": lambda _, x: functional.adaptive_avg_pool2d(x, 1),
    "InstanceNormalization": lambda node, x, weight, bias: functional.instance_norm(
        x, weight=weight, bias=bias, eps=node["epsilon"]
    ),
    "MaxPool": lambda node, x: functional.max_pool2d(
        x, node["kernel_shape"], node["strides"], node["pads"][:2]
    ),
    "Pad": lambda node, x: functional.pad(x, [node["constants"][0][-1]] * 4, node["mode"]),
    "Relu": lambda _, x: x.relu_(),
    "Resize": lambda node, x: functional.interpolate(x, scale_factor=node["constants"][0][2:]),
}


def convnet(weights: Tensors, inputs: Tensors, nodes: list[dict[str, Any]]) -> Tensor:
    """Runs the nodes of one of the graphs in `benchmarks.convnets`."""
    values = weights | inputs
    for node in nodes:
        result = _OPERATORS[node["operator"]](node, *[values[name] for name in node["inputs"]])
        values[node["output"]] = result
        # A module frees its tensors too, and memory that is used again is likelier to be in the cache.
        for name in node["last_uses"]:
            del values[name]
    return result


def _linear(weights: Tensors, name: str, x: Tensor) -> Tensor:
    return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])


def _layer_norm(weights: Tensors, name: str, x: Tensor) -> Tensor:
    weight = weights[f"{name}.weight"]
    return functional.layer_norm(x, weight.shape, weight, weights[f"{name}.bias"], _LAYER_NORM_EPSILON)


def _attention(weights: Tensors, name: str, x: Tensor, heads: int, mask: Tensor | None = None) -> Tensor:
    query, key, value = (
        _linear(weights, f"{name}.{part}", x).view(*x.shape[:2], heads, -1).transpose(1, 2)
        for part in ("query", "key", "value")
    )
    return functional.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2).flatten(2)


def _feed_forward(weights: Tensors, layer: str, x: Tensor) -> Tensor:
    hidden = functional.gelu(_linear(weights, f"{layer}.intermediate.dense", x))
    return _linear(weights, f"{layer}.output.dense", hidden)


def vit(weights: Tensors, inputs: Tensors, layers: int, heads: int) -> Tensor:
    """Classifies one image. The weights have the names of Hugging Face's checkpoint."""
    projection = "vit.embeddings.patch_embeddings.projection"
    filters = weights[f"{projection}.weight"]
    x = functional.conv2d(inputs["pixel_values"], filters, weights[f"{projection}.bias"], filters.shape[2:])
    x = torch.cat([weights["vit.embeddings.cls_token"], x.flatten(2).transpose(1, 2)], 1)
    x = x + weights["vit.embeddings.position_embeddings"]
    for index in range(layers):
        layer = f"vit.encoder.layer.{index}"
        normed = _layer_norm(weights, f"{layer}.layernorm_before", x)
        attended = _attention(weights, f"{layer}.attention.attention", normed, heads)
        x = x + _linear(weights, f"{layer}.attention.output.dense", attended)
        x = x + _feed_forward(weights, layer, _layer_norm(weights, f"{layer}.layernorm_after", x))
    return _linear(weights, "classifier", _layer_norm(weights, "vit.layernorm", x)[:, 0])


def bert(weights: Tensors, inputs: Tensors, layers: int, heads: int) -> Tensor:
    """Gives the last hidden state. The weights have the names of Hugging Face's checkpoint."""
    x = functional.embedding(inputs["input_ids"], weights["embeddings.word_embeddings.weight"])
    x = x + functional.embedding(inputs["token_type_ids"], weights["embeddings.token_type_embeddings.weight"])
    x = x + weights["embeddings.position_embeddings.weight"][: x.shape[1]]
    x = _layer_norm(weights, "embeddings.LayerNorm", x)
    # Attention would turn a mask of booleans into this bias again in every layer.
    mask = inputs["attention_mask"][:, None, None].to(x.dtype).log()
    for index in range(layers):
        layer = f"encoder.layer.{index}"
        attended = _attention(weights, f"{layer}.attention.self", x, heads, mask)
        x = x + _linear(weights, f"{layer}.attention.output.dense", attended)
        x = _layer_norm(weights, f"{layer}.attention.output.LayerNorm", x)
        x = _layer_norm(weights, f"{layer}.output.LayerNorm", x + _feed_forward(weights, layer, x))
    return x


ARCHITECTURES: dict[str, Callable[..., Tensor]] = {"convnet": convnet, "vit": vit, "bert": bert}
