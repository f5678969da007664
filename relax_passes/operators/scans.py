"""Running sums, products and extremes along one axis."""

import math
from typing import Any

from tvm import relax, tirx
from tvm.ir import Expr

from relax_passes.ir.compute import (
    COMBINE,
    Indices,
    Scalar,
    checked_axis,
    dtype,
    emitted,
    identity,
    sizes,
    wide_type,
)
from relax_passes.ir.long_sum import LongSum
from relax_passes.ir.multi_dispatch import emit_multi_dispatch
from relax_passes.ir.sizes import ceil_div, is_always, is_empty, replaced, simplified, smaller
from relax_passes.ir.statements import assign, for_each, let, repeat, scratch, variable, when

_CHUNK = 512


def _log_add_exp(a: Scalar, b: Scalar) -> Scalar:
    # Two equal infinities have no difference.
    return tirx.Select(a.equal(b), a + math.log(2), tirx.max(a, b) + tirx.log1p(tirx.exp(-tirx.abs(a - b))))


def scan(
    builder: relax.BlockBuilder,
    data: Expr,
    axis: int,
    how: str = "sum",
    exclusive: bool = False,
    reverse: bool = False,
) -> Expr:
    """A prefix scan along `axis`.

    A thread scans each chunk, starting from the total of the chunks before it.
    """
    data = emitted(builder, data)
    axis = checked_axis(axis, len(sizes(data)))
    if is_empty(sizes(data)):
        return data
    own = wide_type(dtype(data))
    combine = _log_add_exp if how == "logsumexp" else COMBINE[how]
    neutral = identity("max" if how == "logsumexp" else how, own)

    def body(source: Any, result: Any) -> None:
        length = simplified(source.shape[axis])
        chunks = replaced(source.shape, axis, ceil_div(length, _CHUNK))

        def run(at: Indices, start: Scalar, writes: bool) -> Scalar:
            # A sum starts afresh, since a large start would round each small term away.
            base, total = (let(start), variable(neutral)) if how == "sum" else (None, variable(start))
            with repeat(smaller(length, _CHUNK)) as step, when(at[axis] * _CHUNK + step < length):
                position = at[axis] * _CHUNK + step
                place = replaced(at, axis, length - 1 - position if reverse else position)
                before = let(total[0])
                assign(total, [0], combine(before, source[tuple(place)].astype(own)))
                if writes:
                    value = before if exclusive else total[0]
                    assign(result, place, (value if base is None else base + value).astype(dtype(data)))
            return total[0]

        if is_always(length <= _CHUNK):
            with for_each(chunks) as at:
                run(at, neutral, writes=True)
            return
        totals = scratch(chunks, own)
        with for_each(chunks) as at:
            assign(totals, at, run(at, neutral, writes=False))
        with for_each(replaced(chunks, axis, 1)) as at:
            total = variable(neutral)
            long_sum = LongSum(total, chunks[axis] if how == "sum" else 0)
            with repeat(chunks[axis]) as chunk:
                place = replaced(at, axis, chunk)
                value = let(totals[tuple(place)])
                assign(totals, place, long_sum.total(0))
                assign(total, [0], combine(total[0], value))
                long_sum.count_term()
        with for_each(chunks) as at:
            run(at, totals[tuple(at)], writes=True)

    return emit_multi_dispatch(builder, f"cumulative_{how}", body, [data], [data.ty])
