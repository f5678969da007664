"""What a Relax expression stands for while a plan is read."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from targets.vulkan.plan.expression import Expr
from targets.vulkan.plan.steps import Port


@dataclass(frozen=True)
class PlanTensor:
    buffer: str
    dtype: str
    shape: tuple[Expr, ...]


@dataclass(frozen=True)
class Shape:
    sizes: tuple[Expr, ...]


@dataclass(frozen=True)
class Number:
    value: Expr
    dtype: str


# A list stands for a tuple.
PlanValue = PlanTensor | Shape | Number | list[Any]


def flatten(value: PlanValue) -> Iterator[PlanTensor | Shape | Number]:
    if isinstance(value, list):
        for field in value:
            yield from flatten(field)
    else:
        yield value


def as_port(name: str, value: PlanTensor | Shape | Number) -> Port:
    if isinstance(value, PlanTensor):
        return Port(name, value.dtype, value.shape, buffer=value.buffer)
    if isinstance(value, Shape):
        return Port(name, "int64", (len(value.sizes),), numbers=value.sizes)
    return Port(name, value.dtype, (), numbers=(value.value,))


def kind_of(value: PlanValue) -> str:
    """The value's kind in words, for a message. The two sides of a branch must give the same kind."""
    if isinstance(value, list):
        return f"a tuple of {len(value)}"
    if isinstance(value, PlanTensor):
        return f"a {value.dtype} tensor of rank {len(value.shape)}"
    return f"a shape of rank {len(value.sizes)}" if isinstance(value, Shape) else f"a {value.dtype} scalar"
