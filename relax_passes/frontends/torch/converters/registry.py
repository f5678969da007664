"""The table of converters.

To add one, write a function under `@converts`. PyTorch then leaves that operator whole.
"""

from collections.abc import Callable
from typing import Any

# It takes the node, and then every argument in the operator's schema.
Converter = Callable[..., Any]
# By an operator's full name.
CONVERTERS: dict[str, Converter] = {}
# For the nodes that take or give complex numbers.
COMPLEX_CONVERTERS: dict[str, Converter] = {}
# For a program that draws its random numbers on the device.
RANDOM_CONVERTERS: dict[str, Converter] = {}


def converts(
    *names: str, library: str = "aten", table: dict[str, Converter] = CONVERTERS
) -> Callable[[Converter], Converter]:
    """A name without an overload means `default`."""

    def register(converter: Converter) -> Converter:
        for name in names:
            table[f"{library}.{name}{'' if '.' in name else '.default'}"] = converter
        return converter

    return register


def converts_complex(*names: str, library: str = "aten") -> Callable[[Converter], Converter]:
    return converts(*names, library=library, table=COMPLEX_CONVERTERS)
