"""Inference batch normalization, reduced to arithmetic on its parameters that lifting then removes."""

import tvm
from tvm import relax
from tvm.ir import Call, Expr

from relax_passes.ir.compute import real_type
from relax_passes.ir.rewrite import Match, NoMatch, Op, Pattern, Rule, Value, rewrite_pass
from relax_passes.passes.channels import along_axis, varying_axes

_CONVOLUTIONS = "nn.conv1d nn.conv2d nn.conv3d nn.conv1d_transpose nn.conv2d_transpose nn.conv3d_transpose"


def FoldBatchNorm() -> tvm.transform.Pass:
    """Folds `nn.batch_norm(training=False)` into the convolution before it, or into `x·scale + shift`."""

    def normalized(data: Pattern, shared: bool) -> Pattern:
        parameters = [Value(name) for name in ("gamma", "beta", "mean", "variance")]
        return Op("tuple_item", Op("nn.batch_norm", data, *parameters, name="norm", shared=shared))

    convolution = Op(_CONVOLUTIONS, Value("x"), Value("weight"), name="convolution")
    layer = convolution | convolution + Value("bias")
    rules = [
        Rule("into convolution", normalized(layer, shared=False), _fold),
        Rule("multiply and add", normalized(Value("x"), shared=True), _multiply_and_add),
    ]
    return rewrite_pass("FoldBatchNorm", rules)


def _multiply_and_add(match: Match) -> Expr | None:
    if match["norm"].attrs.training:
        raise NoMatch("it is in training mode")
    index = match.root.value.index
    if index > 0:
        return match["mean" if index == 1 else "variance"].expr
    scale, shift = _scale_and_shift(match)
    return match["x"].expr * _per_channel(match, scale) + _per_channel(match, shift)


def _fold(match: Match) -> Expr | None:
    if match["norm"].attrs.training or match.root.value.index != 0:
        return None
    convolution = match["convolution"]
    weight = match["weight"]
    axis = _channel_axis(match)
    attrs = convolution.attrs
    is_plain = attrs.out_layout.find("C") == axis and (attrs.out_layout + attrs.kernel_layout).isupper()
    is_grouped_transpose = "transpose" in convolution.op and attrs.groups > 1
    if not is_plain or is_grouped_transpose or weight.dtype != convolution.dtype:
        return None
    scale, shift = _scale_and_shift(match)
    shift = _per_channel(match, shift)
    if "bias" in match:
        if varying_axes(match["bias"], convolution.ndim) not in ([], [axis]):
            return None
        shift = match["bias"].expr * _per_channel(match, scale) + shift
    scale = along_axis(_narrow(match, scale), attrs.kernel_layout.index("O"), weight.ndim)
    return Call(convolution.value.op, [match["x"].expr, weight.expr * scale], attrs) + shift


def _scale_and_shift(match: Match) -> tuple[Expr, Expr]:
    attrs = match["norm"].attrs
    dtype = _working_dtype(match)
    deviation = relax.op.sqrt(_wide(match, "variance") + relax.const(attrs.epsilon, dtype))
    scale = (_wide(match, "gamma") if attrs.scale else relax.const(1, dtype)) / deviation
    offset = _wide(match, "mean") * scale
    return scale, _wide(match, "beta") - offset if attrs.center else -offset


def _channel_axis(match: Match) -> int:
    if match.root.ndim < 1:
        raise NoMatch("the rank is unknown")
    return match["norm"].attrs.axis % match.root.ndim


def _per_channel(match: Match, vector: Expr) -> Expr:
    return along_axis(_narrow(match, vector), _channel_axis(match), match.root.ndim)


def _working_dtype(match: Match) -> str:
    """The type to fold in. Half precision cannot hold the usual epsilon."""
    return real_type(match.root.dtype)


def _wide(match: Match, name: str) -> Expr:
    node, dtype = match[name], _working_dtype(match)
    return node.expr if node.dtype == dtype else relax.op.astype(node.expr, dtype)


def _narrow(match: Match, value: Expr) -> Expr:
    return value if match.root.dtype == _working_dtype(match) else relax.op.astype(value, match.root.dtype)
