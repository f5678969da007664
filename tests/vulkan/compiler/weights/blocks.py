"""Blocks of every GGUF type, which the `gguf` package can decode but not always make."""

import gguf
import numpy as np

# Where each type has its float16 scales.
_HALVES_AT = {"Q4_1": [0, 2], "Q5_1": [0, 2], "Q2_K": [80, 82], "Q3_K": [108], "Q6_K": [208]}
_HALVES_AT |= {"Q4_K": [0, 2], "Q5_K": [0, 2]}


def random_blocks(kind, shape, scale=0.01):
    """Rows of random bytes, whose scales are finite."""
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    generator = np.random.default_rng(shape)
    blocks = generator.integers(256, size=(np.prod(shape) // elements, size), dtype=np.uint8)
    for start in _HALVES_AT.get(kind.name, [0]):
        halves = (scale * generator.standard_normal((len(blocks), 1))).astype(np.float16)
        blocks[:, start : start + 2] = halves.view(np.uint8)
    return blocks.reshape(*shape[:-1], -1)
