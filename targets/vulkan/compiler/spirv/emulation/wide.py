"""64-bit integers as pairs of 32-bit words, for devices without shaderInt64."""

from __future__ import annotations

from targets.vulkan.compiler.spirv.writer.builder import Builder, Ref
from targets.vulkan.compiler.spirv.writer.grammar import Op
from targets.vulkan.compiler.spirv.writer.values import (
    Native,
    SpirvValue,
    as_bits,
    component,
    constant,
    vector,
    wrap,
)


def multiply_words(a: SpirvValue, b: SpirvValue) -> tuple[SpirvValue, SpirvValue]:
    """The low and high word of the product of two uint32."""
    module = a.builder.module
    pair = module.declare_type(Op.TypeStruct, module.type("uint32"), module.type("uint32"))
    product = a.builder.pure(Op.UMulExtended, pair, a.ref, b.ref)
    return component(a.builder, "uint32", product, 0), component(a.builder, "uint32", product, 1)


def carry(word: SpirvValue, happened: SpirvValue) -> SpirvValue:
    return word + word.like(1).where(happened, 0)


class Wide(SpirvValue):
    def __init__(self, dtype: str, low: SpirvValue, high: SpirvValue) -> None:
        self.builder = low.builder
        self.dtype = dtype
        self.low = low
        self.high = high
        if low.known is not None and high.known is not None:
            self.known = wrap(high.known << 32 | low.known, dtype)

    @classmethod
    def constant(cls, builder: Builder, dtype: str, value: int) -> Wide:
        return cls(dtype, constant(builder, "uint32", value), constant(builder, "uint32", value >> 32))

    @property
    def refs(self) -> tuple[Ref, ...]:
        return self.low.ref, self.high.ref

    def like(self, other: SpirvValue | float) -> Wide:
        if isinstance(other, SpirvValue):
            assert isinstance(other, Wide)
            return other
        return Wide.constant(self.builder, self.dtype, int(other))

    def where(self, condition: SpirvValue, otherwise: SpirvValue | float) -> Wide:
        other = self.like(otherwise)
        return Wide(self.dtype, self.low.where(condition, other.low), self.high.where(condition, other.high))

    def apply(self, operation: str, other: SpirvValue) -> SpirvValue:
        b = self.like(other)
        match operation:
            case "+":
                low = self.low + b.low
                return Wide(self.dtype, low, carry(self.high + b.high, low < b.low))
            case "-":
                return Wide(self.dtype, self.low - b.low, self.high - carry(b.high, self.low < b.low))
            case "*":
                low, high = multiply_words(self.low, b.low)
                return Wide(self.dtype, low, high + self.low * b.high + self.high * b.low)
            case "/":
                return self._divide(b)
            case "<<":
                return self._shift_left(b.low)
            case ">>":
                return self._shift_right(b.low)
            case "==":
                return self.low.eq(b.low) & self.high.eq(b.high)
            case "!=":
                return ~self.eq(b)
            case "<" | "<=":
                tie = self.high.eq(b.high) & self.low.apply(operation, b.low)
                return (self._top() < b._top()) | tie
        return Wide(self.dtype, self.low.apply(operation, b.low), self.high.apply(operation, b.high))

    def _top(self) -> SpirvValue:
        return as_bits(self.high, "int32") if self.is_signed else self.high

    def _shift_left(self, count: SpirvValue) -> Wide:
        within, crosses = count & 31, (count & 32).ne(0)
        low = self.low << within
        # Two steps, since a shift by 32 is undefined.
        high = self.high << within | self.low >> 1 >> (31 - within)
        return Wide(self.dtype, low.where(~crosses, 0), low.where(crosses, high))

    def _shift_right(self, count: SpirvValue) -> Wide:
        within, crosses = count & 31, (count & 32).ne(0)
        high = as_bits(self._top() >> within, "uint32")
        low = self.low >> within | self.high << 1 << (31 - within)
        fill = as_bits(self._top() >> 31, "uint32") if self.is_signed else high.like(0)
        return Wide(self.dtype, high.where(crosses, low), fill.where(crosses, high))

    def magnitude(self) -> Wide:
        absolute = self.like(abs(self)) if self.is_signed else self
        return Wide("uint64", absolute.low, absolute.high)

    def _divide(self, divisor: Wide) -> SpirvValue:
        a, b = self.magnitude(), divisor.magnitude()
        packed = self.builder.once(("divide", a.refs, b.refs), lambda: _divide_unsigned(a, b))
        quotient = _unpack(self.builder, self.dtype, packed)
        return (-quotient).where((self ^ divisor) < 0, quotient) if self.is_signed else quotient


def _unpack(builder: Builder, dtype: str, pair: Ref) -> Wide:
    return Wide(dtype, component(builder, "uint32", pair, 0), component(builder, "uint32", pair, 1))


def _divide_unsigned(dividend: Wide, divisor: Wide) -> Ref:
    """Divide in 32 bits where both operands fit, as indices do, and otherwise by long division."""
    builder = dividend.builder
    pair, word = builder.module.type("uint32", 2), builder.module.type("uint32")
    quotient, remainder, steps = builder.variable(pair), builder.variable(pair), builder.variable(word)

    def put(variable: Ref, value: SpirvValue) -> None:
        value = dividend.like(value)
        builder.effect(Op.Store, variable, vector([value.low, value.high]))

    def get(variable: Ref) -> Wide:
        return _unpack(builder, "uint64", builder.ordered(Op.Load, pair, variable))

    def steps_left() -> SpirvValue:
        return Native(builder, "uint32", builder.ordered(Op.Load, word, steps))

    def next_bit() -> None:
        # The dividend's bits leave the top of `quotient` as the quotient's bits enter below.
        bits, rest = get(quotient), get(remainder)
        widened = rest << 1 | bits >> 63
        fits = (widened >= divisor) | (rest >> 63).ne(0)
        put(remainder, (widened - divisor).where(fits, widened))
        put(quotient, bits << 1 | bits.like(1).where(fits, 0))
        builder.effect(Op.Store, steps, (steps_left() - 1).ref)

    def long_division() -> None:
        put(quotient, dividend)
        put(remainder, dividend.like(0))
        builder.effect(Op.Store, steps, constant(builder, "uint32", 64).ref)
        builder.loop(lambda: steps_left().ne(0).ref, next_bit)

    put(quotient, Wide("uint64", dividend.low / divisor.low, dividend.low.like(0)))
    builder.branch((dividend.high | divisor.high).ne(0).ref, long_division)
    from_data = any(ref.from_data for ref in (*dividend.refs, *divisor.refs))
    return builder.ordered(Op.Load, pair, quotient, from_data=from_data)
