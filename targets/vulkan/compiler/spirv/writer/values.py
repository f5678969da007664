"""Scalars of a kernel, with Python's operators.

Vectors are tuples of scalars everywhere but in memory: drivers split them anyway. The operators
have a defined result for every input, whatever Vulkan leaves open for the instructions.
"""

from __future__ import annotations

import math
import operator
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from targets.vulkan.compiler.spirv.writer.builder import Builder, Ref
from targets.vulkan.compiler.spirv.writer.grammar import Glsl, Op
from targets.vulkan.compiler.spirv.writer.module import bits_of
from targets.vulkan.device.info import Feature

# For each operation: its constant fold, then its instruction for signed, unsigned, float and bool operands.
_BINARY: dict[str, tuple[Callable[[Any, Any], Any], Op | None, Op | None, Op | None, Op | None]] = {
    "+": (operator.add, Op.IAdd, Op.IAdd, Op.FAdd, Op.LogicalOr),
    "-": (operator.sub, Op.ISub, Op.ISub, Op.FSub, Op.LogicalNotEqual),
    "*": (operator.mul, Op.IMul, Op.IMul, Op.FMul, Op.LogicalAnd),
    "/": (lambda a, b: abs(a) // abs(b) * (-1 if a * b < 0 else 1), Op.SDiv, Op.UDiv, Op.FDiv, None),
    "&": (operator.and_, Op.BitwiseAnd, Op.BitwiseAnd, None, Op.LogicalAnd),
    "|": (operator.or_, Op.BitwiseOr, Op.BitwiseOr, None, Op.LogicalOr),
    "^": (operator.xor, Op.BitwiseXor, Op.BitwiseXor, None, Op.LogicalNotEqual),
    "<<": (lambda a, b: a << (b & 63), Op.ShiftLeftLogical, Op.ShiftLeftLogical, None, None),
    ">>": (lambda a, b: a >> (b & 63), Op.ShiftRightArithmetic, Op.ShiftRightLogical, None, None),
    "<": (operator.lt, Op.SLessThan, Op.ULessThan, Op.FOrdLessThan, None),
    "<=": (operator.le, Op.SLessThanEqual, Op.ULessThanEqual, Op.FOrdLessThanEqual, None),
    "==": (operator.eq, Op.IEqual, Op.IEqual, Op.FOrdEqual, Op.LogicalEqual),
    "!=": (operator.ne, Op.INotEqual, Op.INotEqual, Op.FUnordNotEqual, Op.LogicalNotEqual),
}
_COMPARISONS = frozenset({"<", "<=", "==", "!="})
_NEUTRAL = {"+": 0, "*": 1, "<<": 0, ">>": 0}
_KINDS = "iufb"


def wrap(value: int, dtype: str) -> int:
    """`value` as an integer of `dtype` holds it."""
    modulus = 1 << bits_of(dtype)
    value %= modulus
    return value - modulus if dtype[0] == "i" and 2 * value >= modulus else value


class SpirvValue:
    """A bool, or an integer or float of a width that kernels compute in.

    It is no `ABC`, since that would make `isinstance` a twentieth of the emitter's time.
    """

    builder: Builder
    dtype: str
    # The value, where it is known while compiling.
    known: Any = None

    @property
    @abstractmethod
    def refs(self) -> tuple[Ref, ...]:
        """The SPIR-V results that hold the value."""

    @abstractmethod
    def like(self, other: SpirvValue | float) -> SpirvValue:
        """`other`, where a Python number becomes a constant of this type."""

    @abstractmethod
    def apply(self, operation: str, other: SpirvValue) -> SpirvValue: ...

    @abstractmethod
    def where(self, condition: SpirvValue, otherwise: SpirvValue | float) -> SpirvValue: ...

    @property
    def ref(self) -> Ref:
        (ref,) = self.refs
        return ref

    @property
    def is_float(self) -> bool:
        return self.dtype[0] == "f"

    @property
    def is_signed(self) -> bool:
        return self.dtype[0] == "i"

    def __add__(self, other: SpirvValue | float) -> SpirvValue:
        return self.apply("+", self.like(other))

    def __sub__(self, other: SpirvValue | float) -> SpirvValue:
        return self.apply("-", self.like(other))

    def __rsub__(self, other: float) -> SpirvValue:
        return self.like(other) - self

    def __mul__(self, other: SpirvValue | float) -> SpirvValue:
        return self.apply("*", self.like(other))

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: SpirvValue | float) -> SpirvValue:
        """Divide. Integers round toward zero, and give 0 for a divisor of 0."""
        divisor = self.like(other)
        if self.is_float or (divisor.known or 0) > 0:
            return self.apply("/", divisor)
        # The lowest integer over -1 overflows, which traps on some CPU drivers.
        by_zero = divisor.eq(0)
        by_minus_one = divisor.eq(-1) & self.is_signed
        quotient = self.apply("/", divisor.where(~(by_zero | by_minus_one), 1))
        return (-self).where(by_minus_one, quotient).where(~by_zero, 0)

    def __rtruediv__(self, other: float) -> SpirvValue:
        return self.like(other) / self

    def __mod__(self, other: SpirvValue | int) -> SpirvValue:
        """The integer remainder with the dividend's sign."""
        divisor = self.like(other)
        return (self - self / divisor * divisor).where(divisor.ne(0), 0)

    def __and__(self, other: SpirvValue | int) -> SpirvValue:
        return self.apply("&", self.like(other))

    def __or__(self, other: SpirvValue | int) -> SpirvValue:
        return self.apply("|", self.like(other))

    def __xor__(self, other: SpirvValue | int) -> SpirvValue:
        return self.apply("^", self.like(other))

    def __lshift__(self, other: SpirvValue | int) -> SpirvValue:
        return self.apply("<<", self.like(other))

    def __rshift__(self, other: SpirvValue | int) -> SpirvValue:
        return self.apply(">>", self.like(other))

    def __invert__(self) -> SpirvValue:
        return self ^ -1

    def __neg__(self) -> SpirvValue:
        return self * -1 if self.is_float else 0 - self

    def __lt__(self, other: SpirvValue | float) -> SpirvValue:
        return self.apply("<", self.like(other))

    def __le__(self, other: SpirvValue | float) -> SpirvValue:
        return self.apply("<=", self.like(other))

    def __gt__(self, other: SpirvValue | float) -> SpirvValue:
        return self.like(other).apply("<", self)

    def __ge__(self, other: SpirvValue | float) -> SpirvValue:
        return self.like(other).apply("<=", self)

    def eq(self, other: SpirvValue | float) -> SpirvValue:
        return self.apply("==", self.like(other))

    def ne(self, other: SpirvValue | float) -> SpirvValue:
        return self.apply("!=", self.like(other))

    def __abs__(self) -> SpirvValue:
        return self.glsl(Glsl.FAbs) if self.is_float else (-self).where(self < 0, self)

    def is_nan(self) -> SpirvValue:
        if not self.is_float or self.known is not None:
            return constant(self.builder, "bool", self.known != self.known)
        return self.unary(Op.IsNan, "bool")

    def minimum(self, other: SpirvValue | float) -> SpirvValue:
        """The smaller value. NaN in either operand propagates."""
        return self.like(other).where(self._yields_to(other, self > other), self)

    def maximum(self, other: SpirvValue | float) -> SpirvValue:
        return self.like(other).where(self._yields_to(other, self < other), self)

    def _yields_to(self, other: SpirvValue | float, is_beaten: SpirvValue) -> SpirvValue:
        return is_beaten | self.like(other).is_nan()

    def unary(self, op: Op, dtype: str) -> SpirvValue:
        return Native(self.builder, dtype, self.builder.pure(op, self.builder.module.type(dtype), self.ref))

    def glsl(self, function: Glsl, *others: SpirvValue) -> SpirvValue:
        module = self.builder.module
        operands = (value.ref for value in (self, *others))
        result = self.builder.pure(Op.ExtInst, module.type(self.dtype), module.glsl, function, *operands)
        return Native(self.builder, self.dtype, result)


class Native(SpirvValue):
    """A value of a type that the device has."""

    # Plain attributes in place of the properties, which are slow.
    ref = Ref(0)
    refs = (ref,)

    def __init__(self, builder: Builder, dtype: str, ref: Ref, known: Any = None) -> None:
        self.builder = builder
        self.dtype = dtype
        self.ref = ref
        self.refs = (ref,)
        self.known = known

    def like(self, other: SpirvValue | float) -> SpirvValue:
        return other if isinstance(other, SpirvValue) else constant(self.builder, self.dtype, other)

    def apply(self, operation: str, other: SpirvValue) -> SpirvValue:
        entry, kind = _BINARY[operation], self.dtype[0]
        dtype = "bool" if operation in _COMPARISONS else self.dtype
        if kind != "f":
            if self.known is not None and other.known is not None:
                return constant(self.builder, dtype, entry[0](self.known, other.known))
            if (shortcut := self._shortcut(operation, other)) is not None:
                return shortcut
        elif (special := self._unfolded(operation, other)) is not None:
            return special
        op: Any = entry[1 + _KINDS.index(kind)]
        if op is None:
            assert self.dtype == "bool", f"{self.dtype} has no operator {operation}"
            one = constant(self.builder, "int32", 1)
            result = one.where(self, 0).apply(operation, one.where(other, 0))
            return result if operation in _COMPARISONS else result.ne(0)
        ref = self.builder.pure(op, self.builder.module.type(dtype), self.ref, other.ref)
        return Native(self.builder, dtype, ref)

    def _unfolded(self, operation: str, other: SpirvValue) -> SpirvValue | None:
        """Explicit results for float arithmetic that lavapipe folds, even when asked to preserve NaN."""
        if operation == "/" and other.known == 0:
            infinity = self.like(math.copysign(math.inf, other.known))
            return (-infinity).where(self < 0, infinity.where(self > 0, math.nan))
        if operation == "/" and self.known == 0:
            return (-self).where(other < 0, self.where(other > 0, math.nan))
        if operation == "*" and 0 in (self.known, other.known):
            zero, factor = (self, other) if self.known == 0 else (other, self)
            return zero.like(-zero.known).where(factor < 0, zero).where(abs(factor) < math.inf, math.nan)
        if operation == "-" and self.ref == other.ref:
            return self.like(0).where(abs(self) < math.inf, math.nan)
        return None

    def _shortcut(self, operation: str, other: SpirvValue) -> SpirvValue | None:
        if self.dtype == "bool" and operation in "&|":
            for flag, rest in ((self, other), (other, self)):
                if flag.known is not None:
                    return rest if flag.known == (operation == "&") else flag
        elif other.known is not None and other.known == _NEUTRAL.get(operation):
            return self
        return None

    def where(self, condition: SpirvValue, otherwise: SpirvValue | float) -> SpirvValue:
        other = self.like(otherwise)
        if condition.known is not None:
            return self if condition.known else other
        if self.ref == other.ref:
            return self
        type_id = self.builder.module.type(self.dtype)
        ref = self.builder.pure(Op.Select, type_id, condition.ref, self.ref, other.ref)
        return Native(self.builder, self.dtype, ref)


def constant(builder: Builder, dtype: str, value: Any) -> Native:
    if dtype[0] == "f":
        return Native(builder, dtype, Ref(builder.module.constant(dtype, float(value))), float(value))
    if (found := builder.integers.get((dtype, value))) is None:
        held = bool(value) if dtype == "bool" else wrap(int(value), dtype)
        found = Native(builder, dtype, Ref(builder.module.constant(dtype, held)), held)
        builder.integers[dtype, value] = found
    return found


def is_emulated(builder: Builder, dtype: str) -> bool:
    return dtype in ("int64", "uint64") and not builder.module.offers(Feature.INT64)


def as_bits(value: SpirvValue, dtype: str) -> SpirvValue:
    """The same bits under another native type of the same width."""
    if value.dtype == dtype:
        return value
    if value.known is not None and not value.is_float and dtype[0] != "f":
        return constant(value.builder, dtype, value.known)
    return value.unary(Op.Bitcast, dtype)


def vector(lanes: list[SpirvValue] | tuple[SpirvValue, ...]) -> Ref:
    builder = lanes[0].builder
    type_id = builder.module.type(lanes[0].dtype, len(lanes))
    return builder.pure(Op.CompositeConstruct, type_id, *(lane.ref for lane in lanes))


def component(builder: Builder, dtype: str, composite: Ref, position: int) -> Native:
    ref = builder.pure(Op.CompositeExtract, builder.module.type(dtype), composite, position)
    return Native(builder, dtype, ref)
