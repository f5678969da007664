"""Converters from ONNX operators to Relax, a module for each family. Importing one registers its own."""

from relax_passes.frontends.onnx.converters import (  # noqa: F401
    attention,
    block_quantized,
    branches,
    channels_last,
    convolution,
    creation,
    decoders,
    direct,
    elementwise,
    fused,
    images,
    indexing,
    loops,
    norms,
    packed_tokens,
    padding,
    pooling,
    position_bias,
    products,
    quantized,
    random_numbers,
    recurrent,
    reductions,
    sequences,
    shapes,
    signal,
    where,
)
from relax_passes.frontends.onnx.converters.registry import CONVERTERS

__all__ = ["CONVERTERS"]
