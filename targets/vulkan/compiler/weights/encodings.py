"""What a weight's panels hold: its own numbers, or codes with a scale and an offset for each group."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

import tvm
from tvm import te

from relax_passes.ir.sizes import replaced
from relax_passes.operators.grouped_weights import Grouping
from targets.vulkan.compiler.kernels.operands import Indices
from targets.vulkan.compiler.kernels.quantized import code_shift
from targets.vulkan.compiler.kernels.tir import Expr
from targets.vulkan.compiler.weights.panels import Panels

# On an unpacking function: the shape up to which it may be read, giving zeros past its own.
ZERO_PADDED_SHAPE = "vulkan.zero_padded_shape"
# On one that dequantizes: its grouping. Its stages then have these names.
GROUPING, PARTS = "vulkan.grouping", ("words", "scales", "offsets")

_WORD_BITS = 32
_Packer = Callable[[te.Tensor], te.Tensor]
# Makes a tensor of the reader's shape, from its name and a function of the stored weight's indices.
Stage = Callable[[str, Callable[[Indices], Expr]], Callable[[Indices], Expr]]


def neighbours_along_depth(bits: int, depth: int, load_bits: int) -> int:
    """How many narrow elements lie side by side: a load, or less for a short depth, but whole words."""
    if bits >= _WORD_BITS:
        return 1
    together = load_bits // bits
    while together * bits > _WORD_BITS and 8 * (-depth % together) > depth:
        together //= 2
    return together


@dataclass(frozen=True)
class Plain:
    panels: Panels

    @property
    def attributes(self) -> dict[str, Any]:
        return {}

    @property
    def packers(self) -> list[_Packer]:
        """One for each tensor that the weight is made from."""
        panels = self.panels

        def pack(weight: te.Tensor) -> te.Tensor:
            def element(first: Indices, position: Expr) -> Expr:
                at = panels.later(first, position)
                return panels.or_zero(at, weight(*at))

            return panels.pack(panels.together, panels.together, element)

        return [pack]

    def reader(self, packed: Sequence[te.Tensor], _stage: Stage) -> Callable[[Indices], Expr]:
        panels = self.panels
        return lambda at: panels.load(packed[0], panels.together, at, at[panels.depth] % panels.together)


@dataclass(frozen=True)
class Grouped:
    panels: Panels
    source: Grouping
    # For a float16 product, the scale is stored as the float16 factor of `code / 2**bits`.
    is_half: bool

    @property
    def grouping(self) -> Grouping:
        return replace(self.source, divisor=1 << self.source.bits) if self.is_half else self.source

    @property
    def attributes(self) -> dict[str, Any]:
        return {GROUPING: list(astuple(self.grouping))}

    @property
    def _codes_per_word(self) -> int:
        return _WORD_BITS // self.source.bits

    @property
    def packers(self) -> list[_Packer]:
        panels, bits, size, per_word = self.panels, self.source.bits, self.source.size, self._codes_per_word

        def pack_codes(codes: te.Tensor) -> te.Tensor:
            def word(first: Indices, position: Expr) -> Expr:
                places = [panels.later(first, position * per_word + i) for i in range(per_word)]
                parts = [
                    panels.or_zero(at, codes(*at)).astype("uint32") << code_shift(bits, i)
                    for i, at in enumerate(places)
                ]
                return sum(parts[1:], start=parts[0])

            return panels.pack(panels.together, panels.together // per_word, word)

        def pack_scales(affine: te.Tensor) -> te.Tensor:
            def element(first: Indices, which: Expr) -> Expr:
                group = replaced(first, panels.depth, first[panels.depth] // size)
                value = panels.or_zero(first, affine(*group, which))
                if not self.is_half:
                    return value
                factor = tvm.tirx.Select(which.equal(0), self.source.full_scale, 1.0)
                return (value.astype("float32") * factor).astype("float16")

            return panels.pack(size, 2, element)

        return [pack_codes, pack_scales]

    def reader(self, packed: Sequence[te.Tensor], stage: Stage) -> Callable[[Indices], Expr]:
        panels, (bits, size) = self.panels, (self.source.bits, self.source.size)

        def word(at: Indices) -> Expr:
            return panels.load(
                packed[0], panels.together, at, at[panels.depth] % panels.together // self._codes_per_word
            )

        words = stage(PARTS[0], word)
        scales = stage(PARTS[1], lambda at: panels.load(packed[1], size, at, 0))
        offsets = stage(PARTS[2], lambda at: panels.load(packed[1], size, at, 1))

        def element(at: Indices) -> Expr:
            code = words(at) >> code_shift(bits, at[panels.depth]) & (1 << bits) - 1
            return self.grouping.value(code, scales(at), offsets(at))

        return element
