"""How the symbolic sizes of two types correspond."""

from collections.abc import Iterator

import tvm
from tvm import relax
from tvm.ir import Expr, Type, Var


def paired_sizes(pattern: Type, actual: Type) -> Iterator[tuple[Var, Expr]]:
    """Each symbol that stands alone in `pattern`, with the size in its place in `actual` if that is known."""
    if isinstance(pattern, tvm.ir.TupleType) and isinstance(actual, tvm.ir.TupleType):
        for fields in zip(pattern.fields, actual.fields, strict=False):
            yield from paired_sizes(*fields)
    for symbol, size in zip(_sizes(pattern), _sizes(actual), strict=False):
        if isinstance(symbol, Var):
            yield symbol, size


def _sizes(ty: Type) -> list[Expr]:
    if isinstance(ty, relax.TensorType) and ty.shape is not None:
        ty = ty.shape.ty
    return list(ty.values or ()) if isinstance(ty, relax.ShapeType) else []
