"""ONNX's and ONNX Runtime's attention operators. Heads here are [batch, position, head, width]."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from tvm import relax, te, tirx
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.frontends.onnx.broadcasting import stretched
from relax_passes.frontends.onnx.converters.products import matmul
from relax_passes.frontends.onnx.converters.registry import Result, converts, converts_microsoft
from relax_passes.frontends.onnx.converters.shapes import concatenated
from relax_passes.frontends.onnx.node import Node
from relax_passes.ir.compute import (
    Indices,
    Scalar,
    compute,
    dtype,
    elementwise,
    emitted,
    int64,
    reshaped,
    sizes,
)
from relax_passes.ir.exprs import Size, same_size
from relax_passes.ir.sizes import broadcast, is_fixed, quotient
from relax_passes.operators.attention import Attention, Origin, attend, described_call
from relax_passes.operators.indexing import slice_axis


def split_heads(node: Node, tensor: Expr, count: int) -> Expr:
    tensor = emitted(node.builder, tensor)
    batch, positions, width = sizes(tensor)
    node.context.require_zero([width % count], f"{count} heads do not divide a width of {width}")
    return reshaped(node.builder, tensor, [batch, positions, count, quotient([width], [count])])


def merge_heads(node: Node, heads: Expr) -> Expr:
    batch, positions, count, width = sizes(heads)
    return reshaped(node.builder, heads, [batch, positions, count * width])


def swapped(node: Node, heads: Expr) -> Expr:
    """Transpose heads to or from [batch, head, position, width], the layout of KV caches."""
    return node.builder.emit(relax.op.permute_dims(heads, [0, 2, 1, 3]))


def _after(node: Node, past: Expr | None, heads: Expr) -> Expr:
    if past is None:
        return heads
    return emitted(node.builder, concatenated(node, [swapped(node, past), heads], 1))


def mask_bias(
    node: Node, shape: Sequence[Size], is_kept: Callable[..., Scalar], fill: float, *tensors: Expr
) -> Expr:
    zero, low = (tirx.const(value, node.dtype(0)) for value in (0, fill))
    return compute(
        node.builder, "mask", shape, lambda at, *own: tirx.Select(is_kept(at, *own), zero, low), *tensors
    )


def attend_heads(
    node: Node, attention: Attention, q: Expr, k: Expr, v: Expr, biases: Sequence[Expr], *positions: Expr
) -> Expr:
    """Attention with the node's scale and soft cap. Biases are broadcast to [batch, head, query, key]."""
    batch, queries, heads, width = sizes(q)
    _, keys, shared, _ = sizes(k)
    if not is_fixed(width, heads, shared) or heads % shared:
        raise Error(
            f"heads must be fixed in number and width, and shared evenly; got {sizes(q)} and {sizes(k)}"
        )
    k, v = (
        node.context.conformed(x, [batch, keys, shared, own]) for x, own in ((k, width), (v, sizes(v)[3]))
    )
    bias = [_total(node, biases, [batch, heads, queries, keys])] if biases else []
    cap = node.attrs.get("softcap", 0)
    attention = replace(
        attention,
        scale=node.attrs.get("scale") or 1 / math.sqrt(width),
        soft_cap=cap if cap > 0 else None,
        has_bias=bool(biases),
    )
    operands = [emitted(node.builder, operand) for operand in (q, k, v, *bias, *positions)]
    if shared == heads:
        return attend(node.builder, attention, *operands)
    # TVM's own lowering of `nn.attention` mixes up shared heads.
    return node.builder.emit(described_call(node.builder, attention, operands))


def _total(node: Node, biases: Sequence[Expr], scores: Sequence[Size]) -> Expr:
    terms = [stretched(node.context, bias, scores) for bias in biases]
    total = emitted(node.builder, sum(terms[1:], start=terms[0]))
    shape = broadcast([1, 1, 1, scores[3]], sizes(total))
    is_whole = len(sizes(total)) == 4 and same_size(sizes(total)[3], scores[3])
    return total if is_whole else node.builder.emit(relax.op.broadcast_to(total, shape))


@converts("Attention")
def _attention(node: Node) -> Result:
    attrs, builder = node.attrs, node.builder
    is_plain = (
        node.dtype(0) == node.dtype(2) and node.dtype(0) in ("float16", "float32") and attrs.get("scale") != 0
    )
    if not is_plain or node.wants(3):
        return None
    is_flat = len(node.shape(0)) == 3
    q, k, v = (
        split_heads(node, node.tensor(i), attrs[name]) if is_flat else swapped(node, node.tensor(i))
        for i, name in enumerate(("q_num_heads", "kv_num_heads", "kv_num_heads"))
    )
    if not is_fixed(*sizes(q)[2:], sizes(k)[2]):
        return None
    k, v = _after(node, node.optional(4), k), _after(node, node.optional(5), v)
    batch, queries, heads, _ = sizes(q)
    keys = sizes(k)[1]
    past = node.shape(4)[2] if node.has(4) else 0
    biases = [_padded_mask(node, keys)] if node.has(3) else []
    before, after = (attrs.get(f"{side}_window_size", -1) for side in ("left", "right"))
    window = Attention(before=before if before >= 0 else None, after=after if after >= 0 else None)
    window = replace(window, after=0) if attrs["is_causal"] else window

    def outputs(result: Expr) -> Result:
        return [(merge_heads if is_flat else swapped)(node, result), swapped(node, k), swapped(node, v)]

    if node.has(6):
        return outputs(_attend_over_filled(node, window, q, k, v, biases))
    is_masked = window != Attention()
    if is_masked and not biases and (not node.has(4) or same_size(past + queries, keys)):
        origin: Origin = "last_key" if node.has(4) else "first_key"
        attention = replace(window, origin=origin, zero_if_unseen=window.before is not None)
    else:
        attention = Attention()
        if is_masked:
            biases.append(
                mask_bias(
                    node, [queries, keys], lambda at: tirx.all(*window.sees(at[0] + past, at[1])), -math.inf
                )
            )
    biases = [_total(node, biases, [batch, heads, queries, keys])] if biases else []
    result = attend_heads(node, attention, q, k, v, biases)
    if node.has(3) or (biases and window.before is not None):  # a query that may see no key gives zeros
        row_max = swapped(node, relax.op.max(biases[0], [3], keepdims=True))
        minus_infinity, zero = (tirx.const(value, dtype(result)) for value in (-math.inf, 0))
        result = elementwise(
            builder, "unseen", lambda x, top: tirx.Select(top.equal(minus_infinity), zero, x), result, row_max
        )
    return outputs(result)


def _attend_over_filled(
    node: Node, window: Attention, q: Expr, k: Expr, v: Expr, biases: Sequence[Expr]
) -> Expr:
    """Attention over a cache of which `nonpad_kv_seqlen` says how much is filled, the queries included."""
    if node.has(4):
        raise Error("nonpad_kv_seqlen cannot be combined with past_key; export it with one of them")
    batch, queries, *_ = sizes(q)
    lengths = node.context.conformed(node.tensor(6), [batch])
    node.context.check_indices(lengths, [sizes(k)[1] + 1], allows_negative=False)
    first = compute(
        node.builder,
        "positions",
        [batch],
        lambda at, own: (int64(own(*at)) - queries).astype("int32"),
        lengths,
    )
    attention = replace(window, origin="cache", hides_unfilled=True, zero_if_unseen=True)
    return attend_heads(node, attention, q, k, v, biases, first)


def _padded_mask(node: Node, keys: Size) -> Expr:
    *outer, length = node.shape(3)
    zero, minus_infinity = (tirx.const(value, node.dtype(0)) for value in (0, -math.inf))

    def element(at: Indices, mask: te.Tensor) -> Scalar:
        value = (
            tirx.Select(mask(*at), zero, minus_infinity)
            if node.dtype(3) == "bool"
            else mask(*at).astype(node.dtype(0))
        )
        return value if same_size(length, keys) else tirx.if_then_else(at[-1] < length, value, minus_infinity)

    return compute(node.builder, "mask", [*outer, keys], element, node.tensor(3))


def _attend_with_masks(node: Node, q: Expr, k: Expr, v: Expr, mask: int, bias: int) -> Expr:
    """Attention with ONNX Runtime's key mask and bias. `mask` and `bias` are the numbers of those inputs."""
    batch, queries, *_ = sizes(q)
    keys = sizes(k)[1]
    biases = [node.tensor(bias)] if node.has(bias) else []
    if node.has(mask):
        biases.append(_key_mask(node, node.tensor(mask), batch, queries, keys))
    attention = Attention(after=0, origin="last_key") if node.attrs.get("unidirectional") else Attention()
    return merge_heads(node, attend_heads(node, attention, q, k, v, biases))


def _key_mask(node: Node, mask: Expr, batch: Size, queries: Size, keys: Size) -> Expr:
    """The bias for a key mask.

    The mask holds each sequence's end, or the ends and then the starts, or a flag for each key.
    """
    shape = sizes(mask)

    def is_before_end(at: Indices, ends: te.Tensor) -> Scalar:
        return at[3] < ends(at[0])

    def is_in_range(at: Indices, bounds: te.Tensor) -> Scalar:
        return tirx.all(is_before_end(at, bounds), at[3] >= bounds(at[0] + batch))

    def is_flagged(at: Indices, flags: te.Tensor) -> Scalar:
        return (flags(at[0], at[2], at[3]) if len(shape) > 2 else flags(at[0], at[3])) > 0

    is_kept: Callable[..., Scalar]
    if len(shape) != 1:
        is_kept = is_flagged
        wanted = [batch, queries, keys] if len(shape) > 2 else [batch, keys]
    elif same_size(shape[0], 2 * batch):
        is_kept, wanted = is_in_range, shape
    else:
        is_kept, wanted = is_before_end, [batch]
    scores = [batch, 1, queries if len(shape) > 2 else 1, keys]
    fill = node.attrs.get("mask_filter_value", -10000.0)
    return mask_bias(node, scores, is_kept, fill, node.context.conformed(mask, wanted))


@converts_microsoft("Attention")
def _packed_attention(node: Node) -> Result:
    node.refuse("do_rotary", "past_present_share_buffer", inputs=[6])
    builder, packed = node.builder, matmul(node, node.tensor(0), node.tensor(1))
    packed = builder.emit(relax.op.add(packed, node.tensor(2)) if node.has(2) else packed)
    widths = node.attrs.get("qkv_hidden_sizes") or [node.shape(1)[1] // 3] * 3
    parts = (slice_axis(builder, packed, 2, sum(widths[:i]), sum(widths[: i + 1])) for i in range(3))
    q, k, v = (split_heads(node, part, node.attrs["num_heads"]) for part in parts)
    if node.has(4):
        past = [relax.op.squeeze(slice_axis(builder, node.tensor(4), 0, i, i + 1), [0]) for i in (0, 1)]
        k, v = _after(node, past[0], k), _after(node, past[1], v)
    present = [relax.op.stack([swapped(node, k), swapped(node, v)])] if node.wants(1) else []
    return [_attend_with_masks(node, q, k, v, mask=3, bias=5), *present]


def _unpacked(node: Node, index: int) -> list[Expr]:
    """The tensors in an input, which holds several if it is [batch, position, head, tensor, width]."""
    if not node.has(index) or len(node.shape(index)) != 5:
        return [node.tensor(index)] if node.has(index) else []
    batch, positions, heads, count, width = node.shape(index)
    parts = (slice_axis(node.builder, node.tensor(index), 3, i, i + 1) for i in range(count))
    return [reshaped(node.builder, part, [batch, positions, heads * width]) for part in parts]


@converts_microsoft("MultiHeadAttention")
def _multi_head_attention(node: Node) -> Result:
    node.refuse(inputs=[8, 9], outputs_from=3)
    count = node.attrs["num_heads"]
    given = [*_unpacked(node, 0), *_unpacked(node, 1), *_unpacked(node, 2)]
    if len(given) != 3:
        raise Error(f"expected queries, keys and values, but its inputs hold {len(given)} of them")
    widths = [sizes(given[0])[2], sizes(given[0])[2], sizes(given[2])[-1]]

    def heads(index: int) -> Expr:
        tensor = given[index]
        start = sum(widths[:index])
        if len(sizes(tensor)) == 4:  # from a cache, so its bias is in it
            return swapped(node, tensor)
        if node.has(3):
            tensor += slice_axis(node.builder, node.tensor(3), 0, start, start + widths[index])
        return split_heads(node, tensor, count)

    q = heads(0)
    k = _after(node, node.optional(6), heads(1))
    v = _after(node, node.optional(7), heads(2))
    return [_attend_with_masks(node, q, k, v, mask=4, bias=5), swapped(node, k), swapped(node, v)]
