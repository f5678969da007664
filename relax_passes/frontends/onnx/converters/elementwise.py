"""Casts and arithmetic."""

import functools
import math
from collections.abc import Callable

import numpy as np
from tvm import relax, tirx

from relax_passes.errors import Error
from relax_passes.frontends.onnx.converters.registry import Result, converts
from relax_passes.frontends.onnx.node import Node
from relax_passes.frontends.onnx.values import checked_dtype, is_plain_array, is_symbolic
from relax_passes.ir.compute import Scalar, converted, dtype, elementwise, widened
from relax_passes.ir.sizes import is_fixed
from relax_passes.operators.arithmetic import exp_minus_one, have_opposite_signs
from relax_passes.operators.power import integer_power


@converts("Identity")
def _identity(node: Node) -> Result:
    return [node.input(0)]


@converts("Cast", "CastLike")
def _cast(node: Node) -> Result:
    data = node.input(0)
    to = node.dtype(1) if node.op_type == "CastLike" else checked_dtype(node.attrs["to"])
    if node.dtype(0) == to:
        return data
    if is_plain_array(data) and node.context.is_foldable(data):
        with np.errstate(all="ignore"):
            return data.astype(to)
    return relax.op.astype(node.tensor(0), to)


@converts("BitCast")
def _bit_cast(node: Node) -> Result:
    to = checked_dtype(node.attrs["to"])
    if np.dtype(to).itemsize != np.dtype(node.dtype(0)).itemsize:
        raise Error(f"{node.dtype(0)} and {to} have different widths")
    if "bool" in (to, node.dtype(0)):
        return converted(node.builder, node.tensor(0), to)
    return elementwise(node.builder, "bit_cast", lambda value: tirx.reinterpret(to, value), node.tensor(0))


@converts("Div")
def _div(node: Node) -> Result:
    divisor = node.input(1)
    if "int" in node.dtype(1) and is_plain_array(divisor) and not divisor.all():
        raise Error("it divides an integer by zero")
    return relax.op.divide(*node.broadcast())


@converts("Max", "Min", "Sum", "Mean")
def _variadic(node: Node) -> Result:
    """A chain of binary operators.

    TVM's importer stacks the operands and reduces them, which hides `max(α·x, x)`.
    """
    combine = {"Max": relax.op.maximum, "Min": relax.op.minimum}.get(node.op_type, relax.op.add)
    result = functools.reduce(combine, node.broadcast())
    if node.op_type == "Mean":
        return relax.op.divide(result, relax.const(len(node.inputs), node.dtype(0)))
    return result


@converts("Mod")
def _mod(node: Node) -> Result:
    if "float" not in node.dtype(0):
        return (relax.op.mod if node.attrs["fmod"] else relax.op.floor_mod)(*node.broadcast())

    def remainder(dividend: Scalar, divisor: Scalar) -> Scalar:
        a, b = widened(dividend), widened(divisor)
        result = tirx.fmod(a, b)
        if not node.attrs["fmod"]:
            result = tirx.Select(have_opposite_signs(result, b), result + b, tirx.copysign(result, b))
        return result.astype(dtype(dividend))

    return elementwise(node.builder, "mod", remainder, *node.broadcast())


@converts("Pow")
def _pow(node: Node) -> Result:
    base, exponent = node.broadcast()
    known = node.input(1)
    if "float" not in node.dtype(0):
        return integer_power(node.builder, base, exponent)
    if isinstance(exponent, relax.Var) or not isinstance(known, np.ndarray):
        return relax.op.power(base, converted(node.builder, exponent, node.dtype(0)))
    return relax.op.power(base, node.context.tensor(known.astype(node.dtype(0))))


@converts("BitShift")
def _bit_shift(node: Node) -> Result:
    of, direction = node.dtype(0), node.attrs["direction"]
    if direction not in ("LEFT", "RIGHT"):
        raise Error(f"the direction {direction!r} is unknown; use LEFT or RIGHT")
    last, zero = tirx.const(np.iinfo(of).bits - 1, of), tirx.const(0, of)

    def shift(value: Scalar, amount: Scalar) -> Scalar:
        """Shift the value. An amount of the type's width or more shifts every bit out."""
        is_within = tirx.all(amount >= zero, amount <= last)
        step = tirx.Select(is_within, amount, last)
        if direction == "RIGHT" and of.startswith("int"):
            return value >> step
        return tirx.Select(is_within, value << step if direction == "LEFT" else value >> step, zero)

    return elementwise(node.builder, "shift", shift, *node.broadcast())


@converts("Clip")
def _clip(node: Node) -> Result:
    result = node.tensor(0)
    for index, attribute, limit in ((1, "min", relax.op.maximum), (2, "max", relax.op.minimum)):
        if not node.is_known(index) or is_symbolic(node.input(index)):
            result = limit(result, node.scalar(index))
        elif not math.isnan(bound := node.value(index, math.nan, attribute)):
            with np.errstate(over="ignore"):
                result = limit(result, relax.const(bound, node.dtype(0)))
    return result


@converts("PRelu")
def _prelu(node: Node) -> Result:
    """Convert PRelu.

    Equal slopes stay a constant however many they are, so that `PReluToLeakyRelu` sees them.
    """
    slopes = node.input(1)
    shape = node.shape(0)
    rank = len(node.shape(0))
    has_operator = rank > 0 and node.dtype(0) in ("float16", "float32", "float64")
    if has_operator and isinstance(slopes, np.ndarray) and slopes.size:
        own = [1] * (rank - slopes.ndim) + list(slopes.shape)
        if np.all(slopes == slopes.flat[0]):
            return relax.op.nn.prelu(
                node.tensor(0), node.context.tensor(slopes.ravel()[:1]), min(1, rank - 1)
            )
        axis = own.index(max(own))
        if own[axis] == slopes.size and is_fixed(shape[axis]) and shape[axis] == slopes.size:
            return relax.op.nn.prelu(node.tensor(0), relax.op.reshape(node.tensor(1), [slopes.size]), axis)
    data, factors = node.broadcast()
    return relax.op.where(relax.op.less(data, relax.const(0, node.dtype(0))), data * factors, data)


@converts("Sign")
def _sign(node: Node) -> Result:
    def sign(value: Scalar) -> Scalar:
        zero, one = tirx.const(0, dtype(value)), tirx.const(1, dtype(value))
        below = value if dtype(value).startswith("uint") else tirx.Select(value < zero, -one, value)
        return tirx.Select(value > zero, one, below)

    return elementwise(node.builder, "sign", sign, node.tensor(0))


def _in_wide_floats(node: Node, formula: Callable[[Scalar], Scalar]) -> Result:
    name = node.op_type.lower()
    data = node.tensor(0)
    return elementwise(node.builder, name, lambda x: formula(widened(x)).astype(dtype(x)), data)


@converts("Round")
def _round(node: Node) -> Result:
    return _in_wide_floats(node, tirx.nearbyint)


@converts("Log1p")
def _log1p(node: Node) -> Result:
    return _in_wide_floats(node, tirx.log1p)


@converts("Expm1")
def _expm1(node: Node) -> Result:
    return _in_wide_floats(node, exp_minus_one)


@converts("Celu")
def _celu(node: Node) -> Result:
    """Convert Celu directly, because ONNX's own function body turns a scalar into a vector."""
    alpha = node.attrs["alpha"]
    return _in_wide_floats(node, lambda x: tirx.Select(x < 0, exp_minus_one(x / alpha) * alpha, x))


@converts("IsInf")
def _is_inf(node: Node) -> Result:
    signs = [sign for sign, name in ((1, "detect_positive"), (-1, "detect_negative")) if node.attrs[name]]

    def is_infinite(value: Scalar) -> Scalar:
        x = widened(value)
        return tirx.any(
            tirx.const(False, "bool"), *(x.equal(tirx.const(s * math.inf, dtype(x))) for s in signs)
        )

    return elementwise(node.builder, "is_inf", is_infinite, node.tensor(0))
