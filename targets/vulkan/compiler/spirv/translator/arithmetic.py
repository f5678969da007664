"""TIR's binary operators and casts on one lane. Index arithmetic stays an affine `Sum` where it can."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from tvm import tirx

from targets.vulkan.compiler.spirv.emulation.conversions import at_least_single, cast, narrowed
from targets.vulkan.compiler.spirv.math.elementary import fmod
from targets.vulkan.compiler.spirv.translator.sums import SUMMED, Lane, Sum, evaluated
from targets.vulkan.compiler.spirv.writer.grammar import Glsl
from targets.vulkan.compiler.spirv.writer.module import bits_of
from targets.vulkan.compiler.spirv.writer.values import SpirvValue


def _remainder(a: SpirvValue, b: SpirvValue) -> SpirvValue:
    return cast(fmod(at_least_single(a), at_least_single(b)), a.dtype) if a.is_float else a % b


def _rounds_down(remainder: SpirvValue, divisor: SpirvValue) -> SpirvValue:
    return remainder.ne(0) & ((remainder < 0) ^ (divisor < 0))


def _floor_divide(a: SpirvValue, b: SpirvValue) -> SpirvValue:
    return (a / b).glsl(Glsl.Floor) if a.is_float else a / b - cast(_rounds_down(a % b, b), a.dtype)


def _floor_remainder(a: SpirvValue, b: SpirvValue) -> SpirvValue:
    remainder = _remainder(a, b)
    return (remainder + b).where(_rounds_down(remainder, b), remainder)


def _shift_left(a: SpirvValue, count: SpirvValue) -> SpirvValue:
    return (a << count).where((count >= 0) & (count < bits_of(a.dtype)), 0)


def _shift_right(a: SpirvValue, count: SpirvValue) -> SpirvValue:
    last = bits_of(a.dtype) - 1
    return (a >> count).where((count >= 0) & (count <= last), a >> last if a.is_signed else 0)


BINARY: dict[type, Callable[[SpirvValue, SpirvValue], SpirvValue]] = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.Div: operator.truediv,
    tirx.Mod: _remainder,
    tirx.FloorDiv: _floor_divide,
    tirx.FloorMod: _floor_remainder,
    tirx.Min: SpirvValue.minimum,
    tirx.Max: SpirvValue.maximum,
    tirx.LShift: _shift_left,
    tirx.RShift: _shift_right,
    tirx.BitwiseAnd: operator.and_,
    tirx.BitwiseOr: operator.or_,
    tirx.BitwiseXor: operator.xor,
    tirx.EQ: SpirvValue.eq,
    tirx.NE: SpirvValue.ne,
    tirx.LT: operator.lt,
    tirx.LE: operator.le,
    tirx.GT: operator.gt,
    tirx.GE: operator.ge,
}


def _as_sum(kind: type, left: Lane, right: Lane) -> Sum | None:
    a, b = Sum.of(left), Sum.of(right)
    if kind is tirx.Add:
        return a + b
    if kind is tirx.Sub:
        return a + b * -1
    if kind is tirx.BitwiseAnd:
        # A mask that keeps the lane leaves vectors whole, as when a reshape takes an index modulo 64.
        if not a.terms or b.terms or b.offset < 0:
            return None
        kept_bits = b.offset + 1 & ~b.offset
        width = math.gcd(kept_bits, *(factor for _, factor in a.terms.values()))
        if width == 1 or (aligned := a.split(width)) is None:
            return None
        mask = b.offset // width
        return (Sum.of(aligned[0].value() & mask) if mask else aligned[0] * 0) * width + aligned[1]
    if not b.terms:
        return a * b.offset
    return None if a.terms else b * a.offset


def _without_lost_bits(left: Lane, right: Lane) -> Lane:
    """The left side of a right shift, without the part of its offset that cannot reach the result.

    Unrolled neighbours then share one quotient, as the weights of a group share their scale.
    """
    count = Sum.of(right)
    if not isinstance(left, Sum) or count.terms or not 0 < count.offset < 31:
        return left
    return left + -(left.offset % math.gcd(1 << count.offset, *(factor for _, factor in left.terms.values())))


def binary_operation(kind: type, dtype: str) -> Callable[[Lane, Lane], Lane]:
    """What a node of one of the `BINARY` kinds does to a lane of each operand."""
    is_linear = dtype in SUMMED and kind in (tirx.Add, tirx.Sub, tirx.Mul, tirx.BitwiseAnd)

    def apply(a: Lane, b: Lane) -> Lane:
        if is_linear and (total := _as_sum(kind, a, b)):
            return total
        if kind is tirx.RShift and dtype in SUMMED:
            a = _without_lost_bits(a, b)
        return narrowed(BINARY[kind](evaluated(a), evaluated(b)), dtype)

    return apply


def multiply_add(a: Lane, b: Lane, addend: Lane) -> SpirvValue:
    return evaluated(a).glsl(Glsl.Fma, evaluated(b), evaluated(addend))


def cast_lane(lane: Lane, dtype: str) -> Lane:
    if lane.dtype in SUMMED and dtype in SUMMED:
        # Extending distributes over a sum only if it cannot overflow, so extend its value.
        return Sum.of(lane if dtype == "int32" else evaluated(lane)).as_type(dtype)
    return cast(evaluated(lane), dtype)
