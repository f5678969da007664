"""Attention as two products and a softmax. TVM's lowering mixes up shared key heads."""

from tvm import relax, te
from tvm.ir import Call, Expr

from relax_passes.operators.attention import Attention
from relax_passes.operators.compute import (
    Indices,
    Scalar,
    compute,
    converted,
    dtype,
    sizes,
    spread,
    wide_type,
)


def attention(builder: relax.BlockBuilder, call: Call) -> Expr:
    description, (q, k, v, *biases) = Attention.of_operator(call), call.args
    batch, queries, heads, width = sizes(q)
    _, keys, key_heads, _ = sizes(k)
    wide = wide_type(dtype(q))

    def by_head(x: Expr, sharing: Scalar) -> Expr:
        shape = [batch, heads, sizes(x)[1], sizes(x)[3]]
        return compute(
            builder, "by_head", shape, lambda at, t: t(at[0], at[2], at[1] // sharing, at[3]).astype(wide), x
        )

    def score(at: Indices, products: te.Tensor, *added: te.Tensor) -> Scalar:
        is_seen = description.sees(description.first_position(queries, keys, None) + at[2], at[3])
        bias = spread(added[0], at) if added else None
        return description.score(products(*at) * description.factor(width, wide), bias, is_seen)

    k, v = (by_head(x, heads // key_heads) for x in (k, v))
    products = builder.emit(relax.op.matmul(by_head(q, 1), relax.op.permute_dims(k, [0, 1, 3, 2])))
    weights = builder.emit(
        relax.op.nn.softmax(compute(builder, "scores", sizes(products), score, products, *biases))
    )
    return relax.op.permute_dims(converted(builder, relax.op.matmul(weights, v), dtype(q)), [0, 2, 1, 3])
