"""A random program with its right answers, and the inputs that it is tried on."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests.frontends.onnx.random_graphs.drawing import quarters

# Beside the sizes that a program is drawn with.
_OTHER_SIZES = [0, 1, 2, 3, 17, 64, 257, 1500, 70000]
_MAX_INPUT_ELEMENTS = 300_000
MAX_ELEMENTS = 4_000_000


@dataclass
class Call:
    about: str
    inputs: dict[str, np.ndarray]
    # Each output, and whether every correct implementation gives it to the bit.
    expected: list[tuple[np.ndarray, bool]]


@dataclass
class Program:
    text: str
    # Takes a function that compiles a source for the device under test, and gives one from inputs to outputs.
    build: Callable
    calls: list[Call]
    has_halves: bool


class NotExportable(Exception):
    """PyTorch itself cannot export the program."""


def is_tame(array, is_exact):
    """Small enough that rounding errors stay small and, if it is to be exact, held by float16."""
    finite = array[np.isfinite(array)].astype(float)
    is_small = np.all(abs(finite) <= (100 if array.dtype.kind == "f" else 1e6))
    return bool(is_small and not (is_exact and np.any(finite * 16 % 1)))


def other_inputs(rng, inputs, symbols):
    """Pairs of a description and inputs. `symbols` names each axis of each input, or holds None."""
    names = sorted({name for own in symbols.values() for name in own if name})
    for _ in range(4 if names else 0):
        sizes = {name: int(rng.choice(_OTHER_SIZES)) for name in names if rng.random() < 0.7}
        shapes = {
            key: [sizes.get(name, size) for name, size in zip(symbols[key], array.shape, strict=True)]
            for key, array in inputs.items()
        }
        if sizes and max(map(math.prod, shapes.values())) <= _MAX_INPUT_ELEMENTS:
            yield f"sizes {sizes}", {key: quarters(rng, shapes[key], x.dtype) for key, x in inputs.items()}


def with_special_values(rng, inputs):
    changed = {name: array.copy() for name, array in inputs.items()}
    for array in changed.values():
        for _ in range(2 if array.dtype.kind == "f" and array.size else 0):
            array.flat[rng.integers(array.size)] = rng.choice([np.nan, np.inf, -np.inf, -0.0])
    return changed
