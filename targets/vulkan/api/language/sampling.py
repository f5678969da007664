"""Choosing the next token."""

from __future__ import annotations

import math

import numpy as np

from targets.vulkan.errors import InputError, UnsupportedError


class Sampler:
    """Nucleus (top-p) sampling, or greedy at temperature 0.

    It draws from the smallest set of likeliest tokens whose probabilities add up to `top_p`.
    """

    def __init__(self, temperature: float, top_p: float, seed: int | None) -> None:
        if not 0 <= temperature < math.inf or not 0 < top_p <= 1 or (seed or 0) < 0:
            raise InputError(
                f"Cannot sample with the temperature {temperature}, top-p {top_p} and seed {seed}. "
                "Give a temperature and a seed of 0 or more, and a top-p above 0 and at most 1."
            )
        self._temperature = temperature
        self._top_p = top_p
        self._generator = np.random.default_rng(seed)

    def __call__(self, logits: np.ndarray) -> int:
        if not np.isfinite(logits).all():
            raise UnsupportedError("The model's numbers overflowed. If the precision is 'fp16', use another.")
        if self._temperature == 0:
            return int(logits.argmax())
        order = np.argsort(-logits)
        totals = np.cumsum(np.exp((logits[order].astype(float) - logits.max()) / self._temperature))
        kept = totals[: np.searchsorted(totals, self._top_p * totals[-1]) + 1]
        return int(order[np.searchsorted(kept, self._generator.random() * kept[-1])])
