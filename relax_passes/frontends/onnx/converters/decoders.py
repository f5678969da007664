"""ONNX Runtime's operators for language models: rotary embeddings, and attention over a KV cache."""

import math
from collections.abc import Callable

from tvm import te, tirx
from tvm.ir import Expr

from relax_passes.frontends.onnx.converters.attention import (
    attend_heads,
    mask_bias,
    merge_heads,
    split_heads,
    swapped,
)
from relax_passes.frontends.onnx.converters.registry import Result, converts_microsoft
from relax_passes.frontends.onnx.node import Node
from relax_passes.ir.compute import (
    Indices,
    Scalar,
    clamped,
    compute,
    dtype,
    int64,
    reshaped,
    sizes,
    widened,
)
from relax_passes.ir.sizes import is_always, larger, product, replaced
from relax_passes.operators.attention import Attention
from relax_passes.operators.indexing import slice_axis


def _rotated(
    node: Node, heads: Expr, tables: list[Expr], half: int, interleaved: bool, positions: Expr
) -> Expr:
    """Apply a rotary embedding to the first `half` pairs of each head. `positions` is [batch, position]."""
    rows, columns = sizes(tables[0])
    tables = [node.context.conformed(table, [rows, columns]) for table in tables]
    node.context.require_zero(
        [larger(half - columns, 0), larger(2 * half - sizes(heads)[3], 0)],
        f"tables of {columns} columns cannot rotate {half} pairs in heads of width {sizes(heads)[3]}",
    )
    node.context.check_indices(positions, [rows], allows_negative=False)

    def element(
        at: Indices, source: te.Tensor, cosines: te.Tensor, sines: te.Tensor, places: te.Tensor
    ) -> Scalar:
        row = clamped(int64(places(*at[:2])), 0, cosines.shape[0] - 1)
        column = tirx.min(at[3], 2 * half - 1)
        pair, side = (column // 2, column % 2) if interleaved else (column % half, column // half)
        partner = widened(source(*at[:3], column + (1 - 2 * side) * (1 if interleaved else half)))
        signed = tirx.Select(side > 0, partner, -partner)
        rotated = widened(source(*at)) * cosines(row, pair) + signed * sines(row, pair)
        return tirx.Select(at[3] < 2 * half, rotated.astype(dtype(heads)), source(*at))

    return compute(node.builder, "rotate", sizes(heads), element, heads, *tables, positions)


def _counting_from(node: Node, heads: Expr, start: Callable[..., Scalar], tensor: Expr) -> Expr:
    return compute(
        node.builder, "positions", sizes(heads)[:2], lambda at, own: start(at, own) + at[1], tensor
    )


@converts_microsoft("RotaryEmbedding")
def _rotary_embedding(node: Node) -> Result:
    node.refuse("is_packed_batching")
    attrs = node.attrs
    is_flat = len(node.shape(0)) == 3
    columns = node.shape(2)[1]
    count = attrs.get("num_heads") or node.shape(0)[2] // (2 * columns)
    heads = split_heads(node, node.tensor(0), count) if is_flat else swapped(node, node.tensor(0))
    if len(node.shape(1)) < 2 and is_always(product(node.shape(1)) <= 1):
        positions = _counting_from(node, heads, lambda _at, first: first(), node.scalar(1))
    else:
        positions = node.context.conformed(node.tensor(1), sizes(heads)[:2])
    half = attrs.get("rotary_embedding_dim", 0) // 2 or sizes(heads)[3] // 2
    tables = [node.tensor(2), node.tensor(3)]
    result = _rotated(node, heads, tables, half, bool(attrs.get("interleaved")), positions)
    return merge_heads(node, result) if is_flat else swapped(node, result)


@converts_microsoft("GroupQueryAttention")
def _group_query_attention(node: Node) -> Result:
    node.refuse("qk_output", "kv_cache_bit_width", inputs=range(9, len(node.inputs)), outputs_from=3)
    builder = node.builder
    attrs = node.attrs
    batch, queries, _ = node.shape(0)
    counts = [attrs["num_heads"], attrs["kv_num_heads"], attrs["kv_num_heads"]]
    if node.has(1):
        q, k, v = (split_heads(node, node.tensor(index), count) for index, count in enumerate(counts))
    else:
        packed = split_heads(node, node.tensor(0), sum(counts))
        q, k, v = (slice_axis(builder, packed, 2, sum(counts[:i]), sum(counts[: i + 1])) for i in range(3))
    k, v = (node.context.conformed(heads, [batch, queries, *sizes(heads)[2:]]) for heads in (k, v))
    (total,) = node.sizes(6, specializing=False)
    keys = larger(total, node.shape(3)[2]) if node.has(3) else total
    last = node.context.conformed(reshaped(builder, node.tensor(5), [product(node.shape(5))]), [batch])

    def earlier(at: Indices, ends: te.Tensor) -> Scalar:
        """How many of a sequence's tokens are in the cache. A first prompt is padded at its end."""
        return tirx.max(int64(ends(at[0])) + 1 - queries, 0)

    def appended(at: Indices, new: te.Tensor, ends: te.Tensor, *past: te.Tensor) -> Scalar:
        offset = at[2] - earlier(at, ends)
        zero = tirx.const(0, node.dtype(0))
        old = zero
        if past:
            old = tirx.if_then_else(tirx.all(offset < 0, at[2] < past[0].shape[2]), past[0](*at), zero)
        is_new = tirx.all(offset >= 0, offset < queries)
        return tirx.if_then_else(is_new, new(at[0], offset, at[1], at[3]), old)

    def cache(new: Expr, past: int) -> Expr:
        shape = [batch, counts[1], keys, sizes(new)[3]]
        operands = [new, last]
        if node.has(past):
            operands.append(
                node.context.conformed(node.tensor(past), replaced(shape, 2, node.shape(past)[2]))
            )
        return compute(builder, "append", shape, appended, *operands)

    if attrs.get("do_rotary"):
        tables = [node.tensor(7), node.tensor(8)]
        positions = _counting_from(node, q, earlier, last)
        interleaved = bool(attrs.get("rotary_interleaved"))
        q, k = (_rotated(node, heads, tables, node.shape(7)[1], interleaved, positions) for heads in (q, k))
    present = [cache(k, 3), cache(v, 4)]
    window = attrs.get("local_window_size", -1)
    attention = Attention(before=window - 1 if window > 0 else None, after=0, origin="cache")
    # The queries in a prompt's padding stand past its last key.
    unpadded = mask_bias(node, [batch, 1, 1, keys], lambda at, ends: at[3] <= ends(at[0]), -math.inf, last)
    first = compute(builder, "positions", [batch], lambda at, ends: earlier(at, ends).astype("int32"), last)
    result = attend_heads(node, attention, q, *(swapped(node, each) for each in present), [unpadded], first)
    return [merge_heads(node, result), *present]
