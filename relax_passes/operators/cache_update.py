"""Writing new tokens into a KV cache that the caller holds, as ONNX's decoders take and give it.

The result is a new tensor. A call that gives it the old one's memory writes only the new tokens.
"""

from __future__ import annotations

from typing import Literal

from tvm import relax, tirx
from tvm.ir import Expr

from relax_passes.ir.compute import Scalar, dtype, emitted, int64, sizes
from relax_passes.ir.exprs import Size
from relax_passes.ir.multi_dispatch import multi_dispatch_call
from relax_passes.ir.sizes import larger, replaced
from relax_passes.ir.statements import Buffer, assign, for_each, let, vector_lanes, when

# "linear" and "circular" keep every other position. "append" keeps the earlier ones, and the later ones are
# zero, unless the cache is updated in place.
Mode = Literal["linear", "circular", "append"]
_LANES = 4


def updated_cache(
    builder: relax.BlockBuilder,
    past: Expr,
    new: Expr,
    starts: Expr,
    mode: Mode,
    axis: int,
    *,
    new_axis: int | None = None,
    length: Size | None = None,
) -> Expr:
    """`past`, with each sequence's tokens of `new` along `axis`, from its position in `starts` on.

    The first axis of all three is the batch. `new` may have its tokens along `new_axis`. To "append", the
    result may have a greater `length`. Tokens that lie outside the result are dropped.
    """
    past, new, starts = (emitted(builder, tensor) for tensor in (past, new, starts))
    held = sizes(past)[axis]
    shape = replaced(sizes(past), axis, held if length is None else length)
    has_vectors = axis < len(shape) - 1 and isinstance(shape[-1], int) and shape[-1] % _LANES == 0
    lanes = _LANES if has_vectors and dtype(past) in ("float16", "float32") else 1

    def carry_over(old: Buffer, first: Buffer, result: Buffer) -> None:
        with for_each([*shape[:-1], shape[-1] // lanes]) as (*outer, vector):
            position = [*outer, vector][axis]
            with vector_lanes(lanes) as lane:
                at = [*outer, vector * lanes + lane]
                value = old[tuple(at)]
                if mode == "append":
                    is_kept = tirx.all(position < int64(first[at[0]]), position < held)
                    value = tirx.if_then_else(is_kept, value, tirx.const(0, dtype(past)))
                assign(result, at, value)

    def write(tokens: Buffer, first: Buffer, result: Buffer) -> None:
        with for_each(sizes(new)) as at:
            others: list[Scalar] = list(at)
            position = int64(first[at[0]]) + others.pop(axis if new_axis is None else new_axis)
            position = let(position % larger(shape[axis], 1) if mode == "circular" else position)
            # Of tokens that wrap around onto each other, the first stays.
            is_first = [at[axis] < shape[axis]] if mode == "circular" else []
            with when(position >= 0, position < shape[axis], *is_first):
                assign(result, [*others[:axis], position, *others[axis:]], tokens[tuple(at)])

    def body(old: Buffer, tokens: Buffer, first: Buffer, result: Buffer) -> None:
        carry_over(old, first, result)
        write(tokens, first, result)

    types = [relax.TensorType(shape, dtype(past))]
    call = multi_dispatch_call(builder, "update_cache", body, [past, new, starts], types, carries_over=True)
    return builder.emit(call)
