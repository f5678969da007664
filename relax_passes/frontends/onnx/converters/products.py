"""Matrix products and determinants."""

from tvm import relax
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.frontends.onnx.broadcasting import assume_equal, common_shape, stretched
from relax_passes.frontends.onnx.converters.registry import Result, converts
from relax_passes.frontends.onnx.node import Node
from relax_passes.ir.compute import converted, dtype, emitted, sizes
from relax_passes.ir.exprs import Size
from relax_passes.ir.sizes import aligned, broadcast, is_empty, replaced
from relax_passes.operators.determinant import determinant
from relax_passes.operators.einsum import einsum, parse_equation


def matmul(node: Node, a: Expr, b: Expr) -> Expr:
    """Matmul by NumPy's rules.

    Sizes that must agree, and go by different names, are checked when the model runs.
    """
    a, b = emitted(node.builder, a), emitted(node.builder, b)
    left, right = sizes(a), sizes(b)
    if not left or not right or dtype(a) != dtype(b):
        raise Error(f"cannot multiply {dtype(a)}{left} by {dtype(b)}{right}")
    inner = -min(len(right), 2)
    batch = common_shape(node.context, left[:-2], right[:-2])
    (k_size,) = broadcast([left[-1]], [right[inner]])

    def conformed(tensor: Expr, axis: int) -> Expr:
        own = sizes(tensor)
        if node.context.is_loose:
            tensor = stretched(node.context, tensor, [*batch, *own[-2:]])
        else:
            assume_equal(node.context, own[:-2], aligned(own[:-2], batch))
        return node.context.conformed(tensor, [*aligned(own[:-2], batch), *replaced(own, axis, k_size)[-2:]])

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
    c = stretched(node.context, c, sizes(result))
    return relax.op.add(result, scaled(node, c, beta))


@converts("MatMul")
def _matmul(node: Node) -> Result:
    return matmul(node, node.tensor(0), node.tensor(1))


@converts("Gemm")
def _gemm(node: Node) -> Result:
    return gemm(node, node.tensor(0), node.tensor(1), node.optional(2))


@converts("Einsum")
def _einsum(node: Node) -> Result:
    context, equation = node.context, node.attrs["equation"]
    operands = [node.tensor(i) for i in range(len(node.inputs))]
    terms, _ = parse_equation(equation, [len(sizes(operand)) for operand in operands])
    extents: dict[str, list[Size]] = {}
    for operand, labels in zip(operands, terms, strict=True):
        for label, size in zip(labels, sizes(operand), strict=True):
            extents[label] = common_shape(context, extents.get(label, []), [size])
    for position, labels in enumerate(terms):
        shape = [extents[label][0] for label in labels]
        if context.is_loose:
            operands[position] = stretched(context, operands[position], shape)
        else:
            assume_equal(context, sizes(operands[position]), shape)
    return einsum(node.builder, equation, operands)


@converts("Det")
def _det(node: Node) -> Result:
    shape = node.shape(0)
    return determinant(node.builder, node.context.conformed(node.tensor(0), replaced(shape, -2, shape[-1])))
