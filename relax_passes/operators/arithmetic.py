"""Formulas on scalars that TIR lacks."""

from tvm import tirx

from relax_passes.ir.compute import Scalar


def exp_minus_one(x: Scalar) -> Scalar:
    """expm1, which is accurate near 0, where `exp(x) - 1` loses its digits."""
    return tirx.Select(tirx.abs(x) < 1, 2 * tirx.sinh(x * 0.5) * tirx.exp(x * 0.5), tirx.exp(x) - 1)


def have_opposite_signs(a: Scalar, b: Scalar) -> Scalar:
    """Whether one is negative and the other positive.

    For a remainder and its divisor, this means that the quotient was rounded up.
    """
    return tirx.any(tirx.all(a < 0, b > 0), tirx.all(a > 0, b < 0))
