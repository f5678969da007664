"""Four 8-bit integers in a word, and the dot product of two such words."""

from __future__ import annotations

from collections.abc import Sequence

from targets.vulkan.device import Feature
from targets.vulkan.spirv.conversions import cast, narrowed
from targets.vulkan.spirv.grammar import Capability, Op
from targets.vulkan.spirv.values import Native, Value, as_bits

_FOUR_PACKED_BYTES = 0
_IN_EACH_BYTE = 0x01010101


class Byte(Native):
    """Remembers the word that it was loaded from, so that `word_of` need not put it together again."""

    def __init__(self, value: Value, word: Value, position: int) -> None:
        super().__init__(value.builder, value.dtype, value.ref)
        self.word, self.position = word, position

    def where(self, condition: Value, otherwise: Value | float) -> Value:
        chosen, padding = super().where(condition, otherwise), self.like(otherwise).known
        if padding is None or chosen.known is not None:
            return chosen
        return Byte(chosen, self.word.where(condition, (padding & 0xFF) * _IN_EACH_BYTE), self.position)


def word_of(lanes: Sequence[Value]) -> Value:
    words = [lane.word for i, lane in enumerate(lanes) if isinstance(lane, Byte) and lane.position == i]
    if len(words) == 4 and len({word.ref for word in words}) == 1:
        return as_bits(words[0], "int32")
    first, *rest = ((cast(lane, "int32") & 0xFF) << 8 * position for position, lane in enumerate(lanes))
    return sum(rest, start=first)


def dot(a: Value, b: Value, a_is_signed: bool, b_is_signed: bool) -> Value:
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


def _byte(word: Value, position: int, is_signed: bool) -> Value:
    shifted = word >> 8 * position
    return narrowed(shifted, "int8") if is_signed else shifted & 0xFF
