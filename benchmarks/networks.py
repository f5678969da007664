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

_VERSION = 2  # raise it when a graph changes, so that no stale file is used


@dataclass(frozen=True)
class Network:
    name: str
    path: Path
    feeds: dict[str, np.ndarray]
    # The same network as a PyTorch module that takes the feeds in order, for converters that need one.
    load_torch: Callable[[], Any] | None = None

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
    load = partial(_transformer, "sentence-transformers/all-MiniLM-L6-v2", "AutoModel", list(feeds))
    return Network("minilm", path, feeds, load)


def vit_b16() -> Network:
    """`google/vit-base-patch16-224`, exported by PyTorch at opset 17."""
    feeds = {"pixel_values": _image(224)}
    load = partial(_transformer, "google/vit-base-patch16-224", "ViTForImageClassification", list(feeds))

    def export(path: Path) -> None:
        import torch

        names = {"input_names": list(feeds), "output_names": ["logits"]}
        inputs = tuple(map(torch.from_numpy, feeds.values()))
        torch.onnx.export(load(), inputs, path, opset_version=17, dynamo=False, **names)

    return Network("vit_b16", cached("vit_b16.onnx", export), feeds, load)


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
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = home / "relax-vulkan" / f"networks-v{_VERSION}" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            write(Path(folder) / name)
            os.replace(Path(folder) / name, path)
    return path


def _image(size: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((1, 3, size, size), np.float32)


def _convnet(name: str, size: int, build: Callable[[], onnx.ModelProto]) -> Network:
    return Network(
        name, cached(f"{name}.onnx", lambda path: onnx.save(build(), path)), {"input": _image(size)}
    )


def _timm_resnet(repository: str) -> onnx.ModelProto:
    return convnets.resnet(load_file(hf_hub_download(repository, "model.safetensors")))


def _transformer(repository: str, class_name: str, input_names: list[str]) -> Any:
    import torch
    import transformers

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = getattr(transformers, class_name).from_pretrained(
                repository, attn_implementation="eager"
            )

        def forward(self, *inputs: Any) -> Any:
            return self.model(**dict(zip(input_names, inputs, strict=True)))[0]

    return FirstOutput().eval()
