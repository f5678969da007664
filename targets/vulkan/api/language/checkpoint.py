"""A checkpoint in Hugging Face's layout: its settings, its tokenizer and its weights."""

from __future__ import annotations

import json
import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from targets.vulkan.api.language.chat_template import ChatTemplate, Messages
from targets.vulkan.api.language.reading import damaged, optional, read_settings
from targets.vulkan.errors import InputError, ModelError, UnsupportedError
from targets.vulkan.plan.steps import numpy_dtype

_SINGLE_FILE = "model.safetensors"
_SHARD_INDEX = "model.safetensors.index.json"
_DTYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
# The settings of config.json that are read. Integers are sizes.
_SETTING_TYPES: dict[str, Any] = {
    **dict.fromkeys(("n_layer", "n_head", "n_embd", "n_positions", "hidden_size", "head_dim"), int),
    **dict.fromkeys(("num_hidden_layers", "num_attention_heads", "num_key_value_heads"), int),
    **dict.fromkeys(("max_position_embeddings", "original_max_position_embeddings", "sliding_window"), int),
    **dict.fromkeys(("num_experts", "num_local_experts", "num_experts_per_tok"), int),
    **dict.fromkeys(("layer_norm_epsilon", "rms_norm_eps", "rope_theta"), int | float),
    **dict.fromkeys(("model_type", "activation_function", "hidden_act"), str),
    **dict.fromkeys(("rope_scaling", "rope_parameters"), dict),
}


class Checkpoint:
    def __init__(self, source: str | os.PathLike[str]) -> None:
        """Open a checkpoint. `source` is a folder, or else the name of a model on the hub."""
        self.folder = Path(source) if Path(source).is_dir() else _download(os.fspath(source))
        self.weight_files = [self.folder / name for name in _weight_names(self.folder)]
        needed = [self.folder / "config.json", self.folder / "tokenizer.json", *self.weight_files]
        if missing := [path.name for path in needed if not path.is_file()]:
            raise ModelError(
                f"{source} lacks {', '.join(missing)}. "
                "Save the model and its tokenizer there with save_pretrained."
            )
        self.config = _checked(read_settings(self.folder / "config.json"))
        tokenizers = optional("tokenizers")
        try:
            self.tokenizer = tokenizers.Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        except Exception as error:  # it raises no narrower class
            raise damaged(self.folder / "tokenizer.json", error) from error
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()

    @cached_property
    def chat_template(self) -> ChatTemplate | None:
        return ChatTemplate.find(self.folder)

    @property
    def positions(self) -> int:
        """The longest text that the model was made for."""
        if limit := self.config.get("n_positions") or self.config.get("max_position_embeddings"):
            return limit
        raise UnsupportedError(
            f"The config of {self.folder}, of the model type {self.config.get('model_type')!r}, has no "
            "'max_position_embeddings'. Use a decoder for text alone."
        )

    @property
    def short_length(self) -> int:
        """The longest text for which LongRoPE takes its short factors. Without LongRoPE, that is any text."""
        rope = self.config.get("rope_scaling") or self.config.get("rope_parameters", {})
        original = self.config.get("original_max_position_embeddings")
        return original if original and "long_factor" in rope else self.positions

    def encode(self, prompt: str | Messages, chat: bool | None) -> list[int]:
        """The tokens of a text or a conversation.

        With `chat`, a text is a user's turn in the chat template. None means: if the checkpoint has a
        template.
        """
        if isinstance(prompt, str) and not chat and (chat is False or not self.chat_template):
            return self._tokenize(prompt, add_special_tokens=True)
        if chat is False:
            raise InputError("Messages need the chat template, which is turned off. Give a plain prompt.")
        if not self.chat_template:
            raise InputError("This checkpoint has no chat template. Give it a plain prompt.")
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return self._tokenize(self.chat_template.render(messages), add_special_tokens=False)

    def read_weights(self) -> dict[str, np.ndarray]:
        """The weights in float32, under their names without the prefix of the model class."""
        weights, safetensors = {}, optional("safetensors")
        for path in self.weight_files:
            try:
                tensors = safetensors.deserialize(path.read_bytes())
            except (OSError, safetensors.SafetensorError) as error:
                raise damaged(path, error) from error
            for name, tensor in tensors:
                if tensor["dtype"] in _DTYPES:
                    array = np.frombuffer(tensor["data"], numpy_dtype(_DTYPES[tensor["dtype"]]))
                    name = name.removeprefix("model.").removeprefix("transformer.")
                    weights[name] = array.reshape(tensor["shape"]).astype(np.float32, copy=False)
        return weights

    def identity(self) -> bytes:
        """A cache key that changes with the weights or settings, without reading the weights."""
        stamps = [(str(p.resolve()), p.stat().st_size, p.stat().st_mtime_ns) for p in self.weight_files]
        return json.dumps([self.config, stamps], sort_keys=True).encode()

    def _tokenize(self, text: str, add_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"The prompt is not valid Unicode: {error.reason}. Give it in UTF-8.") from error
        return self.tokenizer.encode(text, add_special_tokens=add_special_tokens).ids


def _weight_names(folder: Path) -> list[str]:
    """The weight files that transformers reads: the one that the config names, the single one, or shards."""
    source = folder / "config.json"
    has_only_shards = (folder / _SHARD_INDEX).is_file() and not (folder / _SINGLE_FILE).is_file()
    usual = _SHARD_INDEX if has_only_shards else _SINGLE_FILE
    name = _file_name(read_settings(source).get("transformers_weights") or usual, source)
    if not name.endswith(".index.json"):
        return [name]
    shards = read_settings(folder / name).get("weight_map")
    if not isinstance(shards, dict) or not shards:
        raise damaged(folder / name, "it has no 'weight_map'")
    return sorted({_file_name(shard, folder / name) for shard in shards.values()})


def _file_name(name: Any, source: Path) -> str:
    if not isinstance(name, str) or Path(name).name != name:
        raise damaged(source, f"{name!r} is not the name of a file beside it")
    return name


def _checked(config: dict[str, Any]) -> dict[str, Any]:
    """The config with its settings' types checked. A null, or a size of 0, counts as absent."""
    for key, kind in _SETTING_TYPES.items():
        value = config.get(key)
        if value is None or (kind is int and value == 0):
            # A model may have a window by default, which a null turns off.
            if key == "sliding_window" and key in config:
                config[key] = None
            else:
                config.pop(key, None)
        elif not isinstance(value, kind) or (kind is int and value < 0):
            raise ModelError(f"The checkpoint's config.json has {value!r} for {key!r}. Save the model again.")
    return config


def _download(name: str) -> Path:
    """Fetch the settings, and then only the weight files that they name."""
    folder = _fetch(name, ["*.json", "chat_template.jinja", _SINGLE_FILE])
    return _fetch(name, _weight_names(folder))


def _fetch(name: str, patterns: list[str]) -> Path:
    hub = optional("huggingface_hub")
    try:
        return Path(hub.snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))
    except Exception as error:  # its HTTP client has classes of its own
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"{name} is no folder, and could not be downloaded: {cause}. Check the name."
        ) from error
