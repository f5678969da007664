"""Trigonometric functions, accurate for arguments of any size."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from targets.vulkan.compiler.spirv.emulation.conversions import cast, to_words
from targets.vulkan.compiler.spirv.emulation.wide import carry, multiply_words
from targets.vulkan.compiler.spirv.math.elementary import (
    INF,
    NAN,
    by_precision,
    copysign,
    exponent_field,
    fitted,
    horner,
    sign_bit,
    sqrt,
)
from targets.vulkan.compiler.spirv.writer.values import SpirvValue, as_bits

# The table of 2/π starts with this many zero words, for arguments with a negative exponent.
_LEADING_WORDS = 2


@cache
def _two_over_pi(words: int) -> list[int]:
    """The binary fraction 2/π as 32-bit words, by Machin's formula."""
    bits = 32 * words + 64

    def arccot(n: int) -> int:
        return sum((-1) ** k * ((1 << bits) // ((2 * k + 1) * n ** (2 * k + 1))) for k in range(bits // 4))

    fraction = (2 << bits + 32 * words) // (16 * arccot(5) - 4 * arccot(239))
    return [0] * _LEADING_WORDS + [fraction >> 32 * i & 0xFFFFFFFF for i in reversed(range(words))]


def _window(start: SpirvValue, width: int, last_start: int) -> list[SpirvValue]:
    """`width` words of 2/π from bit `start` of the table, lowest word first."""
    table = _two_over_pi(last_start // 32 + width)
    first, shift = start >> 5, start & 31
    words = []
    for position in range(width + 1):
        word = start.like(0)
        for candidate in range(last_start // 32 + 1):
            word = start.like(table[candidate + position]).where(first.eq(candidate), word)
        words.append(word)
    return [words[i] << shift | words[i + 1] >> 1 >> (31 - shift) for i in reversed(range(width))]


def _low_product(mantissa: list[SpirvValue], window: list[SpirvValue]) -> list[SpirvValue]:
    product = [window[0].like(0)] * len(window)
    for offset, digit in enumerate(mantissa):
        carried = digit.like(0)
        for position in range(offset, len(window)):
            low, high = multiply_words(digit, window[position - offset])
            partial = low + carried
            product[position] = product[position] + partial
            carried = carry(carry(high, partial < low), product[position] < partial)
    return product


def _reduce_argument(size: SpirvValue) -> tuple[SpirvValue, SpirvValue]:
    """`q` and `r` with size = q·π/2 + r and |r| ≤ π/4; q is right modulo 4.

    This is Payne and Hanek's reduction: integers multiply the mantissa by just those bits of 2/π
    that do not give multiples of 2π.
    """
    shift, bias = exponent_field(size)
    *low, high = to_words(size)
    origin = 32 * _LEADING_WORDS - 2 - bias - np.finfo(size.dtype).nmant
    window = _window((high >> shift) + origin, by_precision(size, 3, 6), 2 * bias + origin)
    *fraction, top = _low_product([*low, high & (1 << shift) - 1 | 1 << shift], window)

    quadrant = (top + (1 << 29)) >> 30
    top = top - (quadrant << 30)
    negative = as_bits(top, "int32") < 0
    rest = size.like(0)
    for word in (*fraction, top):
        rest = rest * 2.0**-32 + cast((~word).where(negative, word), size.dtype)
    rest = (-rest).where(negative, rest) * (math.pi / 2 / 2**30)
    reduced = size > math.pi / 4
    return quadrant.where(reduced, 0), rest.where(reduced, size).where(size < INF, NAN)


def _sine(quadrant: SpirvValue, rest: SpirvValue) -> SpirvValue:
    terms, square = by_precision(rest, 5, 9), rest * rest
    sine = rest * horner(square, [(-1) ** n / math.factorial(2 * n + 1) for n in range(terms)])
    cosine = horner(square, [(-1) ** n / math.factorial(2 * n) for n in range(terms)])
    result = sine.where((quadrant & 1).eq(0), cosine)
    return result.where((quadrant & 2).eq(0), -result)


def sin(x: SpirvValue) -> SpirvValue:
    result = _sine(*_reduce_argument(abs(x)))
    return (-result).where(sign_bit(x), result)


def cos(x: SpirvValue) -> SpirvValue:
    quadrant, rest = _reduce_argument(abs(x))
    return _sine(quadrant + 1, rest)


def tan(x: SpirvValue) -> SpirvValue:
    return sin(x) / cos(x)


def _atan_over_root(square: float) -> float:
    return math.atan(math.sqrt(square)) / math.sqrt(square)


def atan2(y: SpirvValue, x: SpirvValue) -> SpirvValue:
    large = abs(x).maximum(abs(y))
    small = abs(x).minimum(abs(y))
    # Drivers may flush the reciprocal of a huge divisor to zero.
    scale = x.like(0.25).where(large > 1e30, 1)
    with x.builder.exact():
        ratio = ((small * scale) / (large * scale)).where(small.ne(large), cast(large > 0, x.dtype))
    angle = ratio * fitted(_atan_over_root, ratio * ratio, 0, 1, by_precision(x, 9, 20))
    angle = (math.pi / 2 - angle).where(abs(y) > abs(x), angle)
    return copysign((math.pi - angle).where(sign_bit(x), angle), y)


def atan(x: SpirvValue) -> SpirvValue:
    return atan2(x, x.like(1))


def _other_leg(x: SpirvValue) -> SpirvValue:
    with x.builder.exact():
        return sqrt((1 - x) * (1 + x))


def asin(x: SpirvValue) -> SpirvValue:
    return atan2(x, _other_leg(x))


def acos(x: SpirvValue) -> SpirvValue:
    return atan2(_other_leg(x), x)
