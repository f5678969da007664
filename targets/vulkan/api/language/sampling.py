"""Choosing the next token."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from targets.vulkan.errors import InputError, UnsupportedError


def overflow() -> UnsupportedError:
    return UnsupportedError("The model's numbers overflowed. If the precision ends in 'fp16', use another.")


class Sampler:
    """Draws a token, or takes the likeliest at temperature 0.

    The steps are in the order of transformers: repetition penalty, temperature, top-k, top-p and min-p.
    """

    def __init__(
        self,
        temperature: float,
        top_p: float,
        seed: int | None,
        top_k: int = 0,
        min_p: float = 0.0,
        repetition_penalty: float = 1.0,
    ) -> None:
        _require("temperature", temperature, lambda x: 0 <= x < math.inf, "a number of 0 or more")
        _require("top-p", top_p, lambda x: 0 < x <= 1, "a number above 0 and at most 1")
        _require(
            "seed", 0 if seed is None else seed, lambda x: operator.index(x) >= 0, "an integer of 0 or more"
        )
        _require("top-k", top_k, lambda x: operator.index(x) >= 0, "a count, or 0 for all tokens")
        _require("min-p", min_p, lambda x: 0 <= x <= 1, "a number from 0 to 1")
        _require("repetition penalty", repetition_penalty, lambda x: 0 < x < math.inf, "a number above 0")
        self._temperature = temperature
        self._top_p = top_p
        self._top_k = top_k
        self._min_p = min_p
        self._penalty = repetition_penalty
        self._generator = np.random.default_rng(seed)

    def is_greedy_under(self, penalty: float) -> bool:
        """Whether it takes the likeliest token under this repetition penalty."""
        return self._temperature == 0 and self._penalty == penalty

    def __call__(self, logits: np.ndarray, text: Sequence[int] = ()) -> int:
        """The token after `text`, whose own tokens bear the repetition penalty."""
        if not np.isfinite(logits).all():
            raise overflow()
        if self._penalty != 1:
            logits = logits.copy()
            seen = logits[list(text)]
            logits[list(text)] = np.where(seen < 0, seen * self._penalty, seen / self._penalty)
        if self._temperature == 0:
            return int(logits.argmax())
        order = self._candidates(logits)
        # Each is a probability over that of the likeliest token.
        odds = np.exp((logits[order].astype(float) - logits.max()) / self._temperature)
        totals = np.cumsum(odds)
        nucleus = int(np.searchsorted(totals, self._top_p * totals[-1])) + 1
        kept = totals[: min(nucleus, int(np.count_nonzero(odds >= self._min_p)))]
        return int(order[np.searchsorted(kept, self._generator.random() * kept[-1])])

    def _candidates(self, logits: np.ndarray) -> np.ndarray:
        """The top-k tokens and those that tie with the last of them, likeliest first."""
        if not 0 < self._top_k < len(logits):
            return np.argsort(-logits)
        tokens = np.flatnonzero(logits >= np.partition(logits, -self._top_k)[-self._top_k])
        return tokens[np.argsort(-logits[tokens])]


def _require(name: str, value: Any, is_valid: Callable[[Any], bool], wanted: str) -> None:
    with suppress(TypeError):
        if is_valid(value):
            return
    raise InputError(f"Cannot sample with the {name} {value!r}. Give {wanted}.")
