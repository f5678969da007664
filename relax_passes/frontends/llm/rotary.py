"""Tables of the rotary position embedding, under each way of scaling it to longer texts."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from relax_passes.frontends.llm.config import Config, choose


@dataclass(frozen=True)
class Rotary:
    # For each pair of a head, the angle that it turns by from one position to the next.
    frequencies: np.ndarray
    # The factor on the cosines and sines.
    magnitude: float = 1.0

    def __post_init__(self) -> None:
        if not (np.isfinite(self.frequencies) & (self.frequencies >= 0)).all() or math.isnan(self.magnitude):
            raise ValueError("its rotary scaling has a factor that is not a number above 0")

    def table(self, capacity: int) -> np.ndarray:
        """[position, cosine or sine, pair]."""
        angles = np.arange(capacity, dtype=np.float32)[:, None] * self.frequencies.astype(np.float32)
        return np.stack([np.cos(angles), np.sin(angles)], 1) * np.float32(self.magnitude)


def rope_parameters(config: Config) -> dict[str, Any]:
    """The rotary settings in one place. Older configs keep some at the top, and some in `rope_scaling`."""
    given = config.get("rope_scaling") or config.get("rope_parameters") or {}
    rope = {
        "rope_type": given.get("type", "default"),
        "rope_theta": config.get("rope_theta", 10000.0),
        "partial_rotary_factor": config.get("partial_rotary_factor") or 1,
        "max_position_embeddings": config["max_position_embeddings"],
        "original_max_position_embeddings": config["max_position_embeddings"],
    }
    rope |= {key: value for key, value in given.items() if value is not None}
    if original := config.get("original_max_position_embeddings"):
        rope["original_max_position_embeddings"] = original
    return rope


def scaled_rotary(rope: Config, head_width: int) -> Rotary:
    kinds = {"default": _unscaled, "linear": _linear, "llama3": _llama3, "yarn": _yarn, "by_pair": _by_pair}
    return choose(kinds, rope["rope_type"], "rotary scaling")(rope, _frequencies(rope, head_width))


def long_rope(rope: Config, head_width: int) -> tuple[Rotary, Rotary]:
    """LongRoPE's embedding for texts up to the original length, and that for longer ones."""
    frequencies, stretch = _frequencies(rope, head_width), max(_stretch(rope), 1)
    usual = math.sqrt(1 + math.log(stretch) / math.log(rope["original_max_position_embeddings"]))

    def divided(key: str) -> Rotary:
        if len(rope[key]) != len(frequencies):
            raise ValueError(f"{key!r} has {len(rope[key])} entries for {len(frequencies)} rotary pairs")
        return Rotary(frequencies / np.array(rope[key], float), float(rope.get("attention_factor", usual)))

    return divided("short_factor"), divided("long_factor")


def _frequencies(rope: Config, head_width: int) -> np.ndarray:
    width = int(head_width * rope["partial_rotary_factor"])
    if width % 2 or not 0 < width <= head_width:
        raise ValueError(f"a rotary embedding cannot turn {width} of a head's {head_width} elements in pairs")
    if not rope["rope_theta"] > 0:
        raise ValueError(f"'rope_theta' is {rope['rope_theta']}")
    return rope["rope_theta"] ** -(np.arange(0, width, 2) / width)


def _stretch(rope: Config) -> float:
    return rope.get("factor", rope["max_position_embeddings"] / rope["original_max_position_embeddings"])


def _unscaled(rope: Config, frequencies: np.ndarray) -> Rotary:
    return Rotary(frequencies)


def _linear(rope: Config, frequencies: np.ndarray) -> Rotary:
    return Rotary(frequencies / rope["factor"])


def _by_pair(rope: Config, frequencies: np.ndarray) -> Rotary:
    """GGUF's form of Llama 3's scaling, in which each pair's factor is stored."""
    return Rotary(frequencies / np.array(rope["factors"], float))


def _llama3(rope: Config, frequencies: np.ndarray) -> Rotary:
    rotations = rope["original_max_position_embeddings"] * frequencies / (2 * math.pi)
    smoothing = np.interp(rotations, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return Rotary(smoothing * frequencies + (1 - smoothing) * frequencies / rope["factor"])


def _yarn(rope: Config, frequencies: np.ndarray) -> Rotary:
    """Slow pairs are interpolated and fast ones are kept, with a linear ramp between them."""
    pairs, stretch = len(frequencies), _stretch(rope)

    def pair_that_turns(rotations: float) -> float:
        wavelength = rope["original_max_position_embeddings"] / rotations
        return pairs * math.log(wavelength / (2 * math.pi), rope["rope_theta"])

    def magnitude(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(stretch, 1))

    first, last = pair_that_turns(rope.get("beta_fast") or 32), pair_that_turns(rope.get("beta_slow") or 1)
    if rope.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    ramp = np.clip((np.arange(pairs) - first) / (last - first or 1e-3), 0, 1)
    usual = magnitude(1)
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        usual = magnitude(rope["mscale"]) / magnitude(rope["mscale_all_dim"])
    return Rotary(frequencies * (1 - ramp + ramp / stretch), float(rope.get("attention_factor", usual)))
