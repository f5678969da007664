"""Complex arithmetic on pairs of real scalars. Infinities do not follow C99's special cases."""

from __future__ import annotations

from dataclasses import dataclass

from tvm import tirx

from relax_passes.ir.compute import Scalar, dtype


@dataclass(frozen=True)
class Complex:
    real: Scalar
    imag: Scalar

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(
            self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real
        )

    def __truediv__(self, other: Complex) -> Complex:
        """The divisor is scaled to about 1 first, since its square could overflow."""
        size = tirx.max(tirx.abs(other.real), tirx.abs(other.imag))
        unit = other.divided(size)
        quotient = (self * unit.conjugate()).divided(unit.real * unit.real + unit.imag * unit.imag)
        return _select(_is_zero(size), self, quotient).divided(size)

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def scaled(self, factor: Scalar) -> Complex:
        return Complex(self.real * factor, self.imag * factor)

    def divided(self, divisor: Scalar) -> Complex:
        return Complex(self.real / divisor, self.imag / divisor)

    def constant(self, real: float) -> Complex:
        """A real number in this one's type."""
        return Complex(tirx.const(real, dtype(self.real)), tirx.const(0, dtype(self.real)))


def magnitude(z: Complex) -> Scalar:
    return tirx.hypot(z.real, z.imag)


def angle(z: Complex) -> Scalar:
    return tirx.atan2(z.imag, z.real)


def polar(radius: Scalar, phase: Scalar) -> Complex:
    return Complex(radius * tirx.cos(phase), radius * tirx.sin(phase))


def reciprocal(z: Complex) -> Complex:
    return z.constant(1) / z


def exp(z: Complex) -> Complex:
    return polar(tirx.exp(z.real), z.imag)


def log(z: Complex) -> Complex:
    return Complex(tirx.log(magnitude(z)), angle(z))


def sqrt(z: Complex) -> Complex:
    """The smaller part comes from a division, since a difference would cancel."""
    large = tirx.sqrt((magnitude(z) + tirx.abs(z.real)) * 0.5)
    small = tirx.Select(_is_zero(large), large, tirx.abs(z.imag) / (large * 2))
    root = _select(z.real < 0, Complex(small, large), Complex(large, small))
    return Complex(root.real, tirx.copysign(root.imag, z.imag))


def power(base: Complex, exponent: Complex) -> Complex:
    at_zero = _select(_is_zero(magnitude(exponent)), base.constant(1), base)
    return _select(
        tirx.all(_is_zero(magnitude(base)), exponent.real >= 0), at_zero, exp(exponent * log(base))
    )


def sinh(z: Complex) -> Complex:
    return Complex(tirx.sinh(z.real) * tirx.cos(z.imag), tirx.cosh(z.real) * tirx.sin(z.imag))


def cosh(z: Complex) -> Complex:
    return Complex(tirx.cosh(z.real) * tirx.cos(z.imag), tirx.sinh(z.real) * tirx.sin(z.imag))


def tanh(z: Complex) -> Complex:
    """By the addition theorem, in which nothing overflows."""
    along, across = tirx.tanh(z.real), tirx.tan(z.imag)
    return Complex(along, across) / Complex(tirx.const(1, dtype(along)), along * across)


def sin(z: Complex) -> Complex:
    return _swapped(sinh(_swapped(z)))


def cos(z: Complex) -> Complex:
    return cosh(_swapped(z)).conjugate()


def tan(z: Complex) -> Complex:
    return _swapped(tanh(_swapped(z)))


def _swapped(z: Complex) -> Complex:
    return Complex(z.imag, z.real)


def _is_zero(x: Scalar) -> Scalar:
    return x.equal(tirx.const(0, dtype(x)))


def _select(condition: Scalar, yes: Complex, no: Complex) -> Complex:
    return Complex(tirx.Select(condition, yes.real, no.real), tirx.Select(condition, yes.imag, no.imag))
