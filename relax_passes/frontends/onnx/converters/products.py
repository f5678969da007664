"""Matrix products and determinants."""

from tvm import relax
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.frontends.onnx.converters.registry import Result, converts
from relax_passes.frontends.onnx.node import Node
from relax_passes.ir.compute import converted, dtype, emitted, sizes
from relax_passes.ir.sizes import aligned, broadcast, is_empty, replaced
from relax_passes.operators.determinant import determinant
from relax_passes.operators.einsum import einsum


def matmul(node: Node, a: Expr, b: Expr) -> Expr:
    """Matmul by NumPy's rules.

    Sizes that must agree, and go by different names, are checked when the model runs.
    """
    a, b = emitted(node.builder, a), emitted(node.builder, b)
    left, right = sizes(a), sizes(b)
    if not left or not right or dtype(a) != dtype(b):
        raise Error(f"cannot multiply {dtype(a)}{left} by {dtype(b)}{right}")
    inner = -min(len(right), 2)
    batch = broadcast(left[:-2], right[:-2])
    (k_size,) = broadcast([left[-1]], [right[inner]])

    def conformed(tensor: Expr, axis: int) -> Expr:
        shape = replaced(sizes(tensor), axis, k_size)
        return node.context.conformed(tensor, [*aligned(shape[:-2], batch), *shape[-2:]])

    product = relax.op.matmul(conformed(a, -1), conformed(b, inner))
    return relax.op.zeros(sizes(node.builder.normalize(product)), dtype(a)) if is_empty([k_size]) else product


def scaled(node: Node, tensor: Expr, factor: float) -> Expr:
    if factor == 1:
        return tensor
    tensor = emitted(node.builder, tensor)
    real = dtype(tensor) if "float" in dtype(tensor) or float(factor).is_integer() else "float32"
    return converted(
        node.builder, converted(node.builder, tensor, real) * relax.const(factor, real), dtype(tensor)
    )


def gemm(node: Node, a: Expr, b: Expr, c: Expr | None) -> Expr:
    """A general matrix product with the node's attributes `transA`, `transB`, `alpha` and `beta`."""

    def oriented(operand: Expr, attribute: str) -> Expr:
        axes = list(range(len(sizes(operand))))
        if not node.attrs.get(attribute) or len(axes) < 2:
            return operand
        return relax.op.permute_dims(operand, [*axes[:-2], axes[-1], axes[-2]])

    a, b = oriented(a, "transA"), oriented(b, "transB")
    result = scaled(node, matmul(node, a, b), node.attrs.get("alpha", 1))
    beta = node.attrs.get("beta", 1)
    if c is None or beta == 0:
        return result
    result = emitted(node.builder, result)
    c = node.context.conformed(c, aligned(sizes(c), sizes(result)))
    return relax.op.add(result, scaled(node, c, beta))


@converts("MatMul")
def _matmul(node: Node) -> Result:
    return matmul(node, node.tensor(0), node.tensor(1))


@converts("Gemm")
def _gemm(node: Node) -> Result:
    return gemm(node, node.tensor(0), node.tensor(1), node.optional(2))


@converts("Einsum")
def _einsum(node: Node) -> Result:
    return einsum(node.builder, node.attrs["equation"], [node.tensor(i) for i in range(len(node.inputs))])


@converts("Det")
def _det(node: Node) -> Result:
    shape = node.shape(0)
    return determinant(node.builder, node.context.conformed(node.tensor(0), replaced(shape, -2, shape[-1])))
