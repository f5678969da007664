"""Operators written as a formula for one element. The back end fuses them like Relax's own."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import relax, s_tir, te, tirx
from tvm.ir import Expr, Var

from relax_passes.errors import Error
from relax_passes.ir.exprs import Size, is_one, same_shape, shape_of, variables
from relax_passes.ir.sizes import broadcast, is_empty, is_fixed, simplified
from relax_passes.ir.statements import index

# A TIR expression. TVM's expression classes carry no static types.
Scalar = Any
Indices = Sequence[Scalar]

COMBINE: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "max": tirx.max,
    "min": tirx.min,
}


def emitted(builder: relax.BlockBuilder, tensor: Expr) -> Expr:
    """`tensor` as a variable or a constant, which has a type and is computed once."""
    return builder.emit(tensor) if isinstance(tensor, relax.Call | relax.TupleGetItem) else tensor


def sizes(tensor: Expr) -> list[Size]:
    shape = shape_of(tensor.ty)
    if shape is None:
        raise Error("the shape of an operand is not known when compiling")
    return shape


def dtype(value: Expr) -> str:
    """The element type of a tensor or a scalar."""
    return str(value.ty.dtype)


def checked_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Error(f"the axis {axis} is outside a tensor of rank {rank}")
    return axis % rank


def reshaped(builder: relax.BlockBuilder, tensor: Expr, shape: Sequence[Size]) -> Expr:
    tensor = emitted(builder, tensor)
    if same_shape(sizes(tensor), shape):
        return tensor
    if is_empty(shape):  # Relax's reshape reads a zero as "keep this size"
        return builder.emit(relax.op.zeros(relax.ShapeExpr(list(shape)), dtype(tensor)))
    return builder.emit(relax.op.reshape(tensor, relax.ShapeExpr([simplified(size) for size in shape])))


def converted(builder: relax.BlockBuilder, tensor: Expr, to: str) -> Expr:
    tensor = emitted(builder, tensor)
    return tensor if dtype(tensor) == to else builder.emit(relax.op.astype(tensor, to))


def filled(shape: Sequence[Size], value: float, of: str) -> Expr:
    """A tensor filled with `value`. It is a constant where the shape is fixed."""
    if is_fixed(*shape):
        return relax.const(np.full(shape, value, of), of)
    return relax.op.full(shape, relax.const(value, of))


def wide_type(narrow: str) -> str:
    """The type to compute in: float32 for 16-bit floats, and otherwise the type itself."""
    return "float32" if narrow in ("float16", "bfloat16") else narrow


def real_type(of: str) -> str:
    """The float type to compute in, for integers too."""
    return "float64" if of == "float64" else "float32"


def widened(value: Scalar) -> Scalar:
    return value.astype(wide_type(dtype(value)))


def int64(value: Scalar) -> Scalar:
    return index(value).astype("int64")


def is_nan(value: Scalar) -> Scalar:
    return tirx.isnan(widened(value)) if "float" in dtype(value) else tirx.const(False, "bool")


def is_inside(positions: Indices, shape: Sequence[Size]) -> Scalar:
    tests = [tirx.all(at >= 0, at < size) for at, size in zip(positions, shape, strict=True)]
    return tirx.all(*tests) if tests else tirx.const(True, "bool")


def clamped(value: Scalar, low: Scalar, high: Scalar) -> Scalar:
    return tirx.max(tirx.min(value, high), low)


def picked(options: Sequence[Scalar], position: Scalar) -> Scalar:
    """`options[position]`, where the position is known only when the kernel runs."""
    result, *others = options
    for number, other in enumerate(others, 1):
        result = tirx.Select(position.equal(number), other, result)
    return result


def identity(how: str, of: str) -> Scalar:
    """The result of reducing nothing."""
    if how in ("sum", "prod"):
        return tirx.const(int(how == "prod"), of)
    if of == "bool":
        return tirx.const(how == "min", of)
    if "float" in of:
        return tirx.const(-math.inf if how == "max" else math.inf, of)
    return tirx.min_value(of) if how == "max" else tirx.max_value(of)


def saturated(value: Scalar, to: str) -> Scalar:
    """A float as the nearest value of any type; ties go to even."""
    if "float" in to:
        return value.astype(to)
    limits = np.iinfo(to)
    own = dtype(value)
    return clamped(tirx.nearbyint(value), tirx.const(limits.min, own), tirx.const(limits.max, own)).astype(to)


def spread(tensor: te.Tensor, at: Indices) -> Scalar:
    """The element of `tensor` that broadcasting puts at `at`."""
    own = zip(at[len(at) - tensor.ndim :], tensor.shape, strict=True)
    return tensor(*(int64(0) if is_one(simplified(size)) else position for position, size in own))


def compute(
    builder: relax.BlockBuilder,
    name: str,
    shape: Sequence[Size],
    element: Callable[..., Scalar],
    *tensors: Expr,
) -> Expr:
    """The tensor of `element(at, *tensors)`. The formula may use the caller's symbolic sizes."""
    arguments = [emitted(builder, tensor) for tensor in tensors]
    operands = [
        te.placeholder(list(map(int64, sizes(argument))), dtype(argument), f"x{position}")
        for position, argument in enumerate(arguments)
    ]
    extents = [int64(simplified(size)) for size in shape]
    result = te.compute(extents, lambda *at: element(list(at), *operands), name=name)
    # `builder.call_te` would pass only the symbols that its arguments mention.
    symbols = _free_symbols(operands, result)
    func = te.create_prim_func([*operands, *symbols, result], "int64").without_attr("global_symbol")
    function = builder.add_func(s_tir.renew_defs(func), name)
    result_type = relax.TensorType(extents, str(result.dtype))
    return builder.emit(relax.call_tir(function, [*arguments, *symbols], result_type))


def _free_symbols(operands: Sequence[te.Tensor], result: te.Tensor) -> list[Var]:
    shapes = [tensor.shape for tensor in (*operands, result)]
    bound = {size for shape in shapes for size in shape if isinstance(size, Var)}
    bound |= {axis.var for axis in (*result.op.axis, *result.op.reduce_axis)}
    (body,) = result.op.body
    terms = body.source if result.op.reduce_axis else body
    mentioned = variables(shapes, terms, [axis.dom for axis in result.op.reduce_axis])
    return [symbol for symbol in mentioned if symbol not in bound]


def elementwise(
    builder: relax.BlockBuilder, name: str, formula: Callable[..., Scalar], *tensors: Expr
) -> Expr:
    operands = [emitted(builder, tensor) for tensor in tensors]
    shape = broadcast(*map(sizes, operands))
    return compute(builder, name, shape, lambda at, *own: formula(*(spread(t, at) for t in own)), *operands)


def reduce(
    builder: relax.BlockBuilder,
    name: str,
    shape: Sequence[Size],
    extents: Sequence[Size],
    term: Callable[..., Scalar],
    *tensors: Expr,
    how: str = "sum",
) -> Expr:
    """The tensor of `term(at, taps, *tensors)`, combined over all `taps` below `extents`."""
    reducer = te.comm_reducer(lambda a, b: COMBINE[how](a, b), lambda of: identity(how, str(of)), how)
    taps = [te.reduce_axis((int64(0), int64(extent)), f"k{i}") for i, extent in enumerate(extents)]

    def element(at: Indices, *operands: te.Tensor) -> Scalar:
        value = term(at, [tap.var for tap in taps], *operands)
        if is_empty(extents):
            return identity(how, dtype(value))
        return reducer(value, taps) if taps else value

    return compute(builder, name, shape, element, *tensors)


def reduce_axes(
    builder: relax.BlockBuilder, data: Expr, axes: Sequence[int], keepdims: bool, how: str
) -> Expr:
    """`data` combined along `axes`, which are counted from the front."""
    shape = sizes(data)
    kept = [axis for axis in range(len(shape)) if keepdims or axis not in axes]

    def term(at: Indices, taps: Indices, source: te.Tensor) -> Scalar:
        place = dict(zip(kept, at, strict=True)) | dict(zip(axes, taps, strict=True))
        return source(*(place[axis] for axis in range(len(shape))))

    result = [1 if axis in axes else shape[axis] for axis in kept]
    return reduce(builder, how, result, [shape[axis] for axis in axes], term, data, how=how)
