"""Integer expressions kept in affine form, as sums of scaled terms, until their value is needed.

This shows an index's alignment, lets unrolled accesses share a base, adds loop-invariant terms
first, and does the arithmetic of a 64-bit index in 32 bits. Wrapping arithmetic makes it all exact.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

from targets.vulkan.compiler.spirv.emulation.conversions import cast, number
from targets.vulkan.compiler.spirv.writer.builder import Builder, Ref
from targets.vulkan.compiler.spirv.writer.values import SpirvValue, wrap

# The types whose expressions are kept as sums.
SUMMED = ("int32", "int64")


@dataclass(slots=True)
class Sum:
    """A sum is never changed. It is not declared frozen only because that makes it slow to construct."""

    builder: Builder
    dtype: str
    # Each term's value and factor. A term may be narrower than the sum, and is then extended.
    terms: dict[tuple[Ref, ...], tuple[SpirvValue, int]]
    offset: int = 0

    @classmethod
    def of(cls, value: SpirvValue | Sum) -> Sum:
        if isinstance(value, Sum):
            return value
        if value.known is not None:
            return cls(value.builder, value.dtype, {}, value.known)
        return cls(value.builder, value.dtype, {value.refs: (value, 1)})

    def __add__(self, other: Sum | int) -> Sum:
        if isinstance(other, int):
            return Sum(self.builder, self.dtype, self.terms, self.offset + other)
        if not other.terms:
            return Sum(self.builder, self.dtype, self.terms, self.offset + other.offset)
        terms = dict(self.terms)
        for key, (value, factor) in other.terms.items():
            total = factor + terms.pop(key, (value, 0))[1]
            if total:
                terms[key] = value, total
        return Sum(self.builder, self.dtype, terms, self.offset + other.offset)

    def __mul__(self, scale: int) -> Sum:
        terms = {key: (value, factor * scale) for key, (value, factor) in self.terms.items() if scale}
        return Sum(self.builder, self.dtype, terms, self.offset * scale)

    def as_type(self, dtype: str) -> Sum:
        """Truncate to a narrower type, or extend a sum whose terms do not overflow."""
        return Sum(self.builder, dtype, self.terms, wrap(self.offset, dtype))

    def split(self, width: int) -> tuple[Sum, int] | None:
        """The quotient and remainder by `width`, where the remainder is a constant."""
        if any(factor % width for _, factor in self.terms.values()):
            return None
        terms = {key: (value, factor // width) for key, (value, factor) in self.terms.items()}
        return Sum(self.builder, self.dtype, terms, self.offset // width), self.offset % width

    @property
    def is_int32(self) -> bool:
        """Whether `as_type("int32")` would change nothing."""
        return self.dtype == "int32" and -(2**31) <= self.offset < 2**31

    @property
    def from_data(self) -> bool:
        return any(ref.from_data for key in self.terms for ref in key)

    @property
    def varies(self) -> bool:
        return any(ref.varies for key in self.terms for ref in key)

    def value(self) -> SpirvValue:
        if not self.terms:
            return number(self.builder, self.dtype, self.offset)
        # Unrolled accesses differ in their offsets alone.
        key = (self.dtype, *[(refs, factor) for refs, (_, factor) in self.terms.items()])
        return self.builder.once(key, self._sum_of_terms) + self.offset

    def _sum_of_terms(self) -> SpirvValue:
        order = sorted(self.terms, key=lambda refs: (max(ref.depth for ref in refs), refs))
        terms = (cast(value, self.dtype) * factor for value, factor in map(self.terms.__getitem__, order))
        return reduce(operator.add, terms)


# One scalar of an expression's value.
Lane: TypeAlias = SpirvValue | Sum


def linear_combination(
    builder: Builder, dtype: str, scaled: Sequence[tuple[Callable[[], Sequence[Lane]], int]], offset: int
) -> tuple[Sum]:
    """`offset` plus each scalar times its factor. The scalars are evaluated in order."""
    terms: dict[tuple[Ref, ...], tuple[SpirvValue, int]] = {}
    for evaluate, scale in scaled:
        part = Sum.of(evaluate()[0])
        offset += part.offset * scale
        for key, (value, factor) in part.terms.items():
            if total := factor * scale + (terms.pop(key)[1] if key in terms else 0):
                terms[key] = value, total
    return (Sum(builder, dtype, terms, offset),)


def evaluated(lane: Lane) -> SpirvValue:
    return lane.value() if isinstance(lane, Sum) else lane
