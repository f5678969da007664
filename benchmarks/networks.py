"""The benchmarks' networks as ONNX files, with seeded inputs. The files live in the user's cache."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from benchmarks import convnets
from targets.vulkan.support.cache import usual_folder

_VERSION = 2  # raise it when a graph changes, so that no stale file is used


@dataclass(frozen=True)
class Network:
    name: str
    path: Path
    feeds: dict[str, np.ndarray]
    # The same network as a PyTorch module, and its inputs, for converters that need one.
    load_torch: Callable[[], tuple[Any, list[np.ndarray]]] | None = None

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: array.shape for name, array in self.feeds.items()}


def resnet18() -> Network:
    """`timm/resnet18.a1_in1k` at 224×224."""
    return _convnet("resnet18", 224, partial(_timm_resnet, "timm/resnet18.a1_in1k"))


def resnet50() -> Network:
    """`timm/resnet50.a1_in1k` at 224×224."""
    return _convnet("resnet50", 224, partial(_timm_resnet, "timm/resnet50.a1_in1k"))


def mobilenet_v2() -> Network:
    return _convnet("mobilenet_v2", 224, convnets.mobilenet_v2)


def style_transfer() -> Network:
    return _convnet("style_transfer", 256, convnets.style_transfer)


def minilm(tokens: int = 128) -> Network:
    """`Xenova/all-MiniLM-L6-v2` as published. The last quarter of the tokens is masked."""
    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    mask = (np.arange(tokens) < tokens - tokens // 4).astype(np.int64)[None]
    ids = np.random.default_rng(0).integers(1000, 30000, (1, tokens)) * mask
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask}
    return Network("minilm", path, feeds, partial(_torch_minilm, *feeds.values()))


def vit_b16() -> Network:
    """`google/vit-base-patch16-224`, exported by PyTorch at opset 17."""
    feeds = {"pixel_values": _image(224)}

    def export(path: Path) -> None:
        import torch

        names = {"input_names": list(feeds), "output_names": ["logits"]}
        inputs = tuple(map(torch.from_numpy, feeds.values()))
        torch.onnx.export(_torch_vit()[0], inputs, path, opset_version=17, dynamo=False, **names)

    return Network("vit_b16", cached("vit_b16.onnx", export), feeds, _torch_vit)


NETWORKS: dict[str, Callable[[], Network]] = {
    "resnet18": resnet18,
    "resnet50": resnet50,
    "mobilenet_v2": mobilenet_v2,
    "minilm": minilm,
    "vit_b16": vit_b16,
    "style_transfer": style_transfer,
}


def cached(name: str, write: Callable[[Path], object]) -> Path:
    """The file or folder `name` in the cache. If it is missing, `write` makes it; it appears only whole."""
    path = usual_folder() / f"networks-v{_VERSION}" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            write(Path(folder) / path.name)
            os.replace(Path(folder) / path.name, path)
    return path


def _image(size: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((1, 3, size, size), np.float32)


def _convnet(name: str, size: int, build: Callable[[], onnx.ModelProto]) -> Network:
    return Network(
        name, cached(f"{name}.onnx", lambda path: onnx.save(build(), path)), {"input": _image(size)}
    )


def _timm_resnet(repository: str) -> onnx.ModelProto:
    return convnets.resnet(load_file(hf_hub_download(repository, "model.safetensors")))


def _torch_vit() -> tuple[Any, list[np.ndarray]]:
    from transformers import ViTForImageClassification

    model = ViTForImageClassification.from_pretrained(
        "google/vit-base-patch16-224", attn_implementation="eager"
    )
    return torch_module(model, lambda image: model(image).logits), [_image(224)]


def _torch_minilm(ids: np.ndarray, mask: np.ndarray, types: np.ndarray) -> tuple[Any, list[np.ndarray]]:
    """With a float mask and plain arithmetic on it, which converters understand."""
    from transformers import AutoModel

    model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", attn_implementation="eager")

    def forward(ids: Any, mask: Any, types: Any) -> Any:
        # A larger factor would be infinite in fp16, and zero times that is NaN.
        bias = ((mask - 1) * 1e4).reshape(1, 1, 1, -1)
        return model.encoder(model.embeddings(ids, token_type_ids=types), attention_mask=bias)[0]

    return torch_module(model, forward), [ids, mask.astype(np.float32), types]


def torch_module(model: Any, forward: Callable[..., Any]) -> Any:
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: Any) -> Any:
            return forward(*inputs)

    return Wrapper().eval()
