"""Where an element of a reshaped tensor comes from, with no more divisions than its axes need.

TVM flattens the whole index and divides it up again. It cannot simplify that where sizes are symbolic, since
they might be zero.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from relax_passes.ir.exprs import is_one, same_size
from relax_passes.ir.sizes import ravel
from targets.vulkan.compiler.kernels.tir import Expr, fixed, index, unravel


def source_indices(
    indices: Sequence[Expr], shape: Sequence[Expr], source_shape: Sequence[Expr]
) -> list[Expr]:
    """The indices in `source_shape` of the element at `indices` in `shape`."""
    shape, source_shape = (list(map(fixed, sizes)) for sizes in (shape, source_shape))
    found = [index(0)] * len(source_shape)
    for axes, source_axes in _matching_runs(shape, source_shape):
        flat = ravel([indices[axis] for axis in axes], [shape[axis] for axis in axes])
        positions = unravel(index(flat), [source_shape[axis] for axis in source_axes])
        for axis, position in zip(source_axes, positions, strict=True):
            found[axis] = position
    return found


def _matching_runs(a: Sequence[Expr], b: Sequence[Expr]) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes, in order, that hold equally many elements in both shapes."""
    rest_a, rest_b = ([axis for axis, size in enumerate(shape) if not is_one(size)] for shape in (a, b))
    while rest_a and rest_b:
        lengths = ((i, j) for i in range(1, len(rest_a)) for j in range(1, len(rest_b)))
        equal = (
            (i, j)
            for i, j in lengths
            if same_size(math.prod(a[axis] for axis in rest_a[:i]), math.prod(b[axis] for axis in rest_b[:j]))
        )
        i, j = next(equal, (len(rest_a), len(rest_b)))
        yield rest_a[:i], rest_b[:j]
        rest_a, rest_b = rest_a[i:], rest_b[j:]
