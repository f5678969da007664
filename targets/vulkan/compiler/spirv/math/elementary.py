"""Math functions for float32 and float64, right on every device.

Vulkan promises little for its own: sin and cos only to 2⁻¹¹ within ±π, log is loose near 1, tanh may
be NaN when large, and pow is undefined for a negative base. These use only arithmetic, sqrt and the
float32 exp, and pick special values by selects.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from targets.vulkan.compiler.spirv.emulation.conversions import cast, from_words, to_words
from targets.vulkan.compiler.spirv.writer.grammar import Glsl
from targets.vulkan.compiler.spirv.writer.values import SpirvValue, as_bits

INF, NAN, LN2 = math.inf, math.nan, math.log(2)
_EXACT_POWER_BITS = 6


def by_precision(x: SpirvValue, single: int, double: int) -> int:
    return double if x.dtype == "float64" else single


def horner(x: SpirvValue, coefficients: Sequence[float]) -> SpirvValue:
    """The polynomial with these coefficients, lowest power first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.glsl(Glsl.Fma, x, x.like(coefficient))
    return total


@cache
def _interpolate(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    def on_unit_interval(t: float) -> float:
        return function(low + (t + 1) * (high - low) / 2)

    series = np.polynomial.chebyshev.chebinterpolate(np.vectorize(on_unit_interval), degree)
    return [float(coefficient) for coefficient in np.polynomial.chebyshev.cheb2poly(series)]


def fitted(
    function: Callable[[float], float], x: SpirvValue, low: float, high: float, degree: int
) -> SpirvValue:
    """`function(x)` by its Chebyshev interpolant on [low, high]."""
    unit = x * (2 / (high - low)) - (high + low) / (high - low)
    return horner(unit, _interpolate(function, low, high, degree))


def sign_bit(x: SpirvValue) -> SpirvValue:
    return as_bits(to_words(x)[-1], "int32") < 0


def copysign(magnitude: SpirvValue, sign: SpirvValue) -> SpirvValue:
    *low, high = to_words(magnitude)
    return from_words([*low, high & 0x7FFFFFFF | to_words(sign)[-1] & 0x80000000], magnitude.dtype)


def exponent_field(x: SpirvValue) -> tuple[int, int]:
    """The exponent's position in the top word, and its bias."""
    info = np.finfo(x.dtype)
    return info.nmant % 32, info.maxexp - 1


def _split_float(x: SpirvValue) -> tuple[SpirvValue, SpirvValue]:
    """A positive normal number as a mantissa in [1, 2) and an int32 exponent."""
    shift, bias = exponent_field(x)
    *low, high = to_words(x)
    mantissa = from_words([*low, high & (1 << shift) - 1 | bias << shift], x.dtype)
    return mantissa, as_bits(high >> shift, "int32") - bias


def _times_power_of_two(x: SpirvValue, exponent: SpirvValue) -> SpirvValue:
    shift, bias = exponent_field(x)
    half = exponent >> 1
    # Two factors, so that each is a normal number even where the result is not.
    with x.builder.exact():
        for part in (half, exponent - half):
            high = as_bits((part + bias) << shift, "uint32")
            x = x * from_words([high.like(0), high][-by_precision(x, 1, 2) :], x.dtype)
    return x


def trunc(x: SpirvValue) -> SpirvValue:
    # lavapipe's own Trunc leaves a float64 above 2²⁴ as it is.
    return copysign(abs(x).glsl(Glsl.Floor), x)


def round_to_even(x: SpirvValue) -> SpirvValue:
    if x.dtype == "float32":
        return x.glsl(Glsl.RoundEven)
    # lavapipe's RoundEven has the same fault as its Trunc.
    below = abs(x).glsl(Glsl.Floor)
    rest = abs(x) - below
    is_odd = (below * 0.5).glsl(Glsl.Floor).ne(below * 0.5)
    return copysign(below + cast((rest > 0.5) | (rest.eq(0.5) & is_odd), x.dtype), x)


def sqrt(x: SpirvValue) -> SpirvValue:
    regular = (x > 0) & (x < INF)
    return x.glsl(Glsl.Sqrt).where(regular, x.like(NAN).where(x < 0, x))


def exp(x: SpirvValue) -> SpirvValue:
    info = np.finfo(x.dtype)
    lowest = math.log(info.smallest_subnormal) - 1
    highest = math.log(info.max)
    if x.dtype == "float32":
        result = x.glsl(Glsl.Exp)
    else:
        doublings = (x * (1 / LN2)).glsl(Glsl.RoundEven)
        # ln 2 in two parts, the first short enough for an exact product.
        head = round(LN2 * 2**32) / 2**32
        with x.builder.exact():
            rest = x - doublings * head - doublings * (LN2 - head + 2.3190468138462996e-17)
        series = horner(rest, [1 / math.factorial(n) for n in range(14)])
        result = _times_power_of_two(series, cast(doublings, "int32"))
    beyond = x.like(0).where(x < 0, x + INF)
    return result.where((x > lowest) & (x < highest), beyond)


def exp_of_negative(x: SpirvValue) -> SpirvValue:
    """exp(x) for x ≤ 0, as in softmax. It saves the test for overflow."""
    if x.dtype != "float32":
        return exp(x)
    return x.like(0).where(x < math.log(np.finfo(x.dtype).smallest_subnormal) - 1, x.glsl(Glsl.Exp))


def expm1(x: SpirvValue) -> SpirvValue:
    series = x * horner(x, [1 / math.factorial(n) for n in range(1, by_precision(x, 9, 16))])
    return series.where(abs(x) < 0.5, exp(x) - 1)


def _log_parts(x: SpirvValue) -> tuple[SpirvValue, SpirvValue]:
    """`e` and `ln m` for x = m·2ᵉ. Special values are carried by `e`."""
    info = np.finfo(x.dtype)
    tiny = x < float(info.smallest_normal)
    mantissa, exponent = _split_float((x * 2.0**info.nmant).where(tiny, x))
    large = mantissa > math.sqrt(2)
    mantissa = (mantissa * 0.5).where(large, mantissa)
    exponent = exponent + cast(large, "int32") - cast(tiny, "int32") * info.nmant
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * horner(ratio * ratio, [2 / (2 * n + 1) for n in range(by_precision(x, 5, 11))])
    special = x.like(-INF).where(x.eq(0), x.where(x > 0, NAN))
    return cast(exponent, x.dtype).where((x > 0) & (x < INF), special), series


def log(x: SpirvValue) -> SpirvValue:
    exponent, rest = _log_parts(x)
    return exponent * LN2 + rest


def log2(x: SpirvValue) -> SpirvValue:
    exponent, rest = _log_parts(x)
    return exponent + rest * (1 / LN2)


def exp2(x: SpirvValue) -> SpirvValue:
    limit = 2 * np.finfo(x.dtype).maxexp - 8
    x = x.minimum(limit).maximum(-limit)
    whole = x.glsl(Glsl.RoundEven)
    return _times_power_of_two(exp((x - whole) * LN2), cast(whole, "int32"))


def log1p(x: SpirvValue) -> SpirvValue:
    with x.builder.exact():
        rounded = x + 1
        correction = x / (rounded - 1)
    corrected = log(rounded) * correction.where(x < 1e8, 1)
    return x.where(rounded.eq(1), corrected)


def tanh(x: SpirvValue) -> SpirvValue:
    grown = expm1(abs(x).minimum(20) * 2)
    return copysign(grown / (grown + 2), x)


def _half_exp(x: SpirvValue) -> SpirvValue:
    """exp(x) / 2, finite wherever the result is."""
    root = exp(x * 0.5)
    with x.builder.exact():
        return root * 0.5 * root


def sinh(x: SpirvValue) -> SpirvValue:
    grown = expm1(abs(x))
    return copysign(((grown + grown / (grown + 1)) * 0.5).where(abs(x) < 20, _half_exp(abs(x))), x)


def cosh(x: SpirvValue) -> SpirvValue:
    half = _half_exp(abs(x))
    return half + 0.25 / half.minimum(1e30)


def asinh(x: SpirvValue) -> SpirvValue:
    size = abs(x)
    moderate = log1p(size + size * size / (sqrt(size * size + 1) + 1))
    return copysign(moderate.where(size < 1e9, log(size) + LN2), x)


def acosh(x: SpirvValue) -> SpirvValue:
    above = x - 1
    moderate = log1p(above + sqrt(above * (above + 2)))
    return moderate.where(x < 1e9, log(x) + LN2).where(x >= 1, NAN)


def atanh(x: SpirvValue) -> SpirvValue:
    return (log1p(x) - log1p(-x)) * 0.5


def _erf_over_root(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square)


def _scaled_erfc(inverse: float) -> float:
    return math.erfc(1 / inverse) * math.exp(inverse**-2)


def erf(x: SpirvValue) -> SpirvValue:
    saturated = by_precision(x, 4, 6)
    size = abs(x).minimum(saturated)
    square = size * size
    near = size * fitted(_erf_over_root, square, 0, 1, by_precision(x, 6, 12))
    tail = exp(-square) * fitted(_scaled_erfc, 1 / size, 1 / saturated, 1, by_precision(x, 7, 20))
    return copysign(near.where(size < 1, 1 - tail), x)


def _whole_power(x: SpirvValue, count: SpirvValue) -> SpirvValue:
    """x to an integer power by repeated squaring, so that small powers of integers are exact."""
    result, square = None, x
    for bit in range(_EXACT_POWER_BITS if count.known is None else count.known.bit_length()):
        factor = square.where((count >> bit & 1).ne(0), 1)
        result = factor if result is None or result.known == 1 else result * factor
        square = square * square
    return x.like(1) if result is None else result


def power(x: SpirvValue, y: SpirvValue) -> SpirvValue:
    if y.known is not None and y.known.is_integer() and 0 <= y.known < 2**_EXACT_POWER_BITS:
        return _whole_power(x, to_words(y)[0].like(int(y.known)))
    whole = y.glsl(Glsl.Floor).eq(y)
    odd = whole & (y * 0.5).glsl(Glsl.Floor).ne(y * 0.5)
    size = abs(x)
    repeated = _whole_power(size, cast(abs(y), "uint32"))
    repeated = repeated.where(y >= 0, 1 / repeated)
    result = repeated.where(whole & (abs(y) < 2**_EXACT_POWER_BITS), exp2(y * log2(size)))
    result = result.where(size.ne(1) | (y.is_nan() & (x < 0)), 1)
    result = (-result).where(odd & sign_bit(x), result)
    return result.where(whole | ~((x < 0) & (x > -INF)), NAN)


def hypot(x: SpirvValue, y: SpirvValue) -> SpirvValue:
    large = abs(x).maximum(abs(y))
    small = abs(x).minimum(abs(y))
    ratio = (small / large).where(large > 0, 0)
    return (large * sqrt(ratio * ratio + 1)).where(abs(x).ne(INF) & abs(y).ne(INF), INF)


def fmod(x: SpirvValue, y: SpirvValue) -> SpirvValue:
    """The remainder with the dividend's sign, to the rounding of `quotient · y`."""
    size, modulus = abs(x), abs(y)
    rest = size - (size / modulus).glsl(Glsl.Floor) * modulus
    # The device's division may be a few units off in the last place.
    rest = (rest + modulus).where(rest < 0, (rest - modulus).where(rest >= modulus, rest))
    # A driver may fold the product with a constant zero, and lose its NaN.
    return copysign(size.where(size < modulus, rest), x).where(modulus.ne(0), NAN)
