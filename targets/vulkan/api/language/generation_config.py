"""What a checkpoint says about choosing tokens and ending an answer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from targets.vulkan.api.language.reading import damaged, read_settings
from targets.vulkan.errors import UnsupportedError

# These change even a greedy answer, and are not implemented. Each has the value at which it does nothing.
_NEUTRAL_VALUES: dict[str, Any] = {
    **dict.fromkeys(("no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "penalty_alpha"), 0),
    **dict.fromkeys(("min_length", "min_new_tokens"), 0),
    **dict.fromkeys(("num_beams", "guidance_scale", "encoder_repetition_penalty"), 1),
    **dict.fromkeys(("bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias"), []),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "force_words_ids", "dola_layers"), None),
    **dict.fromkeys(("exponential_decay_length_penalty", "watermarking_config"), None),
}


@dataclass(frozen=True)
class GenerationConfig:
    end_tokens: list[int]
    repetition_penalty: float
    stop_strings: str | list[str]

    @classmethod
    def read(cls, folder: Path, config: Mapping[str, Any]) -> GenerationConfig:
        """Read generation_config.json. A checkpoint without one has these settings in `config`."""
        path = folder / "generation_config.json"
        if not path.is_file():
            path = folder / "config.json"
        settings = {key: value for key, value in read_settings(path).items() if value is not None}
        for key, neutral in _NEUTRAL_VALUES.items():
            if settings.get(key, neutral) != neutral:
                raise UnsupportedError(
                    f"{path} sets {key!r}, which is not implemented. Remove it there to generate without it."
                )
        ends = settings.get("eos_token_id", config.get("eos_token_id"))
        ends = ends if isinstance(ends, list) else [] if ends is None else [ends]
        if not all(isinstance(token, int) for token in ends):
            raise damaged(path, f"'eos_token_id' is {ends!r}")
        penalty = settings.get("repetition_penalty", 1.0)
        if not isinstance(penalty, int | float) or not penalty > 0:
            raise damaged(path, f"'repetition_penalty' is {penalty!r}")
        return cls(ends, penalty, settings.get("stop_strings", []))
