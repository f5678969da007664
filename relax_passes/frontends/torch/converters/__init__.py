"""A converter for each core ATen operator, and for the larger ones that have a kernel of their own."""

from relax_passes.frontends.torch.converters import (  # noqa: F401
    attention,
    complex_numbers,
    elementwise,
    images,
    indexing,
    layers,
    numbers,
    random_numbers,
    reductions,
    shapes,
)
from relax_passes.frontends.torch.converters.registry import COMPLEX_CONVERTERS, CONVERTERS, RANDOM_CONVERTERS

__all__ = ["COMPLEX_CONVERTERS", "CONVERTERS", "RANDOM_CONVERTERS"]
