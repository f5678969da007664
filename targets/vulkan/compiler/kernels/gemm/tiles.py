"""Shared memory, and the tiles in it.

A kernel has one array of words and places its own barriers. Under a scope of its own, TVM neither adds
barriers that double buffers do not need, nor trims the padding off rows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import tvm
from tvm import tirx
from tvm.script.ir_builder import tirx as T

from targets.vulkan.compiler.kernels.tir import (
    LANES,
    Buffer,
    Expr,
    allocate,
    assign,
    ceil_div,
    unrolled,
    vector_lanes,
    when,
)
from targets.vulkan.device.info import MmaShape

WORD_BITS = 32
BYTES_PER_WORD = 4


def per_word(dtype: str) -> int:
    return WORD_BITS // int(tvm.DataType(dtype).bits)


def shared_memory(words: int, mma: MmaShape | None) -> Buffer:
    """Allocate the kernel's shared memory.

    Fragments address it in whole vectors, so a vector is no longer than a fragment's row.
    """
    scope = f"shared.x{min(LANES, mma.k // per_word(mma.a)) if mma else LANES}"
    storage = allocate("tiles", [ceil_div(words, LANES) * LANES], "uint32", scope)
    view = tirx.decl_buffer(storage.shape, "uint32", "tiles", scope=scope, layout=None)
    T.add_to_parent(tirx.DeclBuffer(view, data=storage.data))
    return view


@dataclass(frozen=True)
class Tile:
    """A matrix in shared memory, stored in lines of whole 16-byte vectors. The lines are its rows."""

    rows: int
    columns: int
    dtype: str
    # A padding vector follows every so many lines, to avoid bank conflicts between lines read together.
    pad_every: int | None = 1
    # Whether the lines are the tile's columns instead of its rows.
    is_transposed: bool = False
    # Where the tile lies, once `at` has placed it. `start` counts words.
    memory: Buffer = None
    start: Expr = 0
    # The words from one line to the next, where the tile aliases one with longer lines.
    line_words: int | None = None

    @property
    def _line_words(self) -> int:
        length = self.rows if self.is_transposed else self.columns
        return self.line_words or ceil_div(length, LANES * per_word(self.dtype)) * LANES

    @property
    def words(self) -> int:
        lines = self.columns if self.is_transposed else self.rows
        return lines * self._line_words + (ceil_div(lines, self.pad_every) * LANES if self.pad_every else 0)

    @property
    def pitch(self) -> int:
        assert self.pad_every in (None, 1)
        return self._line_words + (LANES if self.pad_every else 0)

    def at(self, memory: Buffer, start: Expr) -> Tile:
        return replace(self, memory=memory, start=start)

    def as_type(self, dtype: str) -> Tile:
        """A tile of narrower elements whose lines start at the same places."""
        return replace(self, dtype=dtype, line_words=self._line_words)

    def position(self, row: Expr, column: Expr) -> Expr:
        """The index in shared memory of the word that holds an element."""
        line, within = (column, row) if self.is_transposed else (row, column)
        padding = line // self.pad_every * LANES if self.pad_every else 0
        return self.start + line * self._line_words + padding + within // per_word(self.dtype)

    def word(self, row: Expr, column: Expr) -> Expr:
        return self.memory[self.position(row, column)]

    def element(self, row: Expr, column: Expr) -> Expr:
        """Read an element of a 32-bit type."""
        return tirx.reinterpret(self.dtype, self.word(row, column))

    def store(
        self, row: Expr, column: Expr, count: int, word: Callable[[Expr], Expr], only_if: Sequence[Expr] = ()
    ) -> None:
        """Write `word(i)` to the `count` words of a line from that element on, in one access."""
        words = allocate("words", [count], "uint32")
        with unrolled(count) as i:
            assign(words, [i], tirx.reinterpret("uint32", word(i)))
        first = self.position(row, column)
        with when(*only_if), vector_lanes(count) as i:
            assign(self.memory, [first + i], words[i])
