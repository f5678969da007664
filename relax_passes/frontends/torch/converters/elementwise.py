"""Arithmetic, comparisons and activations. Operands are first cast to the type that PyTorch computes in."""

import math
from collections.abc import Callable
from typing import Any

from tvm import tirx
from tvm.ir import Expr
from tvm.relax import op

from relax_passes.frontends.torch.converters.registry import converts
from relax_passes.frontends.torch.node import Node, Operand, is_tensor
from relax_passes.ir.compute import Scalar, dtype, elementwise, wide_type
from relax_passes.operators.arithmetic import exp_minus_one, have_opposite_signs
from relax_passes.operators.power import integer_power


def _everywhere(name: str, converter: Callable[..., Any], overloads: str = "default") -> None:
    """Decompositions call some operators by their names in `prims`."""
    converts(*(f"{name}.{overload}" for overload in overloads.split()))(converter)
    converts(name, library="prims")(converter)


def _unary(function: Callable[[Expr], Expr]) -> Callable[..., Expr]:
    return lambda node, x: function(node.cast(x))


def _formula(name: str, formula: Callable[..., Scalar]) -> Callable[..., Expr]:
    def convert(node: Node, *operands: Operand) -> Expr:
        tensors = node.operands(*operands, to=wide_type(node.dtype))
        return node.cast(elementwise(node.builder, name, formula, *tensors))

    return convert


def _rounding(function: Callable[[Expr], Expr]) -> Callable[..., Expr]:
    return lambda node, x: function(x) if "float" in node.dtype else x


def _erfc(x: Scalar) -> Scalar:
    """Far out, `1 - erf(x)` loses every digit, and a continued fraction converges quickly."""
    tail = x
    for k in range(24, 0, -1):
        tail = x + tirx.const(k / 2, dtype(x)) / tail
    far = tirx.exp(-x * x) / (tail * tirx.const(math.sqrt(math.pi), dtype(x)))
    return tirx.Select(x > 1.5, far, 1 - tirx.erf(x))


def _angle(x: Scalar) -> Scalar:
    return tirx.Select(tirx.isnan(x), x, (x < 0).astype(dtype(x)) * tirx.const(math.pi, dtype(x)))


def _sign(x: Scalar) -> Scalar:
    return x if dtype(x) == "bool" else (x > 0).astype(dtype(x)) - (x < 0).astype(dtype(x))


for _name in ("acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "erf", "exp", "log"):
    _everywhere(_name, _unary(getattr(op, _name)))
for _name in ("rsqrt", "sin", "sinh", "sqrt", "tan", "tanh"):
    _everywhere(_name, _unary(getattr(op, _name)))
for _name in ("ceil", "floor", "round", "trunc"):
    _everywhere(_name, _rounding(getattr(op, _name)))
for _name in ("exp2", "log10", "log1p", "log2", "hypot", "atan2"):
    _everywhere(_name, _formula(_name, getattr(tirx, _name)))
_everywhere("expm1", _formula("expm1", exp_minus_one))
_everywhere("erfc", _formula("erfc", _erfc))
_everywhere("sign", _formula("sign", _sign))
_everywhere("neg", _unary(op.negative))
_everywhere("abs", lambda node, x: x if node.dtype.startswith(("uint", "bool")) else op.abs(x))
_everywhere("reciprocal", lambda node, x: op.divide(node.cast(1), node.cast(x)))
_everywhere("bitwise_not", lambda node, x: op.logical_not(x) if node.dtype == "bool" else op.bitwise_not(x))
converts("copysign.Tensor", "copysign.Scalar")(_formula("copysign", tirx.copysign))
converts("angle")(_formula("angle", _angle))
converts("sigmoid")(_unary(op.sigmoid))
converts("relu")(_unary(op.nn.relu))
converts("silu")(_unary(op.nn.silu))
converts("logical_not")(_unary(op.logical_not))
converts("gelu")(lambda _node, x, approximate: op.nn.gelu_tanh(x) if approximate == "tanh" else op.nn.gelu(x))
converts("leaky_relu")(lambda _node, x, slope: op.nn.leakyrelu(x, float(slope)))
converts("softplus")(lambda _node, x, beta, threshold: op.nn.softplus(x, float(beta), float(threshold)))


def _test(formula: Callable[[Scalar], Scalar]) -> Callable[..., Expr]:
    def convert(node: Node, x: Expr) -> Expr:
        if "float" not in dtype(x):
            return node.full(False)
        return elementwise(node.builder, "test", formula, node.cast(x, wide_type(dtype(x))))

    return convert


converts("isnan")(_test(tirx.isnan))
converts("isinf")(_test(lambda x: tirx.abs(x).equal(tirx.const(math.inf, dtype(x)))))


def _arithmetic(
    function: Callable[..., Expr], on_bools: Callable[..., Expr] | None = None
) -> Callable[..., Expr]:
    def convert(node: Node, a: Operand, b: Operand, alpha: Operand = 1) -> Expr:
        # PyTorch does not round a number to half precision before using it.
        is_scaled = not isinstance(alpha, int | float) or alpha != 1
        is_plain = not is_scaled and all(is_tensor(x) and dtype(x) == node.dtype for x in (a, b))
        to = node.dtype if is_plain else wide_type(node.dtype)
        a, b = node.operands(a, b, to=to)
        if is_scaled:
            b = (op.logical_and if to == "bool" else op.multiply)(b, node.cast(alpha, to))
        result = (on_bools if on_bools and to == "bool" else function)(a, b)
        return result if to == node.dtype else node.cast(result)

    return convert


_divide = _arithmetic(op.divide)
_everywhere("add", _arithmetic(op.add, op.logical_or), "Tensor Scalar")
_everywhere("sub", _arithmetic(op.subtract), "Tensor Scalar")
_everywhere("mul", _arithmetic(op.multiply, op.logical_and), "Tensor Scalar")
_everywhere("maximum", _arithmetic(op.maximum, op.logical_or))
_everywhere("minimum", _arithmetic(op.minimum, op.logical_and))
converts("div.Tensor", "div.Scalar")(_divide)
for _name in ("and", "or", "xor"):
    _logical = getattr(op, f"logical_{_name}")
    _bitwise = _arithmetic(getattr(op, f"bitwise_{_name}"), _logical)
    _everywhere(f"bitwise_{_name}", _bitwise, "Tensor Scalar Scalar_Tensor")
    converts(f"logical_{_name}")(_arithmetic(_logical))
for _side in ("left", "right"):
    _shift = _arithmetic(getattr(op, f"{_side}_shift"))
    converts(f"bitwise_{_side}_shift.Tensor", f"__{_side[0]}shift__.Tensor", f"__{_side[0]}shift__.Scalar")(
        _shift
    )
    converts(f"bitwise_{_side}_shift.Tensor_Scalar", f"bitwise_{_side}_shift.Scalar_Tensor")(_shift)


def _comparison(function: Callable[..., Expr]) -> Callable[..., Expr]:
    def convert(node: Node, a: Operand, b: Operand) -> Expr:
        to = node.promoted_dtype()
        return function(*node.operands(a, b, to="int32" if to == "bool" else to))

    return convert


_COMPARISONS = {"eq": op.equal, "ne": op.not_equal, "lt": op.less, "le": op.less_equal}
for _name, _function in (_COMPARISONS | {"gt": op.greater, "ge": op.greater_equal}).items():
    _everywhere(_name, _comparison(_function), "Tensor Scalar")


def _fmod(a: Scalar, b: Scalar) -> Scalar:
    return tirx.fmod(a, b) if "float" in dtype(a) else tirx.truncmod(a, b)


def _remainder(a: Scalar, b: Scalar) -> Scalar:
    if "float" not in dtype(a):
        return tirx.floormod(a, b)
    rest = tirx.fmod(a, b)
    return tirx.Select(have_opposite_signs(rest, b), rest + b, rest)


def _floor_quotient(a: Scalar, b: Scalar) -> Scalar:
    """By way of the remainder, as in Python: `1 // 0.1` is 9."""
    if "float" not in dtype(a):
        return tirx.floordiv(a, b)
    rest = tirx.fmod(a, b)
    quotient = tirx.nearbyint((a - rest) / b) - have_opposite_signs(rest, b).astype(dtype(a))
    return tirx.Select(b.equal(tirx.const(0, dtype(b))), a / b, quotient)


def _truncated_quotient(a: Scalar, b: Scalar) -> Scalar:
    return tirx.trunc(a / b) if "float" in dtype(a) else tirx.truncdiv(a, b)


_everywhere("fmod", _formula("fmod", _fmod), "Tensor Scalar")
_everywhere("remainder", _formula("remainder", _remainder), "Tensor Scalar Scalar_Tensor")


@converts("div.Tensor_mode", "div.Scalar_mode")
def _divide_and_round(node: Node, a: Operand, b: Operand, mode: str | None) -> Expr:
    if mode is None:
        return _divide(node, a, b)
    return _formula(f"{mode}_divide", _floor_quotient if mode == "floor" else _truncated_quotient)(node, a, b)


converts("div", library="prims")(
    lambda n, a, b: _divide_and_round(n, a, b, None if "float" in n.dtype else "trunc")
)


@converts("pow", library="prims")
@converts("pow.Tensor_Tensor", "pow.Tensor_Scalar", "pow.Scalar")
def _power(node: Node, base: Operand, exponent: Operand) -> Expr:
    number = exponent if isinstance(exponent, int | float) else None
    base, exponent = node.operands(base, exponent)
    if number in (1, 2, 3):
        return math.prod([base] * (int(number) - 1), start=base)  # type: ignore[arg-type]
    if number in (0.5, -0.5):
        return op.sqrt(base) if number == 0.5 else op.rsqrt(base)
    return op.power(base, exponent) if "float" in node.dtype else integer_power(node.builder, base, exponent)


@converts("where", library="prims")
@converts("where.self", "where.Scalar", "where.ScalarSelf", "where.ScalarOther")
def _where(node: Node, condition: Expr, yes: Operand, no: Operand) -> Expr:
    return op.where(*node.operands(condition, to="bool"), *node.operands(yes, no))


@converts("clamp", "clamp.Tensor", "hardtanh")
def _clamp(node: Node, x: Expr, low: Operand, high: Operand) -> Expr:
    (result,) = node.operands(x)
    for bound, limit in ((low, op.maximum), (high, op.minimum)):
        if bound is not None:
            result = limit(result, *node.operands(bound))
    return result


@converts("prelu")
def _prelu(node: Node, x: Expr, slopes: Expr) -> Expr:
    shape = node.shape
    data = node.reshape(x, shape or [1])
    slopes = node.reshape(slopes, [math.prod(map(int, slopes.ty.shape))])
    result = op.nn.prelu(*node.without_bfloat16(data, slopes), axis=int(len(shape) > 1))
    return node.reshape(node.cast(result), shape)
