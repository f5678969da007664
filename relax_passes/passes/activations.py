"""Activations that exporters decompose, fused into single operators."""

import math

import numpy as np
import tvm
from tvm import relax
from tvm.ir import Expr
from tvm.relax.op import nn

from relax_passes.ir.exprs import same_size
from relax_passes.ir.rewrite import Exactly, Match, NoMatch, Op, Pattern, Rule, Scalar, Value, rewrite_pass
from relax_passes.passes.channels import known_shape, reshaped, varying_axes

x = Value("x")
_ZERO = Exactly(0)


def _gelu(sigmoidal: Pattern) -> Pattern:
    return 0.5 * x * (1 + sigmoidal) | x * (0.5 + 0.5 * sigmoidal)


def _positive_part(value: Pattern) -> Pattern:
    return Op("nn.relu", value) | Op("maximum", value, _ZERO)


def _select_by_sign(negative_side: Pattern) -> Pattern:
    above = Op("greater greater_equal", x, _ZERO) | Op("less less_equal", _ZERO, x)
    below = Op("less less_equal", x, _ZERO) | Op("greater greater_equal", _ZERO, x)
    return Op("where", above, x, negative_side) | Op("where", below, negative_side, x)


def FuseGeluExact() -> tvm.transform.Pass:
    """`0.5·x·(1 + erf(x/√2))` becomes `nn.gelu`."""
    pattern = _gelu(Op("erf", x * math.sqrt(0.5)))
    return rewrite_pass("FuseGeluExact", [Rule("gelu", pattern, lambda m: nn.gelu(m["x"].expr))])


def FuseGeluTanh() -> tvm.transform.Pass:
    """`0.5·x·(1 + tanh(√(2/π)·(x + 0.044715·x³)))` becomes `nn.gelu_tanh`, factored or not."""
    scale, cubic = math.sqrt(2 / math.pi), 0.044715

    def square_times(factor: float) -> Pattern:
        return factor * x * x | factor * x**2

    def cube_times(factor: float) -> Pattern:
        return factor * x * x * x | factor * x * x**2 | factor * x**3

    polynomial = (
        scale * (x + cube_times(cubic))
        | scale * x * (1 + square_times(cubic))
        | x * (scale + square_times(scale * cubic))
        | scale * x + cube_times(scale * cubic)
    )
    rule = Rule("gelu_tanh", _gelu(Op("tanh", polynomial)), lambda m: nn.gelu_tanh(m["x"].expr))
    return rewrite_pass("FuseGeluTanh", [rule])


def FuseLeakyRelu() -> tvm.transform.Pass:
    """`max(α·x, x)` for 0 ≤ α ≤ 1, and `where(x > 0, x, α·x)` for any α, become `nn.leakyrelu`."""

    def leaky_relu(match: Match) -> Expr:
        return nn.leakyrelu(match["x"].expr, match.scalar("alpha"))

    def from_maximum(match: Match) -> Expr:
        if not 0 <= match.scalar("alpha") <= 1:
            raise NoMatch(f"the slope {match.scalar('alpha'):.6g} is outside [0, 1]")
        return leaky_relu(match)

    scaled = Scalar("alpha") * x
    rules = [
        Rule("leakyrelu", Op("maximum", scaled, x), from_maximum),
        Rule("leakyrelu", _select_by_sign(scaled), leaky_relu),
    ]
    return rewrite_pass("FuseLeakyRelu", rules)


def FusePRelu() -> tvm.transform.Pass:
    """`relu(x) + a·relu(-x)`, `max(x, 0) + α·min(x, 0)` and `where(x > 0, x, α·x)` become `nn.prelu`.

    The slopes (α, or -a) may vary along any one axis, so channels may come first or last.
    """
    slope = Value("slope")
    positive = _positive_part(x)
    mirrored, negative = slope * _positive_part(-x), slope * Op("minimum", x, _ZERO)
    rules = [
        Rule("prelu", positive + mirrored | positive - negative, lambda m: _prelu(m, negate=True)),
        Rule("prelu", positive - mirrored | positive + negative | _select_by_sign(slope * x), _prelu),
    ]
    return rewrite_pass("FusePRelu", rules)


def _prelu(match: Match, negate: bool = False) -> Expr:
    shape = known_shape(match["x"])
    if match.root.dtype == "bfloat16":
        raise NoMatch("TVM has no prelu for bfloat16")
    axes = varying_axes(match["slope"], len(shape))
    if len(axes) > 1:
        raise NoMatch("the slopes vary along more than one axis")
    # One slope fits any axis; the usual channel axis comes first.
    candidates = axes or sorted(range(len(shape)), key=lambda axis: axis != 1)
    axis = next((axis for axis in candidates if isinstance(shape[axis], int)), None)
    if axis is None:
        raise NoMatch("TVM cannot compile prelu without a fixed channel count")
    count = known_shape(match["slope"])[axis - len(shape)] if axes else 1
    if axes and not same_size(count, shape[axis]):
        raise NoMatch("the slopes do not match the channels one to one")
    slopes = reshaped(match["slope"], [count], match.root)
    return nn.prelu(match["x"].expr, relax.op.negative(slopes) if negate else slopes, axis)


def PReluToLeakyRelu() -> tvm.transform.Pass:
    """`nn.prelu` with constant slopes that are all equal becomes `nn.leakyrelu`."""

    def leaky_relu(match: Match) -> Expr | None:
        slopes = match["slope"].constant()
        if slopes is None or slopes.size == 0 or np.any(slopes != slopes.flat[0]):
            return None
        return nn.leakyrelu(match["x"].expr, float(slopes.flat[0]))

    rule = Rule("leakyrelu", Op("nn.prelu", x, Value("slope")), leaky_relu)
    return rewrite_pass("PReluToLeakyRelu", [rule])


def FuseSilu() -> tvm.transform.Pass:
    """`x·sigmoid(x)` and `x / (1 + exp(-x))` become `nn.silu`."""
    denominator = 1 + Op("exp", -x)
    pattern = x * (Op("sigmoid", x) | Op("divide", 1, denominator)) | Op("divide", x, denominator)
    return rewrite_pass("FuseSilu", [Rule("silu", pattern, lambda m: nn.silu(m["x"].expr))])


def FuseSoftplus() -> tvm.transform.Pass:
    """`log(1 + exp(x))` and `max(x, 0) + log(1 + exp(-|x|))` become `nn.softplus`."""

    def softplus(match: Match) -> Expr:
        # Past the threshold the result is x itself. It lies where that is exact in the dtype, which
        # in float16 is before TVM's own lowering overflows.
        threshold = {"float16": 10.0, "float64": 40.0}.get(match.root.dtype, 20.0)
        return nn.softplus(match["x"].expr, 1.0, threshold)

    def plain(value: Pattern) -> Pattern:
        return Op("log", 1 + Op("exp", value))

    pattern = _positive_part(x) + plain(-Op("abs", x)) | plain(x)
    return rewrite_pass("FuseSoftplus", [Rule("softplus", pattern, softplus)])


def FuseActivations() -> tvm.transform.Pass:
    """Fuses every activation: both GELUs, leaky ReLU, PReLU, SiLU and softplus."""
    passes = [
        FuseGeluExact(),
        FuseGeluTanh(),
        FuseLeakyRelu(),
        FusePRelu(),
        PReluToLeakyRelu(),
        FuseSilu(),
        FuseSoftplus(),
    ]
    return tvm.transform.Sequential(passes, name="FuseActivations")
