"""Attention as two products and a softmax. TVM's lowering mixes up shared key heads."""

import math
from collections.abc import Callable, Sequence

import tvm
from tvm import relax, te, tirx
from tvm.ir import Call, Expr

from relax_passes.ir.compute import (
    Indices,
    Scalar,
    compute,
    converted,
    dtype,
    elementwise,
    sizes,
    spread,
    wide_type,
)
from relax_passes.ir.exprs import op_name
from relax_passes.ir.rewrite.calls import call_pass
from relax_passes.operators.attention import Attention, attention_of


def UnfuseAttention(keep: Callable[[Call, tvm.IRModule], bool]) -> tvm.transform.Pass:
    """Lowers each described attention for which `keep` is false.

    Its plain loops would bind too many buffers.
    """

    def is_unfused(call: Call, mod: tvm.IRModule) -> bool:
        return op_name(call) == "call_tir" and bool(attention_of(mod, call)) and not keep(call, mod)

    def unfused(builder: relax.BlockBuilder, call: Call, mod: tvm.IRModule) -> Expr:
        found = attention_of(mod, call)
        assert found is not None
        return _unfused(builder, *found)

    return call_pass("UnfuseAttention", is_unfused, unfused)


def attention(builder: relax.BlockBuilder, call: Call) -> Expr:
    return _unfused(builder, Attention.of_operator(call), call.args)


def _unfused(builder: relax.BlockBuilder, description: Attention, operands: Sequence[Expr]) -> Expr:
    q, k, v, *others = operands
    batch, queries, heads, width = sizes(q)
    _, keys, key_heads, _ = sizes(k)
    wide = wide_type(dtype(q))

    def by_head(x: Expr, heads_per_key: Scalar) -> Expr:
        shape = [batch, heads, sizes(x)[1], sizes(x)[3]]
        return compute(
            builder,
            "by_head",
            shape,
            lambda at, t: t(at[0], at[2], at[1] // heads_per_key, at[3]).astype(wide),
            x,
        )

    def first(at: Indices, positions: te.Tensor | None) -> Scalar:
        return description.first_position(
            queries, keys, None if positions is None else spread(positions, at[:1])
        )

    def filled_only(at: Indices, values: te.Tensor, positions: te.Tensor) -> Scalar:
        is_filled = description.is_filled(first(at, positions), queries, at[2])
        return tirx.Select(tirx.all(*is_filled), values(*at), tirx.const(0, wide))

    def score(at: Indices, products: te.Tensor, *rest: te.Tensor) -> Scalar:
        *_, bias, positions = description.split_operands([q, k, v, *rest])
        start = first(at, positions)
        added = None if bias is None else spread(bias, at)
        is_seen = description.sees(start + at[2], at[3]) + description.is_filled(start, queries, at[3])
        return description.score(products(*at) * description.factor(width, wide), added, is_seen)

    def zero_if_unseen(value: Scalar, row_max: Scalar) -> Scalar:
        return tirx.Select(row_max.equal(tirx.const(-math.inf, wide)), tirx.const(0, wide), value)

    k, v = (by_head(x, heads // key_heads) for x in (k, v))
    if description.hides_unfilled:
        v = compute(builder, "filled_only", sizes(v), filled_only, v, others[-1])
    products = builder.emit(relax.op.matmul(by_head(q, 1), relax.op.permute_dims(k, [0, 1, 3, 2])))
    scores = compute(builder, "scores", sizes(products), score, products, *others)
    weights = builder.emit(relax.op.nn.softmax(scores))
    if description.zero_if_unseen:
        row_max = builder.emit(relax.op.max(scores, [3], keepdims=True))
        weights = elementwise(builder, "unseen", zero_if_unseen, weights, row_max)
    return relax.op.permute_dims(converted(builder, relax.op.matmul(weights, v), dtype(q)), [0, 2, 1, 3])
