"""Narrow values side by side in a word: four bytes, or two halves."""

from __future__ import annotations

from collections.abc import Sequence

from targets.vulkan.compiler.spirv.emulation.conversions import cast, from_words, narrowed
from targets.vulkan.compiler.spirv.writer.grammar import Capability, Glsl, Op
from targets.vulkan.compiler.spirv.writer.module import bits_of
from targets.vulkan.compiler.spirv.writer.values import Native, SpirvValue, as_bits, component, vector
from targets.vulkan.device.info import Feature

_FOUR_PACKED_BYTES = 0
_IN_EACH_BYTE, _IN_EACH_HALF = 0x01010101, 0x00010001
_HALF_MANTISSA_BITS, _HALF_EXPONENT_BIAS = 10, 15


class Packed(Native):
    """A narrow value that remembers the word it was loaded from, so that `word_of` need not repack it."""

    def __init__(self, word: SpirvValue, dtype: str, position: int) -> None:
        builder = word.builder
        value: SpirvValue
        if dtype == "float16":
            pair = builder.pure(Op.Bitcast, builder.module.type(dtype, 2), word.ref)
            value = component(builder, dtype, pair, position)
        else:
            value = from_words([word >> bits_of(dtype) * position], dtype)
        super().__init__(builder, value.dtype, value.ref)
        self.word, self.position, self._stored_as = word, position, dtype

    def where(self, condition: SpirvValue, otherwise: SpirvValue | float) -> SpirvValue:
        """Select between the value and padding, once for the whole word where possible."""
        padding = self.like(otherwise).known
        if condition.known is not None or padding is None or (self.is_float and repr(padding) != "0.0"):
            return super().where(condition, otherwise)
        filling = 0 if self.is_float else (padding & 0xFF) * _IN_EACH_BYTE
        chosen = Packed(self.word.where(condition, filling), self._stored_as, self.position)
        # A byte that was widened may have been given a padding that no byte holds.
        low = -128 if self._stored_as == "int8" else 0
        return chosen if low <= padding < low + 256 else super().where(condition, otherwise)


def word_of(lanes: Sequence[SpirvValue]) -> SpirvValue:
    """Four bytes or two halves as a uint32, the first in the lowest bits."""
    words = [lane.word for i, lane in enumerate(lanes) if isinstance(lane, Packed) and lane.position == i]
    if len(words) == len(lanes) and len({word.ref for word in words}) == 1:
        return words[0]
    builder = lanes[0].builder
    if lanes[0].is_float:
        return Native(
            builder, "uint32", builder.pure(Op.Bitcast, builder.module.type("uint32"), vector([*lanes]))
        )
    first, *rest = ((cast(lane, "uint32") & 0xFF) << 8 * position for position, lane in enumerate(lanes))
    return sum(rest, start=first)


def dequantized_halves(codes: SpirvValue, bits: int, scale: SpirvValue, offset: SpirvValue) -> SpirvValue:
    """A word of two halves, `code / 2**bits * scale + offset` for the code at the bottom of each 16 bits.

    A code in the lowest bits of a power of two is that power plus a fraction, which saves a conversion.
    """
    builder, module = codes.builder, codes.builder.module
    pair, exponent = module.type("float16", 2), _HALF_MANTISSA_BITS - bits
    power = (exponent + _HALF_EXPONENT_BIAS << _HALF_MANTISSA_BITS) * _IN_EACH_HALF
    shifted = builder.pure(Op.Bitcast, pair, (codes & ((1 << bits) - 1) * _IN_EACH_HALF | power).ref)
    with builder.exact():
        fractions = builder.pure(Op.FSub, pair, shifted, vector([scale.like(1 << exponent)] * 2))
    scales, offsets = vector([scale] * 2), vector([offset] * 2)
    values = builder.pure(Op.ExtInst, pair, module.glsl, Glsl.Fma, fractions, scales, offsets)
    return Native(builder, "uint32", builder.pure(Op.Bitcast, module.type("uint32"), values))


def dot(a: SpirvValue, b: SpirvValue, a_is_signed: bool, b_is_signed: bool) -> SpirvValue:
    builder, module = a.builder, a.builder.module
    if not module.offers(Feature.INTEGER_DOT):
        first, *rest = (_byte(a, i, a_is_signed) * _byte(b, i, b_is_signed) for i in range(4))
        return sum(rest, start=first)
    if b_is_signed and not a_is_signed:
        return dot(b, a, True, False)
    module.require(Feature.INTEGER_DOT, "a product of quantized tensors")
    module.capabilities.add(Capability.DotProductInput4x8BitPacked)
    op, dtype = (Op.SDot if b_is_signed else Op.SUDot, "int32") if a_is_signed else (Op.UDot, "uint32")
    words = (as_bits(word, "uint32").ref for word in (a, b))
    product = builder.pure(op, module.type(dtype), *words, _FOUR_PACKED_BYTES)
    return as_bits(Native(builder, dtype, product), "int32")


def _byte(word: SpirvValue, position: int, is_signed: bool) -> SpirvValue:
    shifted = as_bits(word, "int32") >> 8 * position
    return narrowed(shifted, "int8") if is_signed else shifted & 0xFF
