"""Float16 for devices without shaderFloat16: a float32 that is rounded after each operation."""

from __future__ import annotations

import numpy as np

from targets.vulkan.compiler.spirv.writer.builder import Builder, Ref
from targets.vulkan.compiler.spirv.writer.grammar import Glsl, Op
from targets.vulkan.compiler.spirv.writer.values import (
    Native,
    SpirvValue,
    as_bits,
    component,
    constant,
    vector,
)
from targets.vulkan.device.info import Feature

# SwiftShader's own packing turns an infinity into NaN.
_SIGN, _INFINITY = 0x8000, 0x7C00


def is_emulated_half(builder: Builder, dtype: str) -> bool:
    return dtype == "float16" and not builder.module.offers(Feature.FLOAT16)


def rounded_to_half(value: SpirvValue) -> SpirvValue:
    """The float32 that equals the nearest float16, ties going to even."""
    bits = as_bits(value, "uint32")
    normal = as_bits((bits + 0xFFF + (bits >> 13 & 1)) & ~0x1FFF, "float32")
    subnormal = (value * 2.0**24).glsl(Glsl.RoundEven) * 2.0**-24
    finite = subnormal.where(abs(value) < 2.0**-14, normal)
    return finite.where(abs(value) < 65520.0, value * float("inf"))


class Half(SpirvValue):
    def __init__(self, single: SpirvValue) -> None:
        self.builder = single.builder
        self.dtype = "float16"
        self.single = single
        self.known = single.known

    @classmethod
    def constant(cls, builder: Builder, value: float) -> Half:
        with np.errstate(over="ignore"):
            return cls(constant(builder, "float32", np.float16(value)))

    @classmethod
    def from_word(cls, word: SpirvValue) -> Half:
        builder, module = word.builder, word.builder.module
        pair = builder.pure(Op.ExtInst, module.type("float32", 2), module.glsl, Glsl.UnpackHalf2x16, word.ref)
        infinite = as_bits((word & _SIGN) << 16 | 0x7F800000, "float32")
        return cls(infinite.where((word & 0x7FFF).eq(_INFINITY), component(builder, "float32", pair, 0)))

    def word(self) -> SpirvValue:
        module, pair = self.builder.module, vector([self.single, self.single.like(0)])
        bits = self.builder.pure(Op.ExtInst, module.type("uint32"), module.glsl, Glsl.PackHalf2x16, pair)
        single = as_bits(self.single, "uint32")
        infinite = single >> 16 & _SIGN | _INFINITY
        return infinite.where((single & 0x7FFFFFFF).eq(0x7F800000), Native(self.builder, "uint32", bits))

    @property
    def refs(self) -> tuple[Ref, ...]:
        return self.single.refs

    def like(self, other: SpirvValue | float) -> Half:
        if isinstance(other, SpirvValue):
            assert isinstance(other, Half)
            return other
        return Half.constant(self.builder, other)

    def apply(self, operation: str, other: SpirvValue) -> SpirvValue:
        result = self.single.apply(operation, self.like(other).single)
        return Half(rounded_to_half(result)) if result.is_float else result

    def where(self, condition: SpirvValue, otherwise: SpirvValue | float) -> Half:
        return Half(self.single.where(condition, self.like(otherwise).single))

    def glsl(self, function: Glsl, *others: SpirvValue) -> Half:
        return Half(rounded_to_half(self.single.glsl(function, *(self.like(o).single for o in others))))
