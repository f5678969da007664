"""A matrix product, as its sizes and the callbacks that read and write its elements."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from targets.vulkan.compiler.kernels.gemm.loaders import BlockSource
from targets.vulkan.compiler.kernels.operands import Layout, Operand
from targets.vulkan.compiler.kernels.tir import LANES, Expr, ceil_div, divides, fixed, unravel, zero_unless

# The epilogue's callback. It takes a row, a vector's first column, each lane's value, and the width.
StoreVector = Callable[[Expr, Expr, Callable[[Expr], Expr], int], None]
# The tap and the first channel of a granule of K, and the predicates under which they are in bounds.
_Place = tuple[Expr, Expr, list[Expr]]


@dataclass(frozen=True)
class GemmShape:
    batch: Expr
    m: Expr
    n: Expr
    # K is `channels` per filter tap, times the filter's `taps`.
    channels: Expr
    taps: int = 1


@dataclass(frozen=True)
class Matrix:
    """A GEMM operand: A, whose rows are M, or B, whose rows are N."""

    operand: Operand
    layout: Layout
    # Reads an element, given the operand (or its codes, scales or offsets), a batch, row, tap and channel.
    # Past the last channel it gives 0.
    read: Callable[[Operand, Expr, Expr, Expr, Expr], Expr]

    def at_tap(self, tap: Expr) -> Matrix:
        return replace(self, read=lambda operand, batch, row, _, k: self.read(operand, batch, row, tap, k))


@dataclass(frozen=True)
class Gemm:
    """result[batch, m, n] = Σ a[batch, m, tap, channel] · b[batch, n, tap, channel].

    `b` gives zero for n past the end.
    """

    shape: GemmShape
    a: Matrix
    b: Matrix
    # The types in which A and B are multiplied, and that of the accumulators.
    operand_types: tuple[str, str]
    dtype: str
    # The epilogue: a `StoreVector` that takes the batch as its first argument.
    store: Callable[[Expr, Expr, Expr, Callable[[Expr], Expr], int], None]
    # The width in bits of each element that `store` writes.
    stored_bits: int = 32


class TilePlace(NamedTuple):
    """Where a workgroup's tile lies, and which split of K it sums."""

    batch: Expr
    first_m: Expr
    first_n: Expr
    part: Expr
    parts: Expr


@dataclass(frozen=True)
class KAxis:
    """The K axis, cut into blocks.

    Each filter tap's channels are padded to whole granules, so that a load never spans two taps.
    """

    channels: Expr
    taps: int
    granule: int
    block: int

    @classmethod
    def of(cls, channels: Expr, taps: int, block: int, a: Layout, b: Layout) -> KAxis:
        """Choose the granule: the widest load, or fewer whole words where that would read much padding."""
        least, widest = max(LANES, 32 // b.bits), max(a.k_per_load, b.k_per_load)
        channels = fixed(channels)
        granule = max(least, min(widest, block & -block))
        while (
            granule > least
            and taps > 1
            and isinstance(channels, int)
            and 8 * (-channels % granule) > channels
        ):
            granule //= 2
        return cls(channels, taps, granule, block)

    @property
    def _granules_per_tap(self) -> Expr:
        return ceil_div(self.channels, self.granule)

    @property
    def blocks(self) -> Expr:
        return ceil_div(self._granules_per_tap * self.taps * self.granule, self.block)

    @property
    def blocks_per_tap(self) -> int | None:
        """The blocks in one filter tap, or None if a block may span two taps."""
        padded = self._granules_per_tap * self.granule
        return padded // self.block if isinstance(padded, int) and divides(self.block, padded) else None

    def source(self, matrix: Matrix, batch: Expr, block: Expr, row_of: Callable[[Expr], Expr]) -> BlockSource:
        """One block of a matrix. Blocks past the end are zero."""

        def read(operand: Operand, row: Expr, k: Expr) -> Expr:
            tap, channel, tests = self._locate(block, k)
            return zero_unless(tests, matrix.read(operand, batch, row_of(row), tap, channel))

        return BlockSource(matrix.operand, matrix.layout, read)

    def _locate(self, block: Expr, k: Expr) -> _Place:
        if self.taps == 1:
            return 0, block * self.block + k, []
        if self.blocks_per_tap:
            tap, within = unravel(block, [self.taps, self.blocks_per_tap])
            return tap, within * self.block + k, [tap < self.taps]
        position = block * (self.block // self.granule) + k // self.granule
        tap, within = unravel(position, [self.taps, self._granules_per_tap])
        return tap, within * self.granule + k % self.granule, [tap < self.taps]
