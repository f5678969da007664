"""The models, each as a PyTorch module with seeded inputs."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Feeds = dict[str, np.ndarray]


@dataclass(frozen=True)
class Pretrained:
    repository: str
    architecture: str  # a class of `transformers`
    # The model is exported with the first, and one compile runs them all.
    feeds: list[Feeds]
    outputs: tuple[str, ...]
    options: dict[str, Any] = field(default_factory=dict)  # further arguments of `forward`
    part: Callable[[Any], Any] = lambda model: model
    longest: int | None = None  # with this, axis 1 of every input is dynamic

    def load(self) -> Any:
        import transformers

        if self.architecture == "DetrForObjectDetection":
            return self.part(_load_detr(self.repository))
        return self.part(getattr(transformers, self.architecture).from_pretrained(self.repository))


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _ids(length: int) -> np.ndarray:
    return np.random.default_rng(length).integers(1000, 30000, (1, length))


def _text(length: int) -> Feeds:
    """The last quarter is masked."""
    mask = (np.arange(length) < length - length // 4).astype(np.int64)[None]
    return {"input_ids": _ids(length), "attention_mask": mask}


def _load_detr(repository: str) -> Any:
    """The checkpoint's backbone is timm's ResNet-50. Its weights go into the ResNet of `transformers`."""
    import transformers
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    settings, _ = transformers.DetrConfig.get_config_dict(repository)
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.DetrConfig(backbone_config=backbone, id2label=settings["id2label"])
    weights = {
        _without_timm(n): w for n, w in load_file(hf_hub_download(repository, "model.safetensors")).items()
    }
    model, report = transformers.DetrForObjectDetection.from_pretrained(
        None, config=config, state_dict=weights, output_loading_info=True
    )
    if report["missing_keys"]:
        raise ValueError(f"{repository} has no weights for {sorted(report['missing_keys'])}")
    return model


def _without_timm(name: str) -> str:
    found = re.fullmatch(
        r"(.*backbone.*\.model)\.(?:layer(\d)\.(\d+)\.)?(conv|bn|downsample\.)(\d)\.(\w+)", name
    )
    if found is None:
        return name
    prefix, stage, block, kind, number, parameter = found.groups()
    unit = "convolution" if kind == "conv" or number == "0" else "normalization"
    if stage is None:
        return f"{prefix}.embedder.embedder.{unit}.{parameter}"
    branch = "shortcut" if kind == "downsample." else f"layer.{int(number) - 1}"
    return f"{prefix}.encoder.stages.{int(stage) - 1}.layers.{block}.{branch}.{unit}.{parameter}"


_IMAGE = [{"pixel_values": _normal(1, 3, 224, 224)}]
_LOGITS, _STATES, _NO_CACHE = ("logits",), ("last_hidden_state",), {"use_cache": False}

MODELS = {
    "resnet50": Pretrained("microsoft/resnet-50", "ResNetForImageClassification", _IMAGE, _LOGITS),
    "vit_b16": Pretrained("google/vit-base-patch16-224", "ViTForImageClassification", _IMAGE, _LOGITS),
    "dinov2_small": Pretrained("facebook/dinov2-small", "Dinov2Model", _IMAGE, _STATES),
    "bert_base": Pretrained(
        "google-bert/bert-base-uncased", "BertModel", [_text(128)], (*_STATES, "pooler_output")
    ),
    "gpt2": Pretrained(
        "openai-community/gpt2",
        "GPT2LMHeadModel",
        list(map(_text, (24, 1, 101))),
        _LOGITS,
        _NO_CACHE,
        longest=1024,
    ),
    "t5_small": Pretrained(
        "google-t5/t5-small",
        "T5ForConditionalGeneration",
        [_text(48) | {"decoder_input_ids": _ids(20)}],
        _LOGITS,
        _NO_CACHE,
    ),
    "whisper_tiny_encoder": Pretrained(
        "openai/whisper-tiny",
        "WhisperModel",
        [{"input_features": _normal(1, 80, 3000)}],
        _STATES,
        part=lambda model: model.encoder,
    ),
    "whisper_tiny_decoder": Pretrained(
        "openai/whisper-tiny",
        "WhisperModel",
        [_text(20) | {"encoder_hidden_states": _normal(1, 1500, 384)}],
        _STATES,
        _NO_CACHE,
        part=lambda model: model.decoder,
    ),
    "wav2vec2_base": Pretrained(
        "facebook/wav2vec2-base-960h", "Wav2Vec2ForCTC", [{"input_values": _normal(1, 32000)}], _LOGITS
    ),
    "detr": Pretrained(
        "facebook/detr-resnet-50",
        "DetrForObjectDetection",
        [{"pixel_values": _normal(1, 3, 320, 416)}],
        (*_LOGITS, "pred_boxes"),
    ),
}
