"""ONNX Runtime's operators for language models: rotary embeddings, and attention over a KV cache."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from tvm import relax, te, tirx
from tvm.ir import Expr

from relax_passes.frontends.onnx.broadcasting import stretched
from relax_passes.frontends.onnx.converters.attention import (
    attend_heads,
    mask_bias,
    merge_heads,
    split_heads,
    swapped,
)
from relax_passes.frontends.onnx.converters.padding import padded
from relax_passes.frontends.onnx.converters.registry import Result, converts_microsoft
from relax_passes.frontends.onnx.node import Node
from relax_passes.ir.compute import (
    Indices,
    Scalar,
    clamped,
    compute,
    dtype,
    emitted,
    filled,
    int64,
    reshaped,
    sizes,
    spread,
    widened,
)
from relax_passes.ir.exprs import Size
from relax_passes.ir.sizes import is_always, larger, product, replaced
from relax_passes.operators.attention import Attention
from relax_passes.operators.cache_update import updated_cache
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
    check = partial(node.context.check_indices, positions, [rows], allows_negative=False)
    node.context.shared(["check", positions, rows], check)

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
    lacking = [12, 13, *range(16, len(node.inputs))]
    node.refuse("qk_output", "kv_cache_bit_width", "sliding_window_cache", inputs=lacking, outputs_from=3)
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
    total = _total_length(node)
    keys = larger(total, node.shape(3)[2]) if node.has(3) else total
    lengths = node.tensor(5)

    def once(name: str, make: Callable[[], Expr]) -> Expr:
        return node.context.shared([name, lengths, batch, queries, keys, node.dtype(0)], make)

    def checked_ends() -> Expr:
        ends = node.context.conformed(reshaped(builder, lengths, [product(node.shape(5))]), [batch])
        node.context.check_indices(ends, [keys], allows_negative=False)
        return emitted(builder, ends)

    last = once("ends", checked_ends)

    def earlier(at: Indices, ends: te.Tensor) -> Scalar:
        """How many of a sequence's tokens are in the cache. A first prompt is padded at its end."""
        return tirx.max(int64(ends(at[0])) + 1 - queries, 0)

    def first_position(at: Indices, ends: te.Tensor) -> Scalar:
        return earlier(at, ends).astype("int32")

    first = once("first", lambda: compute(builder, "positions", [batch], first_position, last))

    def without_past(at: Indices, new: te.Tensor, starts: te.Tensor) -> Scalar:
        offset = at[2] - int64(starts(at[0]))
        is_new = tirx.all(offset >= 0, offset < queries)
        return tirx.if_then_else(is_new, new(at[0], offset, at[1], at[3]), tirx.const(0, node.dtype(0)))

    def cache(new: Expr, index: int) -> Expr:
        shape = [batch, counts[1], keys, sizes(new)[3]]
        if not node.has(index):
            return compute(builder, "append", shape, without_past, new, first)
        # Under other names for its sizes it would be a copy, and not the caller's tensor.
        past = node.tensor(index)
        node.context.require_shape(past, replaced(shape, 2, sizes(past)[2]))
        return updated_cache(builder, past, new, first, "append", axis=2, new_axis=1, length=keys)

    def given_position(at: Indices, given: te.Tensor) -> Scalar:
        """A first prompt counts on from the first position that is given."""
        return tirx.Select(int64(total).equal(queries), given(0, 0) + at[1], given(*at))

    if node.has(14):
        q, k = _normalized(node, q, 14, "q"), _normalized(node, k, 15, "k")
    if attrs.get("do_rotary"):
        tables = [node.tensor(7), node.tensor(8)]
        if node.has(9):
            given = node.context.conformed(node.tensor(9), [batch, queries])
            positions = compute(builder, "positions", [batch, queries], given_position, given)
        else:
            positions = once("positions", lambda: _counting_from(node, q, earlier, last))
        interleaved = bool(attrs.get("rotary_interleaved"))
        q, k = (_rotated(node, heads, tables, node.shape(7)[1], interleaved, positions) for heads in (q, k))
    present = [cache(k, 3), cache(v, 4)]
    window = attrs.get("local_window_size", -1)
    attention = Attention(
        before=window - 1 if window > 0 else None,
        after=0 if attrs.get("causal", 1) else None,
        origin="cache",
        hides_unfilled=True,
        # A query in a prompt's padding may see no key, and its NaN would reach the next layer's real tokens.
        zero_if_unseen=window > 0,
    )
    # The queries in a prompt's padding stand past its last key.
    mask = partial(
        mask_bias, node, [batch, 1, 1, keys], lambda at, ends: at[3] <= ends(at[0]), -math.inf, last
    )
    biases = [once("unpadded", mask)]
    if node.has(10):  # it ends with the sequence, and the cache may be longer
        bias = node.context.conformed(node.tensor(10), replaced(node.shape(10), 3, total))
        biases.append(padded(node, bias, [(0, 0), (0, 0), (0, 0), (0, keys - total)]))
    k, v = (swapped(node, each) for each in present)
    attend = _attend_with_sink if node.has(11) or attrs.get("smooth_softmax", -1) == 1 else attend_heads
    return [merge_heads(node, attend(node, attention, q, k, v, biases, first)), *present]


def _total_length(node: Node) -> Size:
    """`total_sequence_length`. Layers share one read, since no cache is updated in place before a read."""
    if not isinstance(given := node.input(6), Expr):
        return node.sizes(6)[0]
    return node.context.shared(["total", given], lambda: node.sizes(6, specializing=False)[0])


def _normalized(node: Node, heads: Expr, weight: int, letter: str) -> Expr:
    epsilon = node.attrs.get(f"{letter}_norm_epsilon", node.attrs.get("qk_norm_epsilon", 1e-6))
    scale = node.context.conformed(node.tensor(weight), sizes(heads)[3:])
    return node.builder.emit(relax.op.nn.rms_norm(heads, scale, [-1], epsilon))


def _attend_with_sink(
    node: Node, attention: Attention, q: Expr, k: Expr, v: Expr, biases: Sequence[Expr], first: Expr
) -> Expr:
    """Each head's sink adds to the softmax denominator, as the score of a first key whose value is zero."""
    (batch, queries, heads, _), keys, of = sizes(q), sizes(k)[1], node.dtype(0)
    sinks = node.context.conformed(node.tensor(11), [heads]) if node.has(11) else filled([heads], 0, of)

    def element(at: Indices, sink: te.Tensor, starts: te.Tensor, *terms: te.Tensor) -> Scalar:
        key = at[3] - 1
        total = sum(
            (spread(term, [*at[:3], key]) for term in terms[1:]), start=spread(terms[0], [*at[:3], key])
        )
        is_seen = tirx.all(key >= 0, *attention.sees(int64(starts(at[0])) + at[2], key))
        hidden = tirx.Select(key >= 0, tirx.const(-math.inf, of), sink(at[1]))
        return tirx.if_then_else(is_seen, total, hidden)

    terms = [stretched(node.context, x, [batch, heads, queries, keys]) for x in biases]
    bias = compute(node.builder, "mask", [batch, heads, queries, keys + 1], element, sinks, first, *terms)
    k, v = (emitted(node.builder, padded(node, x, [(0, 0), (1, 0), (0, 0), (0, 0)])) for x in (k, v))
    later = compute(node.builder, "positions", [batch], lambda at, starts: starts(*at) + 1, first)
    return attend_heads(node, Attention(origin="cache", hides_unfilled=True), q, k, v, [bias], later)
