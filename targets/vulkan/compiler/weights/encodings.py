"""What a weight's panels hold: its own numbers, or codes with a scale and an offset for each group."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tvm
from tvm import te

from relax_passes.ir.sizes import replaced
from relax_passes.operators.grouped_weights import Grouping
from targets.vulkan.compiler.kernels.operands import Indices
from targets.vulkan.compiler.kernels.quantized import code_shift
from targets.vulkan.compiler.kernels.tir import Expr
from targets.vulkan.compiler.weights.panels import Panels

# An attribute of an unpacking function: the shape up to which it may be read, giving zeros past its own.
ZERO_PADDED_SHAPE = "vulkan.zero_padded_shape"
# An attribute of a dequantizing function, which holds its grouping, and the names of its stages.
GROUPING, PARTS = "vulkan.grouping", ("words", "scales", "offsets")

WORD_BITS = 32
Packer = Callable[[te.Tensor], te.Tensor]
# Makes a tensor of the reader's shape, from its name and a function of the stored weight's indices.
StageBuilder = Callable[[str, Callable[[Indices], Expr]], Callable[[Indices], Expr]]


def elements_along_k(bits: int, k_size: int, load_bits: int) -> int:
    """How many narrow elements are adjacent along K: a load's worth, or fewer whole words for a short K."""
    if bits >= WORD_BITS:
        return 1
    k_per_load = load_bits // bits
    while k_per_load * bits > WORD_BITS and 8 * (-k_size % k_per_load) > k_size:
        k_per_load //= 2
    return k_per_load


@dataclass(frozen=True)
class Plain:
    panels: Panels

    @property
    def attributes(self) -> dict[str, Any]:
        return {}

    @property
    def packers(self) -> list[Packer]:
        """The packing functions, one for each tensor that the weight is made from."""
        panels = self.panels

        def pack(weight: te.Tensor) -> te.Tensor:
            def element(first: Indices, position: Expr) -> Expr:
                at = panels.along_k(first, position)
                return panels.or_zero(at, weight(*at))

            return panels.pack(panels.k_per_load, panels.k_per_load, element)

        return [pack]

    def reader(self, packed: Sequence[te.Tensor], _stage: StageBuilder) -> Callable[[Indices], Expr]:
        panels = self.panels
        return lambda at: panels.load(packed[0], panels.k_per_load, at, at[panels.k_axis] % panels.k_per_load)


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
        return {GROUPING: self.grouping.attribute}

    @property
    def _codes_per_word(self) -> int:
        return WORD_BITS // self.source.bits

    @property
    def packers(self) -> list[Packer]:
        panels, bits, size, per_word = self.panels, self.source.bits, self.source.size, self._codes_per_word

        def pack_codes(codes: te.Tensor) -> te.Tensor:
            def word(first: Indices, position: Expr) -> Expr:
                places = [panels.along_k(first, position * per_word + i) for i in range(per_word)]
                parts = [
                    panels.or_zero(at, codes(*at)).astype("uint32") << code_shift(bits, i)
                    for i, at in enumerate(places)
                ]
                return sum(parts[1:], start=parts[0])

            return panels.pack(panels.k_per_load, panels.k_per_load // per_word, word)

        def pack_scales(affine: te.Tensor) -> te.Tensor:
            def element(first: Indices, which: Expr) -> Expr:
                group = replaced(first, panels.k_axis, first[panels.k_axis] // size)
                value = panels.or_zero(first, affine(*group, which))
                if not self.is_half:
                    return value
                factor = tvm.tirx.Select(which.equal(0), self.source.full_scale, 1.0)
                return (value.astype("float32") * factor).astype("float16")

            return panels.pack(size, 2, element)

        return [pack_codes, pack_scales]

    def reader(self, packed: Sequence[te.Tensor], stage: StageBuilder) -> Callable[[Indices], Expr]:
        panels, size = self.panels, self.source.size

        def word(at: Indices) -> Expr:
            return panels.load(
                packed[0],
                panels.k_per_load,
                at,
                at[panels.k_axis] % panels.k_per_load // self._codes_per_word,
            )

        def affine(which: int) -> Callable[[Indices], Expr]:
            return lambda at: panels.load(packed[1], size, at, which)

        return dequantizing_reader(self.grouping, panels.k_axis, stage, [word, affine(0), affine(1)])


def dequantizing_reader(
    grouping: Grouping, k_axis: int, stage: StageBuilder, parts: Sequence[Callable[[Indices], Expr]]
) -> Callable[[Indices], Expr]:
    """The reader of a weight, given those of its `PARTS`. A kernel finds each as a stage."""
    words, scales, offsets = map(stage, PARTS, parts)

    def element(at: Indices) -> Expr:
        code = words(at) >> code_shift(grouping.bits, at[k_axis]) & (1 << grouping.bits) - 1
        return grouping.value(code, scales(at), offsets(at))

    return element
