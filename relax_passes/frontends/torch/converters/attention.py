"""Scaled dot-product attention, as one `nn.attention` or `nn.attention_bias`."""

import math
from typing import Any

import torch
from tvm import relax, tirx
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.frontends.torch.converters.registry import converts
from relax_passes.frontends.torch.node import Node, Operand
from relax_passes.ir.compute import Indices, Scalar, dtype, reduce, sizes
from relax_passes.ir.exprs import Size, is_one
from relax_passes.ir.sizes import is_empty, product
from relax_passes.operators.attention import Attention, attend

_SWAP_HEADS = [0, 2, 1, 3]  # between PyTorch's (batch, heads, tokens, size) and Relax's order


@converts("scaled_dot_product_attention")
def _attention(node: Node, q: Expr, k: Expr, v: Expr, mask: Expr | None, *settings: Operand) -> Expr:
    dropout, is_causal, scale, shares_keys = settings
    if dropout:
        raise Error("it drops out at random; call model.eval() before exporting, or pass dropout_p=0")
    if is_empty(node.shape) or is_empty(sizes(k)):
        return node.full(0)
    *batch, heads, queries, _ = [1] * (4 - len(node.shape)) + node.shape
    keys = sizes(k)[-2]
    key_heads = heads
    if k.ty.ndim > 2 and v.ty.ndim > 2 and not is_one(sizes(k)[-3]) and shares_keys:
        key_heads = sizes(k)[-3]

    def arranged(x: Expr, own_heads: Size, tokens: Size) -> Expr:
        tail = [own_heads, tokens, sizes(x)[-1]]
        return node.permute(
            node.reshape(node.broadcast(x, [*batch, *tail]), [product(batch), *tail]), _SWAP_HEADS
        )

    if scale is not None and not isinstance(scale, int | float):
        q, scale = node.emit(q * node.cast(scale)), 1.0
    operands = [arranged(q, heads, queries), arranged(k, key_heads, keys), arranged(v, key_heads, keys)]
    attention = Attention(scale, after=0 if is_causal else None, has_bias=mask is not None)
    if mask is None:
        return node.reshape(node.permute(attend(node.builder, attention, *operands), _SWAP_HEADS), node.shape)

    key = (mask, node.dtype, str([*batch, keys]))
    if key not in node.shared:
        bias = _bias(node, mask, batch, keys)
        node.shared[key] = bias, None if _leaves_every_row_a_key(node, mask) else _sees_a_key(node, bias)
    bias, sees_a_key = node.shared[key]
    result = attend(node.builder, attention, *operands, bias)
    if sees_a_key is not None:
        result = relax.op.where(sees_a_key, result, node.cast(0))  # as PyTorch, where softmax gives NaN
    return node.reshape(node.permute(result, _SWAP_HEADS), node.shape)


@converts("_scaled_dot_product_flash_attention_for_cpu")
def _flash_attention(node: Node, q: Expr, k: Expr, v: Expr, *settings: Any) -> list[Expr]:
    dropout, is_causal, mask, scale = settings
    return [_attention(node, q, k, v, mask, dropout, is_causal, scale, True)]


def _bias(node: Node, mask: Expr, batch: list[Size], keys: Size) -> Expr:
    """What is added to the scores, as (batch, heads, queries, keys). All but the last may be 1."""
    bias = relax.op.where(mask, node.cast(0), node.cast(-math.inf)) if dtype(mask) == "bool" else mask
    *own, heads, queries, _ = [1] * (len(batch) + 3 - mask.ty.ndim) + sizes(mask)
    own = own if all(map(is_one, own)) else batch
    bias = node.broadcast(node.cast(bias), [*own, heads, queries, keys])
    return node.reshape(bias, [product(own), heads, queries, keys])


def _leaves_every_row_a_key(node: Node, mask: Expr) -> bool:
    known = node.known.get(mask)
    if known is None:
        return False
    return bool((known if known.dtype == torch.bool else known != -math.inf).any(-1).all())


def _sees_a_key(node: Node, bias: Expr) -> Expr:
    batch, heads, queries, keys = sizes(bias)

    def is_visible(at: Indices, taps: Indices, data: Any) -> Scalar:
        is_hidden = data(at[0], at[2], at[1], taps[0]).equal(tirx.const(-math.inf, node.dtype))
        return tirx.Select(is_hidden, 0, 1)

    found = reduce(
        node.builder, "sees_a_key", [batch, queries, heads, 1], [keys], is_visible, bias, how="max"
    )
    return node.emit(relax.op.greater(found, node.cast(0, "int32")))
