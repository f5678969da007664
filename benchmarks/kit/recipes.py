"""Seeded stand-ins for arrays that are too large to carry, and seeded samples of large outputs."""

import math
from typing import Any

import numpy as np

SAMPLE_SIZE = 8192


def recipe_of(array: np.ndarray) -> dict[str, Any]:
    recipe = {"shape": array.shape, "dtype": str(array.dtype)}
    if array.dtype.kind == "u":  # The codes of a quantized weight, which any bits can stand for.
        return recipe
    # A last axis of two may hold scales and offsets, which only make sense together.
    columns = array.astype(np.float32).reshape(-1, 2 if array.shape[-1] == 2 else 1)
    return recipe | {"mean": columns.mean(0).tolist(), "deviation": columns.std(0).tolist()}


def stand_ins(recipes: dict[str, dict[str, Any]]) -> dict[str, np.ndarray]:
    """Seeded numbers in the place of arrays that are too large to carry."""
    # Unlike NumPy's newer generators, this one gives the same numbers in every version.
    generator = np.random.RandomState(0)

    def made_up(recipe: dict[str, Any]) -> np.ndarray:
        shape, dtype = recipe["shape"], np.dtype(recipe["dtype"])
        if dtype.kind == "u":
            return np.frombuffer(generator.bytes(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
        return generator.normal(recipe["mean"], recipe["deviation"], shape).astype(dtype)

    return {name: made_up(recipe) for name, recipe in recipes.items()}


def sample(array: np.ndarray) -> np.ndarray:
    if array.size <= SAMPLE_SIZE:
        return array
    return array.ravel()[np.random.RandomState(0).randint(array.size, size=SAMPLE_SIZE)]
