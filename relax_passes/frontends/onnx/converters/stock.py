"""The operators that TVM's own converters get right for every attribute and shape."""

from tvm.ir import Expr
from tvm.relax.frontend.onnx import onnx_frontend

from relax_passes.frontends.onnx.converters.registry import converts, converts_microsoft
from relax_passes.frontends.onnx.node import Node

_UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Cos Cosh Erf Exp Floor Gelu GlobalAveragePool
    GlobalMaxPool IsNaN LeakyRelu Log Neg Not Reciprocal Relu Sigmoid Sin Sinh Softplus Sqrt Tan Tanh
    Transpose"""
_BROADCASTING = """Add And BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual Mul
    Or Sub Where Xor"""
_TVM_CONVERTERS = onnx_frontend._get_convert_map()


def convert_with_tvm(node: Node, operands: list[Expr]) -> Expr:
    attrs = {name: value.encode() if isinstance(value, str) else value for name, value in node.attrs.items()}
    convert = _TVM_CONVERTERS[node.op_type].get_converter(node.opset)
    return convert(node.builder, onnx_frontend.onnx_input(operands), attrs, [{}, {}])


@converts(*_UNARY.split(), "MaxRoiPool")
@converts_microsoft("MatMulInteger16")
def _plain(node: Node) -> Expr:
    return convert_with_tvm(node, [node.tensor(index) for index in range(len(node.inputs))])


@converts(*_BROADCASTING.split())
def _broadcasting(node: Node) -> Expr:
    return convert_with_tvm(node, node.broadcast())
