"""Operators on complex tensors. Most run the converter for real tensors on each part."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from tvm import relax
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.frontends.torch.complex_tensors import ComplexTensor
from relax_passes.frontends.torch.converters.registry import CONVERTERS, converts_complex
from relax_passes.frontends.torch.node import Node, Operand, is_tensor
from relax_passes.ir.compute import Scalar, dtype, elementwise, sizes, wide_type
from relax_passes.ir.exprs import Size
from relax_passes.operators import complex_numbers as formulas
from relax_passes.operators.complex_numbers import Complex
from relax_passes.operators.fft import fft

# The operators that are linear in some arguments together, by the positions of those.
_LINEAR = {
    (0,): """alias clone detach lift_fresh_copy view _unsafe_view unsqueeze squeeze.dim squeeze.dims expand
        permute slice.Tensor select.int split_with_sizes repeat flip diagonal unfold unfold_backward
        as_strided reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d
        replication_pad3d index.Tensor _unsafe_index.Tensor index_select gather masked_select embedding cat
        scalar_tensor neg""",
    (1,): "full full_like fill.Scalar fill.Tensor",
    (0, 1): "slice_scatter",
    (0, 2): "constant_pad_nd index_put _unsafe_index_put",
    (0, 3): "pad scatter.src scatter.value scatter_add",
    (1, 2): "where.self where.Scalar where.ScalarSelf where.ScalarOther",
    (): "empty.memory_format empty_strided empty_permuted",
}
_LINEAR_PRIMS = {
    (0,): "view_of clone squeeze split_dim collapse_view transpose broadcast_in_dim rev neg sum",
    (1, 2): "where",
}


def _parts(node: Node, value: Operand) -> tuple[Operand, Operand]:
    """The real and the imaginary part of a tensor, a number, or each of a list."""
    if isinstance(value, ComplexTensor | complex):
        return value.real, value.imag
    if isinstance(value, list):
        real, imag = zip(*(_parts(node, item) for item in value), strict=True)
        return list(real), list(imag)
    if is_tensor(value):
        return value, node.full(0, sizes(value), dtype(value))
    return value, None if value is None else 0


def _on_reals(node: Node, *arguments: Operand) -> Any:
    return CONVERTERS[str(node.source.target)](node, *arguments)


def _linear(positions: tuple[int, ...], node: Node, *arguments: Operand) -> Any:
    pairs = [_parts(node, x) if index in positions else (x, x) for index, x in enumerate(arguments)]
    real, imag = (_on_reals(node, *part) for part in zip(*pairs, strict=True))
    return list(map(ComplexTensor, real, imag)) if isinstance(real, list) else ComplexTensor(real, imag)


for _positions, _names in _LINEAR.items():
    converts_complex(*_names.split())(partial(_linear, _positions))
for _positions, _names in _LINEAR_PRIMS.items():
    converts_complex(*_names.split(), library="prims")(partial(_linear, _positions))


@converts_complex("sum.dim_IntList", "mean", "mean.dim", "cumsum")
def _sum(node: Node, x: Operand, *settings: Any) -> Any:
    """The argument `dtype` may ask for a real result."""
    if node.source.meta["val"].is_complex():
        return _linear((0,), node, x, *settings)
    return _on_reals(node, _converted(node, x), *settings)


@converts_complex("convert_element_type", library="prims")
@converts_complex("_to_copy")
def _converted(node: Node, x: Operand, *_: Any) -> Any:
    real, imag = map(node.cast, _parts(node, x))
    if node.source.meta["val"].is_complex():
        return ComplexTensor(real, imag)
    return node.emit(relax.op.logical_or(real, imag)) if node.dtype == "bool" else real


@converts_complex("copy")
def _copy(node: Node, _old: Operand, new: Operand, *_: Any) -> Any:
    value = _converted(node, new)
    if isinstance(value, ComplexTensor):
        return ComplexTensor(node.full(value.real), node.full(value.imag))
    return node.full(value)


converts_complex("view_as_real")(lambda node, z: z.stacked(node.builder))
converts_complex("view_as_complex")(lambda node, x: ComplexTensor.unstacked(node.builder, x))
converts_complex("complex")(lambda node, real, imag: ComplexTensor(node.full(real), node.full(imag)))
converts_complex("_conj", "_conj_physical")(lambda _node, z: ComplexTensor(z.real, -z.imag))
converts_complex("_neg_view")(lambda _node, z: ComplexTensor(-z.real, -z.imag))


@converts_complex("matmul", "mm", "bmm", "linear", "convolution")
def _product(node: Node, a: ComplexTensor, b: ComplexTensor, *rest: Any) -> ComplexTensor:
    """`rest` starts with the bias, if the operator has one."""

    def product(left: Expr, right: Expr, bias: Expr | None = None) -> Expr:
        return node.emit(_on_reals(node, left, right, *([bias, *rest[1:]] if rest else [])))

    real_bias, imag_bias = _parts(node, rest[0] if rest else None)
    return ComplexTensor(
        product(a.real, b.real, real_bias) - product(a.imag, b.imag),
        product(a.real, b.imag, imag_bias) + product(a.imag, b.real),
    )


@converts_complex("addmm")
def _add_product(
    node: Node, bias: ComplexTensor, a: ComplexTensor, b: ComplexTensor, beta: Operand, alpha: Operand
) -> ComplexTensor:
    multiply = partial(CONVERTERS["aten.mm.default"], node)
    product = ComplexTensor(
        multiply(a.real, b.real) - multiply(a.imag, b.imag),
        multiply(a.real, b.imag) + multiply(a.imag, b.real),
    )
    added = 0 if isinstance(beta, int | float) and beta == 0 else bias
    return _formula(lambda p, s, q, t: p * s + q * t, node, product, alpha, added, beta)


@converts_complex("var.correction")
def _variance(node: Node, z: ComplexTensor, *settings: Any) -> Expr:
    return _on_reals(node, z.real, *settings) + _on_reals(node, z.imag, *settings)


def _formula(function: Callable[..., Any], node: Node, *operands: Operand) -> Any:
    """Apply a function of `Complex` scalars, which gives a real or a complex one, to each element."""
    to = wide_type(node.dtype)
    tensors = node.operands(*(part for operand in operands for part in _parts(node, operand)), to=to)
    name = node.source.target.overloadpacket.__name__

    def result(pick: Callable[[Any], Scalar]) -> Expr:
        def element(*parts: Scalar) -> Scalar:
            return pick(function(*map(Complex, parts[::2], parts[1::2])))

        return node.cast(elementwise(node.builder, name, element, *tensors))

    if node.source.meta["val"].is_complex():
        return ComplexTensor(result(lambda z: z.real), result(lambda z: z.imag))
    return result(lambda value: value)


def _everywhere(name: str, converter: Callable[..., Any], overloads: str = "default") -> None:
    converts_complex(*(f"{name}.{overload}" for overload in overloads.split()))(converter)
    converts_complex(name, library="prims")(converter)


for _name in ("exp", "log", "sqrt", "reciprocal", "sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _everywhere(_name, partial(_formula, getattr(formulas, _name)))
_everywhere("abs", partial(_formula, formulas.magnitude))
_everywhere("rsqrt", partial(_formula, lambda z: formulas.reciprocal(formulas.sqrt(z))))
_everywhere("log2", partial(_formula, lambda z: formulas.log(z).divided(math.log(2))))
_everywhere("log10", partial(_formula, lambda z: formulas.log(z).divided(math.log(10))))
_everywhere("mul", partial(_formula, operator.mul), "Tensor Scalar")
_everywhere("div", partial(_formula, operator.truediv), "Tensor Scalar")
converts_complex("angle")(partial(_formula, formulas.angle))
converts_complex("sigmoid")(
    partial(_formula, lambda z: formulas.reciprocal(z.constant(1) + formulas.exp(-z)))
)
converts_complex("polar")(partial(_formula, lambda radius, phase: formulas.polar(radius.real, phase.real)))


def _add(combine: Callable[..., Complex], node: Node, a: Operand, b: Operand, alpha: Operand = 1) -> Any:
    if isinstance(alpha, int | float) and alpha == 1:
        return _formula(combine, node, a, b)
    return _formula(lambda x, y, factor: combine(x, y * factor), node, a, b, alpha)


_everywhere("add", partial(_add, operator.add), "Tensor Scalar")
_everywhere("sub", partial(_add, lambda a, b: a + -b), "Tensor Scalar")


@converts_complex("pow", library="prims")
@converts_complex("pow.Tensor_Tensor", "pow.Tensor_Scalar", "pow.Scalar")
def _power(node: Node, base: Operand, exponent: Operand) -> Any:
    if isinstance(exponent, int | float) and exponent in (1, 2, 3):
        return _formula(lambda z: math.prod([z] * (int(exponent) - 1), start=z), node, base)
    return _formula(formulas.power, node, base, exponent)


def _test(combine: Callable[[Expr, Expr], Expr], node: Node, *operands: Operand) -> Expr:
    parts = zip(*(_parts(node, operand) for operand in operands), strict=True)
    return combine(*(_on_reals(node, *part) for part in parts))


_everywhere("eq", partial(_test, relax.op.logical_and), "Tensor Scalar")
_everywhere("ne", partial(_test, relax.op.logical_or), "Tensor Scalar")
converts_complex("isnan", "isinf")(partial(_test, relax.op.logical_or))


@converts_complex("view.dtype")
def _view_as_type(node: Node, x: Operand, _dtype: Any) -> Any:
    if not node.shape:
        raise Error("a complex tensor of rank 0 cannot be viewed as another type; reshape it first")
    if isinstance(x, ComplexTensor):
        x = node.reshape(x.stacked(node.builder), [*node.shape[:-1], 2 * sizes(x.real)[-1]])
    result = _on_reals(node, x, None)
    if not node.source.meta["val"].is_complex():
        return result
    return ComplexTensor.unstacked(node.builder, node.reshape(result, [*node.shape, 2]))


def _transform(node: Node, x: Expr, axes: list[int], normalization: int, inverse: bool) -> Expr:
    """The two-sided transform along each axis. PyTorch's `normalization` counts factors of 1 / √n."""
    for axis in axes:
        x = fft(node.builder, x, axis, sizes(x)[axis], inverse, normalization=normalization / 2)
    return x


@converts_complex("_fft_c2c")
def _fft(node: Node, z: ComplexTensor, axes: list[int], normalization: int, is_forward: bool) -> Any:
    result = _transform(node, z.stacked(node.builder), axes, normalization, not is_forward)
    return ComplexTensor.unstacked(node.builder, result)


@converts_complex("_fft_r2c")
def _fft_of_reals(node: Node, x: Expr, axes: list[int], normalization: int, one_sided: bool) -> Any:
    *others, last = axes
    x = node.reshape(x, [*sizes(x), 1])
    x = fft(node.builder, x, last, sizes(x)[last], False, one_sided, normalization / 2)
    return ComplexTensor.unstacked(node.builder, _transform(node, x, others, normalization, False))


@converts_complex("_fft_c2r")
def _fft_to_reals(node: Node, z: ComplexTensor, axes: list[int], normalization: int, length: Size) -> Expr:
    *others, last = axes
    x = _transform(node, z.stacked(node.builder), others, normalization, True)
    return node.reshape(fft(node.builder, x, last, length, True, True, normalization / 2), node.shape)
