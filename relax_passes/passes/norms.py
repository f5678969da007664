"""Layer, RMS and instance normalization that exporters decompose, fused into single operators."""

from collections.abc import Sequence

import tvm
from tvm.ir import Expr
from tvm.relax.op import nn

from relax_passes.ir.compute import filled
from relax_passes.ir.exprs import is_one, same_shape
from relax_passes.ir.rewrite import (
    Match,
    NoMatch,
    Op,
    Pattern,
    Rule,
    Scalar,
    Value,
    inverse_sqrt,
    rewrite_pass,
)
from relax_passes.passes.channels import known_shape, reshaped, varying_axes


def FuseNorms() -> tvm.transform.Pass:
    """Gives `nn.layer_norm` or `nn.instance_norm` for `(x - mean(x)) / √(var(x) + ε) · γ + β`, and
    `nn.rms_norm` for `x / √(mean(x²) + ε) · γ`. Both γ and β are optional.
    """
    x = Value("x")
    gamma = Value("gamma")
    beta = Value("beta")
    epsilon = Scalar("epsilon")

    def mean(value: Pattern) -> Pattern:
        return Op("mean", value, name="reduction")

    centered = x - mean(x)
    variance = mean(centered**2) | Op("variance", x, name="reduction")
    standardized = centered * inverse_sqrt(variance + epsilon)
    affine = standardized * gamma + beta | standardized * gamma | standardized + beta | standardized
    unit_rms = x * inverse_sqrt(mean(x**2) + epsilon)
    rules = [
        Rule("layer_norm", affine, _layer_norm),
        Rule("instance_norm", affine, _instance_norm),
        Rule("rms_norm", unit_rms * gamma | unit_rms, _rms_norm),
    ]
    return rewrite_pass("FuseNorms", rules)


def _layer_norm(match: Match) -> Expr | None:
    axes = _reduced_axes(match)
    if not _are_last(match, axes):
        return None
    if "gamma" not in match and "beta" not in match and len(axes) > 1 and axes[0] == 2:
        return None  # as an instance norm it needs far fewer ones and zeros
    gamma = _parameter(match, "gamma", axes, 1)
    beta = _parameter(match, "beta", axes, 0)
    return nn.layer_norm(match["x"].expr, gamma, beta, axes, match.scalar("epsilon"))


def _instance_norm(match: Match) -> Expr | None:
    axes, ndim = _reduced_axes(match), match["x"].ndim
    kept = [axis for axis in range(ndim) if axis not in axes]
    if kept not in ([0, 1], [0, ndim - 1]) or not axes:
        if _are_last(match, axes):
            return None
        raise NoMatch(f"the axes {axes} are neither the last ones nor the spatial ones")
    gamma = _parameter(match, "gamma", kept[1:], 1)
    beta = _parameter(match, "beta", kept[1:], 0)
    return nn.instance_norm(match["x"].expr, gamma, beta, kept[1], axes, match.scalar("epsilon"))


def _rms_norm(match: Match) -> Expr:
    axes = _reduced_axes(match)
    if not _are_last(match, axes):
        raise NoMatch(f"the axes {axes} are not the last ones")
    return nn.rms_norm(match["x"].expr, _parameter(match, "gamma", axes, 1), axes, match.scalar("epsilon"))


def _reduced_axes(match: Match) -> list[int]:
    attrs, ndim = match["reduction"].attrs, len(known_shape(match["x"]))
    if match.root.dtype not in ("float16", "float32"):
        raise NoMatch(f"TVM has no norms for {match.root.dtype}")
    if not attrs.keepdims:
        raise NoMatch("the mean drops its axes")
    return list(range(ndim)) if attrs.axis is None else sorted(int(axis) % ndim for axis in attrs.axis)


def _are_last(match: Match, axes: list[int]) -> bool:
    return bool(axes) and axes == list(range(axes[0], match["x"].ndim))


def _parameter(match: Match, name: str, axes: Sequence[int], neutral: float) -> Expr:
    """γ or β in the shape of x's `axes`; filled with `neutral` where the formula has none."""
    shape = known_shape(match["x"])
    sizes = [shape[axis] for axis in axes]
    if name not in match:
        return filled(sizes, neutral, match.root.dtype)
    operand = match[name]
    own_sizes = [size for size in known_shape(operand) if not is_one(size)]
    wanted = [axis for axis in axes if not is_one(shape[axis])]
    if varying_axes(operand, len(shape)) != wanted or not same_shape(own_sizes, [shape[a] for a in wanted]):
        raise NoMatch(f"{name} does not have the shape of the axes {list(axes)}")
    return reshaped(operand, sizes, match.root)
