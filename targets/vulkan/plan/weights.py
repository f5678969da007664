"""A model file's weights, as safetensors."""

from __future__ import annotations

import json
from collections.abc import Mapping

import numpy as np
import safetensors.numpy

_LENGTH_BYTES = 8
_DTYPES = {
    "BOOL": "bool",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def encode_weights(weights: Mapping[str, np.ndarray]) -> bytes:
    return safetensors.numpy.save({name: _storable(array) for name, array in weights.items()})


def decode_weights(data: memoryview) -> dict[str, np.ndarray]:
    """The weights as views of `data`.

    The safetensors package would copy them, which takes longer than reading the file.
    """
    start = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")
    entries, body = json.loads(bytes(data[_LENGTH_BYTES:start])), data[start:]
    weights = {}
    for name, entry in entries.items():
        first, last = entry["data_offsets"]
        if not 0 <= first <= last <= len(body):
            raise ValueError(f"the weight {name!r} lies outside the file")
        weights[name] = np.frombuffer(body[first:last], _DTYPES[entry["dtype"]]).reshape(entry["shape"])
    return weights


def _storable(array: np.ndarray) -> np.ndarray:
    """Types that NumPy itself lacks, such as bfloat16, are stored as their bits."""
    array = np.require(array, requirements="C")
    return array if array.dtype.isbuiltin == 1 else array.view(f"u{array.itemsize}")
