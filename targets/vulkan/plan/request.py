"""What a user asks to have compiled."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from numbers import Integral
from pathlib import Path
from typing import Any

from targets.vulkan.device.info import MAX_ELEMENTS
from targets.vulkan.errors import InputError, UnsupportedError

Shapes = Mapping[str, Sequence[int | str]]


class Precision(str, Enum):
    """A format of weights, and the type in which products take their operands. See docs/precision.md."""

    FP32 = "fp32"
    FP16 = "fp16"
    INT8 = "int8"
    INT4 = "int4"
    INT8_FP16 = "int8-fp16"
    INT4_FP16 = "int4-fp16"

    @property
    def weight_bits(self) -> int | None:
        """The bits of each quantized weight, or None where weights are not quantized."""
        return {"int8": 8, "int4": 4}.get(self.value.partition("-")[0])

    @property
    def multiplies_halves(self) -> bool:
        return self.value.endswith("fp16")

    @classmethod
    def named(cls, name: str) -> Precision:
        if name not in [precision.value for precision in cls]:
            choices = ", ".join(repr(precision.value) for precision in cls)
            raise UnsupportedError(f"The precision {name!r} is not supported. Use one of {choices}.")
        return cls(name)


@dataclass(frozen=True)
class Request:
    """The arguments of `vulkan.compile`, except the device."""

    model: Any
    shapes: Shapes | None = None
    weights: Sequence[Any] | None = None
    values: Mapping[str, Any] = field(default_factory=dict)
    precision: Precision = Precision.FP32
    typical: Mapping[str, int] = field(default_factory=dict)
    winograd: bool = True
    seed: int = 0


def checked_hints(typical: Any) -> dict[str, int]:
    """Check the `typical` argument as a user gave it, and return it as a plain dict."""
    if typical is not None and not isinstance(typical, Mapping):
        raise InputError(f"`typical` is a {type(typical).__name__}. Pass a dict, as in {{'batch': 8}}.")
    for name, size in (typical or {}).items():
        if not isinstance(size, Integral) or isinstance(size, bool) or not 1 <= int(size) <= MAX_ELEMENTS:
            raise InputError(
                f"`typical` gives {size!r} for {name!r}. Give a whole number from 1 to {MAX_ELEMENTS}."
            )
    return {str(name): int(size) for name, size in (typical or {}).items()}


def checked_seed(seed: Any) -> int:
    if not isinstance(seed, Integral) or isinstance(seed, bool) or not 0 <= int(seed) < 2**64:
        raise InputError(f"`seed` is {seed!r}. Give a whole number from 0 to 2**64 - 1.")
    return int(seed)


def is_torch_program(model: Any) -> bool:
    if isinstance(model, str | os.PathLike):
        return Path(model).suffix == ".pt2"
    return type(model).__name__ == "ExportedProgram"
