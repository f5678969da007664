"""Arithmetic on sizes, fixed or symbolic. No symbol is ever negative."""

import math
from collections.abc import Sequence

import numpy as np
import tvm
from tvm import relax, tirx

from relax_passes.ir.exprs import Size, is_one, same_size, variables

_LARGEST = 1 << 40


def _analyzer(*sizes: Size) -> tvm.sym.Analyzer:
    analyzer = tvm.sym.Analyzer()
    for symbol in variables(*sizes):
        analyzer.update(symbol, tvm.sym.ConstIntBound(0, _LARGEST))
    return analyzer


def simplified(size: Size) -> Size:
    if isinstance(size, int | np.integer):
        return int(size)
    size = _analyzer(size).simplify(size)
    return size.value if isinstance(size, tirx.IntImm) else size


def is_always(condition: bool | tvm.ir.Expr) -> bool:
    return condition if isinstance(condition, bool) else bool(_analyzer(condition).can_prove(condition))


def is_fixed(*sizes: Size) -> bool:
    return all(isinstance(size, int) for size in sizes)


def is_empty(shape: Sequence[Size]) -> bool:
    return any(is_fixed(size) and size == 0 for size in shape)


def smaller(a: Size, b: Size) -> Size:
    return min(a, b) if is_fixed(a, b) else simplified(tirx.min(relax.prim_value(a), relax.prim_value(b)))


def larger(a: Size, b: Size) -> Size:
    return max(a, b) if is_fixed(a, b) else simplified(tirx.max(relax.prim_value(a), relax.prim_value(b)))


def ceil_div(size: Size, step: Size) -> Size:
    return (size + (step - 1)) // step


def product(sizes: Sequence[Size]) -> Size:
    return simplified(math.prod(sizes))


def quotient(numerator: Sequence[Size], denominator: Sequence[Size]) -> Size:
    """The quotient of two products of sizes.

    It cancels equal sizes first; TVM cannot, since a size might be zero.
    """
    above, below = list(numerator), []
    for size in denominator:
        index = next((i for i, other in enumerate(above) if same_size(size, other)), None)
        if index is None:
            below.append(size)
        else:
            del above[index]
    return simplified(math.prod(above) // math.prod(below))


def broadcast(*shapes: Sequence[Size]) -> list[Size]:
    """The broadcast shape. Among sizes that should be equal, it takes the simplest."""

    def size_at(axis: int) -> Size:
        sizes = [shape[axis] for shape in shapes if len(shape) >= -axis and not is_one(shape[axis])]
        return min(sizes, key=lambda size: (not is_fixed(size), not isinstance(size, tvm.ir.Var)), default=1)

    return [size_at(axis) for axis in range(-max(map(len, shapes)), 0)]


def aligned(shape: Sequence[Size], target: Sequence[Size]) -> list[Size]:
    """`shape` with the sizes of `target` on the axes that are not broadcast, counted from the end."""
    return [1 if is_one(size) else target[axis] for axis, size in enumerate(shape, -len(shape))]


def replaced(items: Sequence[Size], axis: int, item: Size) -> list[Size]:
    result = list(items)
    result[axis] = item
    return result


def without(items: Sequence[Size], axis: int) -> list[Size]:
    result = list(items)
    del result[axis]
    return result


def ravel(indices: Sequence[Size], shape: Sequence[Size]) -> Size:
    flat: Size = 0
    for index, size in zip(indices, shape, strict=True):
        flat = flat * size + index
    return flat
