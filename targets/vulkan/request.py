"""What a user asks to have compiled."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

from targets.vulkan.errors import UnsupportedError

Shapes = Mapping[str, Sequence[int | str]]


class Precision(str, Enum):
    """How weights, and with `FP16` the tensors between kernels, are stored. See docs/precision.md."""

    FP32 = "fp32"
    FP16 = "fp16"
    INT8 = "int8"
    INT4 = "int4"

    @classmethod
    def named(cls, name: str) -> Precision:
        if name not in [precision.value for precision in cls]:
            choices = ", ".join(repr(precision.value) for precision in cls)
            raise UnsupportedError(f"The precision {name!r} is not supported. Use one of {choices}.")
        return cls(name)


@dataclass(frozen=True)
class Request:
    """The arguments of `vulkan.compile`, but for the device."""

    model: Any
    shapes: Shapes | None = None
    weights: Sequence[Any] | None = None
    values: Mapping[str, Any] = field(default_factory=dict)
    precision: Precision = Precision.FP32


def is_torch_program(model: Any) -> bool:
    if isinstance(model, str | os.PathLike):
        return Path(model).suffix == ".pt2"
    return type(model).__name__ == "ExportedProgram"
