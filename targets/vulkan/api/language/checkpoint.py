"""A language model as it was downloaded, in the terms of transformers whatever its files are."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from targets.vulkan.api.language.generation_config import GenerationConfig
from targets.vulkan.api.language.tokenizer import Tokenizer
from targets.vulkan.device.info import MAX_ELEMENTS
from targets.vulkan.errors import ModelError, UnsupportedError

# Work is done for each layer and each element of a head before any weight shows a count to be damaged.
_MAX_COUNT = 1 << 17
# The settings of a config that are read, each with its type and, for a number, its largest value.
_SETTINGS: dict[str, tuple[Any, float | None]] = {
    **dict.fromkeys(("n_layer", "n_head", "n_embd", "hidden_size", "head_dim"), (int, _MAX_COUNT)),
    **dict.fromkeys(("num_hidden_layers", "num_attention_heads", "num_key_value_heads"), (int, _MAX_COUNT)),
    **dict.fromkeys(("num_experts", "num_local_experts", "num_experts_per_tok"), (int, _MAX_COUNT)),
    **dict.fromkeys(("n_positions", "max_position_embeddings", "sliding_window"), (int, math.inf)),
    "original_max_position_embeddings": (int, MAX_ELEMENTS),
    **dict.fromkeys(("layer_norm_epsilon", "rms_norm_eps", "rope_theta"), (int | float, sys.float_info.max)),
    **dict.fromkeys(("query_pre_attn_scalar", "final_logit_softcapping"), (int | float, sys.float_info.max)),
    **dict.fromkeys(("model_type", "activation_function", "hidden_act", "hidden_activation"), (str, None)),
    **dict.fromkeys(("rope_scaling", "rope_parameters"), (dict, None)),
}


class StoredTensor(NamedTuple):
    """A tensor that stays in its file until it is read."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[], np.ndarray]
    # One of GGUF's formats, if each row is the bytes of its blocks.
    block_format: str = ""


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    config: dict[str, Any]
    tokenizer: Tokenizer
    generation: GenerationConfig
    weight_files: Sequence[Path]
    # Lists the weights, under their names without the prefix of the model class.
    weights: Callable[[], Mapping[str, StoredTensor]]
    # GGUF says that a layer exists only by storing it, so a weight that nothing reads is a wrong answer.
    needs_every_weight: bool = False

    @property
    def positions(self) -> int:
        """The longest text that the model was made for."""
        if limit := self.config.get("n_positions") or self.config.get("max_position_embeddings"):
            return limit
        raise UnsupportedError(
            f"The config of {self.path}, of the model type {self.config.get('model_type')!r}, has no "
            "'max_position_embeddings'. Use a decoder for text alone."
        )

    @property
    def short_length(self) -> int:
        """The longest text for which LongRoPE takes its short factors. Without LongRoPE, that is any text."""
        rope = self.config.get("rope_scaling") or self.config.get("rope_parameters", {})
        original = self.config.get("original_max_position_embeddings")
        return original if original and "long_factor" in rope else self.positions

    def identity(self) -> bytes:
        """A cache key that changes with the weights or settings, without reading the weights."""
        stamps = [(str(p.resolve()), p.stat().st_size, p.stat().st_mtime_ns) for p in self.weight_files]
        return json.dumps([self.config, self.generation.repetition_penalty, stamps], sort_keys=True).encode()


def checked_config(config: dict[str, Any]) -> dict[str, Any]:
    """The config with its settings' types and ranges checked. A null, or a size of 0, counts as absent."""
    for key, (kind, largest) in _SETTINGS.items():
        value = config.get(key)
        if value is None or (kind is int and value == 0):
            # A model may have a window by default, which a null turns off.
            if key == "sliding_window" and key in config:
                config[key] = None
            else:
                config.pop(key, None)
        elif not isinstance(value, kind) or (largest and not 0 <= value <= largest):
            raise ModelError(f"The checkpoint's config has {value!r} for {key!r}. Save the model again.")
    return config
