"""Loaders: a workgroup copies a block of an operand into a tile, in loads and stores of 16 bytes.

They go through the operand's callback one element at a time. The emitter finds the neighbours that come from
one vector, and moves their words untouched.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tvm import tirx

from targets.vulkan.compiler.kernels.gemm.tiles import Tile, per_word
from targets.vulkan.compiler.kernels.operands import Layout, Operand
from targets.vulkan.compiler.kernels.quantized import dequantized_halves
from targets.vulkan.compiler.kernels.tir import LANES, Expr, ceil_div, unravel, unrolled


@dataclass(frozen=True)
class BlockSource:
    """A block of rows by K in device memory."""

    operand: Operand
    layout: Layout
    # Reads an element, given the operand (or its codes, scales or offsets), a row and a k.
    read: Callable[[Operand, Expr, Expr], Expr]

    def element(self, row: Expr, k: Expr) -> Expr:
        return self.read(self.operand, row, k)

    def word(self, row: Expr, k: Expr, dtype: str) -> Expr:
        """The elements from `k` on that fill a word, as `dtype`."""
        if dtype == "float16" and (weight := self.operand.quantized):
            parts = (self.read(part, row, k) for part in (weight.words, weight.scales, weight.offsets))
            return dequantized_halves(weight.grouping, k, *parts)
        elements = [self.element(row, k + i).astype(dtype) for i in range(per_word(dtype))]
        return elements[0] if len(elements) == 1 else tirx.call_pure_extern("uint32", "word_of", *elements)


def _piece(tile: Tile, layout: Layout, threads: int) -> tuple[int, int]:
    """The rows and the k that a thread copies at a time: one load's worth, or less if threads would idle.

    Where the tile's lines cross the operand's, a thread transposes the piece in its registers.
    """
    step = per_word(tile.dtype)
    vector = LANES * step
    share = tile.rows * tile.columns // threads

    def extent(wanted: int, minimum: int, size: int, maximum: int) -> int:
        while wanted > minimum and (wanted > maximum or size % wanted):
            wanted //= 2
        return max(wanted, minimum)

    if tile.is_transposed:
        return extent(layout.per_load, vector, tile.rows, share), 1
    if layout.is_k_major:
        return 1, extent(max(layout.per_load, vector), step, tile.columns, share)
    rows = extent(layout.per_load, 1, tile.rows, share // step)
    return rows, extent(vector, step, tile.columns, share // rows)


def load_tile(source: BlockSource, tile: Tile, thread: Expr, threads: int) -> None:
    """Copy a block of an operand into a shared memory tile.

    A transposed tile needs an operand whose rows are neighbours, and a 32-bit type.
    """
    piece_rows, piece_k = _piece(tile, source.layout, threads)
    down = tile.rows // piece_rows
    across = ceil_div(tile.columns, piece_k)
    # Neighbouring threads read neighbouring memory, unless their stores would then have bank conflicts.
    rows_first = source.layout.has_adjacent_rows and (tile.is_transposed or piece_rows == 1)
    step = per_word(tile.dtype)
    with unrolled(ceil_div(down * across, threads)) as iteration:
        # Spare threads load the last piece again, since loads inside a branch could not be prefetched.
        is_real = [iteration * threads + thread < down * across]
        flat = tirx.min(iteration * threads + thread, down * across - 1)
        y, x = unravel(flat, [across, down])[::-1] if rows_first else unravel(flat, [down, across])
        if tile.is_transposed:
            with unrolled(piece_rows // LANES) as vector:
                row = y * piece_rows + vector * LANES
                tile.store(row, x, LANES, lambda i: source.word(row + i, x, tile.dtype), is_real)
        else:
            words = min(LANES, piece_k // step)
            with unrolled(piece_rows, piece_k // (words * step)) as (line, vector):
                row, k = y * piece_rows + line, x * piece_k + vector * words * step
                tile.store(row, k, words, lambda i: source.word(row, k + i * step, tile.dtype), is_real)


def clamped_rows(first: Expr, rows: Expr, layout: Layout) -> Callable[[Expr], Expr]:
    """A map from a tile's rows to the operand's.

    Rows past the end repeat earlier ones, and are never stored. Neighbours in memory stay neighbours.
    """
    step = 1
    while (
        not layout.is_k_major and step < layout.per_load and isinstance(rows, int) and rows % (2 * step) == 0
    ):
        step *= 2
    return lambda row: tirx.min((first + row) // step, rows // step - 1) * step + (first + row) % step
