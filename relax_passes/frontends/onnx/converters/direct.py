"""The operators that are one of Relax's, or nearly."""

from tvm.relax import const, op

from relax_passes.errors import Error
from relax_passes.frontends.onnx.converters.registry import Result, converts
from relax_passes.frontends.onnx.node import Node

_SAME_NAME = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsNaN Log Sigmoid Sin Sinh
    Sqrt Tan Tanh"""
_UNARY = {
    **{name: getattr(op, name.lower()) for name in _SAME_NAME.split()},
    "BitwiseNot": op.bitwise_not,
    "Neg": op.negative,
    "Not": op.logical_not,
    "Relu": op.nn.relu,
}
_BROADCASTING = {
    "Add": op.add,
    "Sub": op.subtract,
    "Mul": op.multiply,
    "And": op.logical_and,
    "Or": op.logical_or,
    "Xor": op.logical_xor,
    "BitwiseAnd": op.bitwise_and,
    "BitwiseOr": op.bitwise_or,
    "BitwiseXor": op.bitwise_xor,
    "Equal": op.equal,
    "Greater": op.greater,
    "GreaterOrEqual": op.greater_equal,
    "Less": op.less,
    "LessOrEqual": op.less_equal,
}
_GELUS = {"none": op.nn.gelu, "tanh": op.nn.gelu_tanh}

converts(*_UNARY)(lambda node: _UNARY[node.op_type](node.tensor(0)))
converts(*_BROADCASTING)(lambda node: _BROADCASTING[node.op_type](*node.broadcast()))
converts("LeakyRelu")(lambda node: op.nn.leakyrelu(node.tensor(0), node.attrs["alpha"]))
converts("Reciprocal")(lambda node: op.divide(const(1, node.dtype(0)), node.tensor(0)))


@converts("Gelu")
def _gelu(node: Node) -> Result:
    if (form := node.attrs["approximate"]) not in _GELUS:
        raise Error(f"the approximation {form!r} is unknown; use none or tanh")
    return _GELUS[form](node.tensor(0))


@converts("Softplus")
def _softplus(node: Node) -> Result:
    """Softplus in the form that cannot overflow. Relax's own operator turns linear past a threshold."""
    x = node.tensor(0)
    zero = const(0, node.dtype(0))
    one = const(1, node.dtype(0))
    return op.maximum(x, zero) + op.log(op.add(one, op.exp(op.negative(op.abs(x)))))


@converts("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: Node) -> Result:
    reduce = op.mean if node.op_type == "GlobalAveragePool" else op.max
    return reduce(node.tensor(0), list(range(2, len(node.shape(0)))), keepdims=True)


@converts("Transpose")
def _transpose(node: Node) -> Result:
    if len(node.attrs.get("perm", node.shape(0))) != len(node.shape(0)):
        raise Error(f"the order {node.attrs['perm']} does not fit a tensor of shape {node.shape(0)}")
    return op.permute_dims(node.tensor(0), node.attrs.get("perm")) if node.shape(0) else node.input(0)


@converts("MaxRoiPool")
def _max_roi_pool(node: Node) -> Result:
    size, scale = tuple(node.attrs["pooled_shape"]), node.attrs["spatial_scale"]
    return op.vision.roi_pool(node.tensor(0), node.tensor(1), size, scale, "NCHW")
