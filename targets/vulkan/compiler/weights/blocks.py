"""GGUF's blocks in panels. The bits are moved and none is added, so a weight keeps its size and its values.

Each plane of the codes is a tensor of words, and the headers are a tensor of 16-bit pieces. Kernels see the
planes joined into words of 4-bit or 8-bit codes, so they need no code for any one format.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tvm import te, tirx

from relax_passes.operators.gguf import LINEAR_FORMATS, Block, LinearFormat, block_in_row
from relax_passes.operators.grouped_weights import Grouping
from targets.vulkan.compiler.kernels.operands import Indices
from targets.vulkan.compiler.kernels.quantized import code_shift
from targets.vulkan.compiler.kernels.tir import Expr, index
from targets.vulkan.compiler.weights.encodings import (
    GROUPING,
    WORD_BITS,
    Packer,
    StageBuilder,
    dequantizing_reader,
)
from targets.vulkan.compiler.weights.panels import Panels


@dataclass(frozen=True)
class Blocks:
    panels: Panels
    grouping: Grouping

    @property
    def attributes(self) -> dict[str, Any]:
        return {GROUPING: self.grouping.attribute}

    @property
    def packers(self) -> list[Packer]:
        """The packing functions, each of which takes the rows of blocks."""

        def pack_plane(plane: int) -> Packer:
            def pack_codes(rows: te.Tensor) -> te.Tensor:
                step, per_word = self._plane_sizes(plane)
                return self.panels.pack(step, step // per_word, partial(self._plane_word, plane, rows))

            return pack_codes

        def pack_headers(rows: te.Tensor) -> te.Tensor:
            def piece(first: Indices, position: Expr) -> Expr:
                header = layout.header(block_in_row(rows, layout, first))
                both = header.byte(2 * position) | header.byte(2 * position + 1) << 8
                return self.panels.or_zero(first, both.astype("uint16"))

            return self.panels.pack(layout.elements, layout.header_bytes // 2, piece)

        layout = self._layout
        return [*map(pack_plane, range(len(layout.planes))), pack_headers]

    def reader(self, packed: Sequence[te.Tensor], stage: StageBuilder) -> Callable[[Indices], Expr]:
        layout, panels = self._layout, self.panels

        def word(at: Indices) -> Expr:
            first, *rest = (self._plane_share(plane, words, at) for plane, words in enumerate(packed[:-1]))
            return sum(rest, start=first)

        def of_group(field: Callable[[Block, Expr], Expr], at: Indices) -> Expr:
            def byte(offset: Expr) -> Expr:
                piece = panels.load(packed[-1], layout.elements, at, offset // 2).astype("int32")
                return piece >> (index(offset) % 2 * 8).astype("int32") & 255

            return field(Block(byte), at[-1] % layout.elements // layout.group_size)

        def scale(at: Indices) -> Expr:
            return of_group(layout.scale, at) * 0.5**self._spare_bits

        def offset(at: Indices) -> Expr:
            if layout.minimum:
                return of_group(layout.minimum, at)
            return of_group(layout.scale, at) * float(-layout.zero_point)

        return dequantizing_reader(self.grouping, panels.k_axis, stage, [word, scale, offset])

    @property
    def _layout(self) -> LinearFormat:
        return LINEAR_FORMATS[self.grouping.block_format]

    @property
    def _spare_bits(self) -> int:
        """A joined code has zeros in so many low bits. In the high bits, they would cost a GEMV precision."""
        return self.grouping.bits - sum(self._layout.planes)

    def _plane_sizes(self, plane: int) -> tuple[int, int]:
        """The codes of a plane that lie together along K, and those in one word."""
        per_word = WORD_BITS // self._layout.planes[plane]
        return max(self.panels.k_per_load, per_word), per_word

    def _joined_word_shift(self, plane: int, k: Expr) -> Expr:
        """How far a plane's word is shifted to bring the codes of `k`'s joined word to their places."""
        joined_word = k % self._plane_sizes(plane)[1] // (WORD_BITS // self.grouping.bits)
        return (joined_word * self._layout.planes[plane]).astype("uint32")

    def _plane_word(self, plane: int, rows: te.Tensor, first: Indices, position: Expr) -> Expr:
        layout, per_word = self._layout, self._plane_sizes(plane)[1]
        i = te.reduce_axis((index(0), index(per_word)), "code")
        at = self.panels.along_k(first, position * per_word + i)
        code = layout.code(block_in_row(rows, layout, at), at[-1] % layout.elements)
        bits = code >> sum(layout.planes[:plane]) & (1 << layout.planes[plane]) - 1
        shift = code_shift(self.grouping.bits, i) + self._joined_word_shift(plane, i)
        return te.sum(self.panels.or_zero(at, bits).astype("uint32") << shift, i)

    def _plane_share(self, plane: int, words: te.Tensor, at: Indices) -> Expr:
        """A plane's bits in the joined word that holds the code `at`."""
        planes, width = self._layout.planes, self.grouping.bits
        step, per_word = self._plane_sizes(plane)
        word = self.panels.load(words, step, at, at[-1] % step // per_word)
        if planes[plane] == width:
            return word
        mask = sum((1 << planes[plane]) - 1 << place for place in range(0, WORD_BITS, width))
        bits = word >> self._joined_word_shift(plane, at[-1]) & tirx.const(mask, "uint32")
        return bits << self._spare_bits + sum(planes[:plane])
