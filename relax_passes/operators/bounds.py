"""Makes a run fail on an index that is out of range. The operator that takes it must still be safe."""

from collections.abc import Sequence

import numpy as np
import tvm
from tvm import relax, te, tirx
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.ir.compute import Indices, Scalar, compute, emitted, int64, picked, sizes
from relax_passes.ir.exprs import Size
from relax_passes.ir.run_time import refuse_any, require
from relax_passes.ir.sizes import is_always, is_empty, is_fixed


def check_indices(
    builder: relax.BlockBuilder,
    subject: str,
    indices: Expr | np.ndarray,
    limits: Sequence[Size],
    allows_negative: bool = True,
    only_if: Sequence[Expr] = (),
) -> None:
    """Add the range check.

    Several `limits` go with the last axis of `indices`. The indices count only where the bool scalars of
    `only_if` all hold. Otherwise known indices need no kernel.
    """
    lows = [-limit if allows_negative else 0 for limit in limits]
    message = f"An index of {subject} is out of range. {_remedy(lows, limits)}"
    if isinstance(indices, tvm.ir.GenericConst):
        indices = indices.value.numpy()
    if isinstance(indices, np.ndarray):
        doubtful = _doubtful_conditions(indices, lows, limits)
        if not only_if and any(condition is False for condition in doubtful):
            raise Error(message)
        if doubtful and not only_if:
            require(builder, tirx.all(*doubtful), message)
        if not doubtful or not only_if:
            return
        indices = relax.const(indices, indices.dtype.name)
    indices = emitted(builder, indices)
    if is_empty(sizes(indices)):
        return

    def is_outside(at: Indices, given: te.Tensor, *flags: te.Tensor) -> Scalar:
        axis = at[-1] if len(limits) > 1 else int64(0)
        low, limit = (picked(list(map(int64, bounds)), axis) for bounds in (lows, limits))
        position = int64(given(*at))
        return tirx.all(tirx.any(position < low, position >= limit), *(flag() for flag in flags))

    refuse_any(
        builder, compute(builder, "check_indices", sizes(indices), is_outside, indices, *only_if), message
    )


def _doubtful_conditions(
    indices: np.ndarray, lows: Sequence[Size], limits: Sequence[Size]
) -> list[Expr | bool]:
    """What must hold of the limits for known indices to be in range, without what surely does."""
    columns = indices.reshape(-1, len(limits)).T if indices.size and limits else ()
    conditions = []
    for column, low, limit in zip(columns, lows, limits, strict=False):
        conditions += [int(column.min()) >= low, int(column.max()) < limit]
    return [condition for condition in conditions if not is_always(condition)]


def _remedy(lows: Sequence[Size], limits: Sequence[Size]) -> str:
    if len(limits) == 1 and is_fixed(*limits) and limits[0] > 0:
        return f"Keep it between {lows[0]} and {limits[0] - 1}."
    return "Keep it within the tensor that it indexes."
