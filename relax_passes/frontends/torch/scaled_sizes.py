"""A size times a float such as 0.7, rounded to an integer just as Python's doubles would round it."""

import math
from fractions import Fraction

from tvm import tirx

from relax_passes.errors import Error
from relax_passes.ir.exprs import Size

MAX_DENOMINATOR = 2**20
_SIZE_BITS = 31


def unpredictable(factor: float) -> Error:
    return Error(
        f"a dynamic size is scaled by {factor:g}, which rounds unpredictably. "
        "Compute the size with integers, or fix the shape."
    )


def scaled_size(size: Size, factor: float, divides: bool, rounds_up: bool) -> Size:
    """The floor or ceiling of `size * factor` or `size / factor`, where neither is negative.

    The factor is the double nearest to a simple fraction. The two give the same integer, except where the
    fraction gives a whole number and the double's error survives the rounding: `90 * 0.7` is just below 63.
    """
    exact, simple = Fraction(factor), Fraction(factor).limit_denominator(MAX_DENOMINATOR)
    if float(simple) != factor:
        raise unpredictable(factor)
    if divides:
        exact, simple = 1 / exact, 1 / simple
    above, below = size * simple.numerator, simple.denominator
    error = (exact / simple - 1) * (1 if rounds_up else -1)
    ranges = _missed_ranges(error, rounds_up) if error > 0 else []
    tests = [tirx.all(above >= first * below, above <= last * below) for first, last in ranges]
    nudge = tirx.Cast("int64", tirx.any(*tests)) if tests else 0
    return (above + nudge + below - 1) // below if rounds_up else (above - nudge) // below


def _missed_ranges(error: Fraction, is_above: bool) -> list[tuple[int, int]]:
    """The ranges of integers for which this relative error is more than half the way to the next double."""
    ranges = []
    for exponent in range(-1, _SIZE_BITS):
        first = math.floor(Fraction(2) ** (exponent - 53) / error) + 1
        # Doubles lie twice as close below a power of two as above it.
        last = 2 ** (exponent + 1) - is_above
        if first <= last:
            ranges.append((first, last))
    return ranges
