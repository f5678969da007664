"""Reads a checkpoint in Hugging Face's layout: JSON files beside safetensors."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from targets.vulkan.api.language.chat_template import ChatTemplate
from targets.vulkan.api.language.checkpoint import Checkpoint, StoredTensor, checked_config
from targets.vulkan.api.language.generation_config import GenerationConfig
from targets.vulkan.api.language.reading import damaged, optional, read_settings
from targets.vulkan.api.language.tokenizer import Tokenizer
from targets.vulkan.errors import ModelError
from targets.vulkan.plan.steps import numpy_dtype

SINGLE_FILE = "model.safetensors"
_SHARD_INDEX = "model.safetensors.index.json"
_DTYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_CLASS_PREFIX = re.compile(r"^((model|transformer|language_model)\.)+")
# What the larger Gemma 3 checkpoints leave to transformers' defaults, beyond what every one does.
_GEMMA3_TEXT = {"max_position_embeddings": 131072, "num_attention_heads": 8, "num_key_value_heads": 4}


def read_folder(folder: Path) -> Checkpoint:
    files, vocabulary = [folder / name for name in weight_file_names(folder)], folder / "tokenizer.json"
    if missing := [path.name for path in (folder / "config.json", vocabulary, *files) if not path.is_file()]:
        raise ModelError(
            f"{folder} lacks {', '.join(missing)}. Save the model and its tokenizer there with "
            "save_pretrained, or name a .gguf file."
        )
    config = checked_config(_text_config(read_settings(folder / "config.json")))
    try:
        tokenizer = Tokenizer.from_json(vocabulary.read_bytes(), ChatTemplate.find(folder), vocabulary)
    except OSError as error:
        raise damaged(vocabulary, error) from error
    generation = GenerationConfig.read(folder, config)
    return Checkpoint(folder, config, tokenizer, generation, files, partial(_weights, files))


def weight_file_names(folder: Path) -> list[str]:
    """The weight files that transformers reads: the one that the config names, the single one, or shards."""
    source = folder / "config.json"
    has_only_shards = (folder / _SHARD_INDEX).is_file() and not (folder / SINGLE_FILE).is_file()
    usual = _SHARD_INDEX if has_only_shards else SINGLE_FILE
    name = _file_name(read_settings(source).get("transformers_weights") or usual, source)
    if not name.endswith(".index.json"):
        return [name]
    shards = read_settings(folder / name).get("weight_map")
    if not isinstance(shards, dict) or not shards:
        raise damaged(folder / name, "it has no 'weight_map'")
    return sorted({_file_name(shard, folder / name) for shard in shards.values()})


def _text_config(config: dict[str, Any]) -> dict[str, Any]:
    """The config of the text model, which in the larger Gemma 3 checkpoints stands beside one for images."""
    if config.get("model_type") != "gemma3" or not isinstance(text := config.get("text_config"), dict):
        return config
    shared = {
        key: config[key]
        for key in ("eos_token_id", "quantization_config", "tie_word_embeddings")
        if key in config
    }
    return _GEMMA3_TEXT | text | shared | {"model_type": "gemma3_text"}


def _file_name(name: Any, source: Path) -> str:
    if not isinstance(name, str) or Path(name).name != name:
        raise damaged(source, f"{name!r} is not the name of a file beside it")
    return name


def _weights(files: Sequence[Path]) -> dict[str, StoredTensor]:
    weights = {}
    for path in files:
        with _opened(path) as file:
            for key in file.offset_keys():
                tensor = file.get_slice(key)
                if dtype := _DTYPES.get(tensor.get_dtype()):
                    name = _CLASS_PREFIX.sub("", key)
                    weights[name] = StoredTensor(
                        tuple(tensor.get_shape()), numpy_dtype(dtype), partial(_read, path, key)
                    )
    return weights


def _read(path: Path, key: str) -> np.ndarray:
    # Each read maps the file anew, since a mapping keeps all that was read through it in memory.
    with _opened(path) as file:
        return file.get_tensor(key)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    safetensors = optional("safetensors")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except (OSError, safetensors.SafetensorError) as error:
        raise damaged(path, error) from error
