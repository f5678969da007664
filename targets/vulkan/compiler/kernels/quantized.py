"""Weights that are stored as codes in words, with a scale and an offset for each group.

Codes of even k fill a word's low half and those of odd k its high half. One shift and one mask then leave two
neighbours where a pair of float16 numbers has its mantissas.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tvm import tirx

from relax_passes.operators.grouped_weights import Grouping
from targets.vulkan.compiler.kernels.tir import Expr, index

if TYPE_CHECKING:
    from targets.vulkan.compiler.kernels.operands import Operand

_MANTISSA_BITS = 23
_ONE = 0x3F800000


@dataclass(frozen=True)
class QuantizedWeight:
    """A quantized weight's three parts.

    Each is indexed like the weight, and gives an element's word, scale or offset.
    """

    grouping: Grouping
    words: Operand
    scales: Operand
    offsets: Operand


def code_shift(bits: int, k: Expr) -> Expr:
    """The lowest bit of the code of `k` in its word."""
    k = index(k)
    return (k % (32 // bits) // 2 * bits + k % 2 * 16).astype("uint32")


def dequantized_halves(grouping: Grouping, k: Expr, word: Expr, scale: Expr, offset: Expr) -> Expr:
    """The word that holds the float16 weights at an even `k` and the next."""
    if grouping.full_scale != 1:
        scale = scale.astype("float32") * grouping.full_scale
    codes = word >> code_shift(grouping.bits, k)
    halves = (part.astype("float16") for part in (scale, offset))
    return tirx.call_pure_extern("uint32", "dequantized_halves", codes, grouping.bits, *halves)


def one_plus_fraction(grouping: Grouping, k: Expr, word: Expr) -> Expr:
    """1 + code / 2^bits, made by putting the code at the top of the mantissa of 1."""
    place = _MANTISSA_BITS - grouping.bits
    shift = code_shift(grouping.bits, k)
    top = tirx.const(place, "uint32")
    moved = tirx.Select(shift > top, word >> shift - top, word << top - shift)
    return tirx.reinterpret("float32", moved & ((1 << grouping.bits) - 1 << place) | _ONE)
