"""Casts between TIR's types, and the type in which a kernel holds each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from targets.vulkan.compiler.spirv.emulation.half import Half, is_emulated_half, rounded_to_half
from targets.vulkan.compiler.spirv.emulation.wide import Wide
from targets.vulkan.compiler.spirv.writer.builder import Builder
from targets.vulkan.compiler.spirv.writer.grammar import Glsl, Op
from targets.vulkan.compiler.spirv.writer.module import bits_of
from targets.vulkan.compiler.spirv.writer.values import (
    Native,
    SpirvValue,
    as_bits,
    component,
    constant,
    is_emulated,
    vector,
)
from targets.vulkan.errors import UnsupportedError

_HELD_AS = {
    **dict.fromkeys(("int8", "int16", "int32"), "int32"),
    **dict.fromkeys(("uint8", "uint16", "uint32"), "uint32"),
    **{dtype: dtype for dtype in ("bool", "int64", "uint64", "float16", "float32", "float64")},
}


class _Widened(Native):
    """A float32 that remembers the half that it came from, so that narrowing it again costs nothing."""

    def __init__(self, half: SpirvValue) -> None:
        super().__init__(half.builder, "float32", half.unary(Op.FConvert, "float32").ref)
        self.half = half

    def where(self, condition: SpirvValue, otherwise: SpirvValue | float) -> SpirvValue:
        is_padded_with_zero = repr(self.like(otherwise).known) == "0.0"
        return (
            _Widened(self.half.where(condition, 0))
            if is_padded_with_zero
            else super().where(condition, otherwise)
        )


def held_as(dtype: str) -> str:
    """The type in which a kernel holds `dtype`. Narrow integers live in 32 bits, which needs no feature."""
    if dtype not in _HELD_AS:
        raise UnsupportedError(f"Vulkan kernels have no type {dtype}. Cast to one of {', '.join(_HELD_AS)}.")
    return _HELD_AS[dtype]


def number(builder: Builder, dtype: str, value: Any) -> SpirvValue:
    if is_emulated(builder, dtype):
        return Wide.constant(builder, dtype, int(value))
    if is_emulated_half(builder, dtype):
        return Half.constant(builder, value)
    return constant(builder, held_as(dtype), value)


def narrowed(value: SpirvValue, dtype: str) -> SpirvValue:
    """Drop the bits that an 8- or 16-bit integer lacks."""
    if dtype == value.dtype:
        return value
    spare = 32 - bits_of(dtype)
    return value << spare >> spare


def to_words(value: SpirvValue) -> list[SpirvValue]:
    """The bits as uint32, low word first."""
    builder = value.builder
    if isinstance(value, Wide):
        return [value.low, value.high]
    if isinstance(value, Half):
        return [value.word()]
    if value.dtype == "bool":
        return [cast(value, "uint32")]
    if value.dtype == "float16":
        bits = builder.pure(Op.Bitcast, builder.module.type("uint32"), vector([value, value.like(0)]))
        return [Native(builder, "uint32", bits)]
    if bits_of(value.dtype) == 32:
        return [as_bits(value, "uint32")]
    pair = builder.pure(Op.Bitcast, builder.module.type("uint32", 2), value.ref)
    return [component(builder, "uint32", pair, position) for position in range(2)]


def from_words(words: Sequence[SpirvValue], dtype: str) -> SpirvValue:
    """The inverse of `to_words`. Bits above a narrow type's width are ignored."""
    builder = words[0].builder
    if is_emulated(builder, dtype):
        return Wide(dtype, *words)
    if dtype == "bool":
        return (words[0] & 0xFF).ne(0)
    if is_emulated_half(builder, dtype):
        return Half.from_word(words[0])
    if dtype == "float16":
        halves = builder.pure(Op.Bitcast, builder.module.type(dtype, 2), words[0].ref)
        return component(builder, dtype, halves, 0)
    if len(words) == 1:
        return narrowed(as_bits(words[0], held_as(dtype)), dtype)
    return Native(builder, dtype, builder.pure(Op.Bitcast, builder.module.type(dtype), vector(list(words))))


def reinterpreted(value: SpirvValue, dtype: str) -> SpirvValue:
    return from_words(to_words(value), dtype)


def at_least_single(value: SpirvValue) -> SpirvValue:
    return cast(value, "float32") if value.dtype == "float16" else value


def leading_zeros(value: SpirvValue, bits: int) -> SpirvValue:
    """Count the leading zeros of an integer of `bits` bits, as int32."""
    zeros = [31 - as_bits(word.glsl(Glsl.FindUMsb), "int32") for word in to_words(value)]
    if bits == 64:
        return zeros[1].where(zeros[1] < 32, zeros[0] + 32)
    return (zeros[0] - (32 - bits)).maximum(0)


def cast(value: SpirvValue, dtype: str) -> SpirvValue:
    held = held_as(dtype)
    if value.dtype == held:
        return narrowed(value, dtype)
    if isinstance(value, Half):
        return cast(value.single, dtype)
    if dtype == "bool":
        return value.ne(0)
    if value.dtype == "bool":
        return number(value.builder, dtype, 1).where(value, 0)
    if value.known is not None and not value.is_float:
        return narrowed(number(value.builder, dtype, value.known), dtype)
    if dtype == "float16":
        return _to_half(cast(value, "float32"))
    if dtype[0] == "f":
        return _to_float(value, dtype)
    if value.is_float:
        return _float_to_integer(value, dtype)
    return narrowed(_resize_integer(value, held), dtype)


def _resize_integer(value: SpirvValue, dtype: str) -> SpirvValue:
    if bits_of(value.dtype) == bits_of(dtype):
        return Wide(dtype, value.low, value.high) if isinstance(value, Wide) else as_bits(value, dtype)
    if isinstance(value, Wide):
        return as_bits(value.low, dtype)
    if is_emulated(value.builder, dtype):
        low = as_bits(value, "uint32")
        return Wide(dtype, low, as_bits(value >> 31, "uint32") if value.is_signed else low.like(0))
    if value.is_signed:
        return as_bits(value.unary(Op.SConvert, f"int{bits_of(dtype)}"), dtype)
    return as_bits(value.unary(Op.UConvert, f"uint{bits_of(dtype)}"), dtype)


def _to_float(value: SpirvValue, dtype: str) -> SpirvValue:
    if value.dtype == "float16" and dtype == "float32":
        return _Widened(value)
    if value.is_float:
        # Otherwise drivers drop a narrowing where the kernel widens the result again.
        with value.builder.exact():
            return value.unary(Op.FConvert, dtype)
    if value.dtype == "uint32" and dtype == "float32":
        # SwiftShader rounds twice from 2³¹ up. Each half converts exactly.
        high, low = (
            as_bits(half, "int32").unary(Op.ConvertSToF, dtype) for half in (value >> 16, value & 0xFFFF)
        )
        return high * 65536 + low
    if not isinstance(value, Wide):
        return value.unary(Op.ConvertSToF if value.is_signed else Op.ConvertUToF, dtype)
    magnitude = value.magnitude()
    if dtype == "float64":
        result = cast(magnitude.high, dtype) * 2.0**32 + cast(magnitude.low, dtype)
    else:
        # Keep the top 32 bits and a sticky bit for the rest, so that there is one rounding.
        dropped = 32 - leading_zeros(magnitude.high, 32)
        shift = cast(dropped, "uint64")
        top = magnitude >> shift
        sticky = cast((top << shift).ne(magnitude), "uint32")
        result = cast(cast(top, "uint32") | sticky, dtype) * as_bits((dropped + 127) << 23, dtype)
    return (-result).where(value < 0, result)


def _float_to_integer(value: SpirvValue, dtype: str) -> SpirvValue:
    if is_emulated(value.builder, dtype):
        value = at_least_single(value)
        magnitude = abs(value).glsl(Glsl.Floor)
        high = (magnitude * 2.0**-32).glsl(Glsl.Floor)
        with value.builder.exact():
            low = magnitude - high * 2.0**32
        result = Wide(dtype, cast(low, "uint32"), cast(high, "uint32"))
        return (-result).where(value < 0, result)
    if bits_of(dtype) < 32:
        return cast(value.unary(Op.ConvertFToS, "int32"), dtype)
    return value.unary(Op.ConvertFToS if dtype[0] == "i" else Op.ConvertFToU, dtype)


def _to_half(value: SpirvValue) -> SpirvValue:
    if isinstance(value, _Widened):
        return value.half
    if is_emulated_half(value.builder, "float16"):
        return Half(rounded_to_half(value))
    # Unless the driver promises how it rounds, hand it a number that needs no rounding.
    rounds_well = value.builder.module.half_rounding
    narrowable = value if rounds_well else rounded_to_half(value)
    # Otherwise drivers drop the rounding where the kernel widens the result again.
    with value.builder.exact():
        return narrowable.unary(Op.FConvert, "float16")
