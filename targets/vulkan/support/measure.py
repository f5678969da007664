"""How the command line, the demo, the benchmarks and the GPU kit compare answers and take times."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

TOLERANCE = 1e-4
# A config must win by more than timing noise.
_MARGIN = 0.97


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference, as a share of the largest expected value.

    It is infinite unless shapes, dtypes, integers, NaNs and infinities all agree exactly.
    """
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return math.inf
    if expected.dtype.kind in "biu":
        return 0.0 if np.array_equal(actual, expected) else math.inf
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    difference = np.abs(actual[finite] - expected[finite]).max(initial=0.0)
    return float(difference / (np.abs(expected[finite]).max(initial=0.0) or 1.0))


def largest_error(actual: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]) -> float:
    """The largest relative error among a model's outputs, which are given by name."""
    return max(relative_error(actual[name], array) for name, array in expected.items())


def cosine_similarity(actual: np.ndarray, expected: np.ndarray) -> float:
    """The measure for rounded weights, which move every output a little but should move none far."""
    a, b = (array.astype(np.float64).ravel() for array in (actual, expected))
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) or 1.0))


def json_number(value: float) -> float | None:
    """The value, or None if it is not finite, since JSON has no infinity."""
    return value if math.isfinite(value) else None


@dataclass(frozen=True)
class Timing:
    median_ms: float
    min_ms: float
    max_ms: float
    runs: int

    def __str__(self) -> str:
        return f"{self.median_ms:.2f} ({self.min_ms:.2f}-{self.max_ms:.2f})"


def seconds_of(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def race(challenger: Callable[[], float], holder: Callable[[], float], rounds: int) -> tuple[float, float]:
    """The best time that each function reports, over interleaved samples."""
    new, old = map(min, zip(*((challenger(), holder()) for _ in range(rounds)), strict=True))
    return new, old


def is_gain(new: float, old: float) -> bool:
    return new < _MARGIN * old


def interleave(functions: Mapping[str, Callable[[], object]], runs: int) -> dict[str, Timing]:
    """Wall times of warm functions. The samples are interleaved, so that a busy machine slows all alike."""
    samples: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(runs):
        for name, function in functions.items():
            samples[name].append(1e3 * seconds_of(function))
    return {name: Timing(statistics.median(ms), min(ms), max(ms), runs) for name, ms in samples.items()}
