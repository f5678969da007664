"""Scaled dot-product attention that exporters decompose, fused into one operator."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import tvm
from tvm import relax
from tvm.ir import Expr

from relax_passes.ir.exprs import Size, is_one, same_shape, same_size
from relax_passes.ir.rewrite import (
    Exactly,
    Graph,
    Match,
    Node,
    NoMatch,
    Op,
    Pattern,
    Rule,
    Scalar,
    Value,
    rewrite_pass,
)
from relax_passes.operators.attention import HIDDEN, Attention, described_call
from relax_passes.passes.channels import known_shape

# The permutation between (batch, heads, tokens, size) and nn.attention's (batch, tokens, heads, size).
_SWAP_HEADS = [0, 2, 1, 3]


def FuseAttention() -> tvm.transform.Pass:
    """`softmax(scale·q·kᵀ + bias)·v` becomes `nn.attention`, or `nn.attention_bias`.

    The scale may be on q, on k or on their product. A mask written with `where` becomes part of the bias,
    which cannot hide a key that holds NaN or an infinity. `optimize` has no such limit.
    """
    return fuse_attention(keeps_masks=False)


def fuse_attention(keeps_masks: bool) -> tvm.transform.Pass:
    """The attention fusion.

    With `keeps_masks`, attention under a `where` becomes our own operator, which can express the mask.
    """

    def scaled(value: Pattern, name: str) -> Pattern:
        return value * Scalar(f"{name}_factor") | Op("divide", value, Scalar(f"{name}_divisor")) | value

    def masked(value: Pattern) -> Pattern:
        fill = Scalar("fill")
        return Op("where", Value("keep"), value, fill) | Op("where", Value("drop"), fill, value)

    scores = scaled(Op("matmul", scaled(Value("q"), "q"), scaled(Value("k"), "k")), "scores")
    bias = Value("bias")
    logits = (
        scores | scores + bias | masked(scores) | masked(scores) + bias | masked(scores + Value("inner_bias"))
    )
    softmax = Op("nn.softmax", logits, name="softmax")
    # PyTorch gives zeros for a row whose every key is masked by -inf.
    guarded = Op("where", Op("isnan", softmax), Exactly(0), softmax, name="guard")
    attention = Op("matmul", softmax | guarded, Value("v"), name="product")
    rule = Rule("attention", Op("permute_dims", attention) | attention, partial(_attention, keeps_masks))
    return rewrite_pass("FuseAttention", [rule])


def _attention(keeps_masks: bool, match: Match) -> Callable[[Graph], Expr]:
    root = match.root
    q = match["q"]
    k = match["k"]
    v = match["v"]
    rank = len(known_shape(q))
    if rank not in (3, 4) or not all(same_shape(known_shape(q)[:-2], known_shape(o)[:-2]) for o in (k, v)):
        raise NoMatch("q, k and v do not have the same one or two batch axes")
    if match["softmax"].attrs.axis not in (-1, rank - 1):
        raise NoMatch("the softmax is not over the keys")
    if len({node.dtype for node in (q, k, v, match["softmax"], match.root)}) > 1:
        raise NoMatch("a matmul changes the dtype")
    scores_shape = [*known_shape(q)[:-1], known_shape(k)[-1]]
    if not same_shape(scores_shape, known_shape(match["softmax"])):
        raise NoMatch("a broadcast changes the shape of the scores")

    if rank == 4:
        operands = [
            _permuted(root, q, _SWAP_HEADS),
            _permuted(root, k, [0, 3, 1, 2]),
            _permuted(root, v, _SWAP_HEADS),
        ]
    else:
        operands = [relax.op.expand_dims(each, 2) for each in (q.expr, _permuted(root, k, [0, 2, 1]), v.expr)]
    scale = _scale(match)
    bias = _bias(match, scores_shape)

    def fused(graph: Graph) -> Expr:
        if bias is None:
            return relax.op.nn.attention(*operands, scale=tvm.tirx.FloatImm(q.dtype, scale))
        if not keeps_masks or "fill" not in match:
            return relax.op.nn.attention_bias(*operands, bias, scale=tvm.tirx.FloatImm(q.dtype, scale))
        bound = [graph.bind_before(root, operand) for operand in (*operands, bias)]
        return described_call(graph.builder, Attention(scale, has_bias=True, low_bias_hides=True), bound)

    return lambda graph: _as_matched(match, fused(graph), rank)


def _as_matched(match: Match, result: Expr, rank: int) -> Expr:
    if "guard" in match and not _has_finite_bias(match):
        result = relax.op.where(relax.op.isnan(result), relax.const(0, match.root.dtype), result)
    if rank == 3:
        result = relax.op.squeeze(result, [2])
    axes = _SWAP_HEADS if rank == 4 else [0, 1, 2]
    if match.root is not match["product"]:
        axes = [axes[axis] for axis in _axes(match.root)]
    return result if axes == sorted(axes) else relax.op.permute_dims(result, axes)


def _scale(match: Match) -> float:
    def product(kind: str) -> float:
        return math.prod(match.scalar(name) for name in match.named if name.endswith(kind))

    if product("_divisor") == 0 or not math.isfinite(product("_factor") / product("_divisor")):
        raise NoMatch("the scale is not finite")
    return product("_factor") / product("_divisor")


def _bias(match: Match, scores_shape: list[Size]) -> Expr | None:
    """All that is added to the scores, in the rank and the length that `nn.attention_bias` asks for."""
    dtype = match.root.dtype
    bias = match["inner_bias"].expr if "inner_bias" in match else None
    if "fill" in match:
        if not match.scalar("fill") <= HIDDEN:
            raise NoMatch(f"the mask's fill {match.scalar('fill'):g} is not low enough to be added instead")
        kept = relax.const(0, dtype) if bias is None else bias
        fill = relax.const(match.scalar("fill"), dtype)
        is_kept = "keep" in match
        mask = match["keep" if is_kept else "drop"].expr
        bias = relax.op.where(mask, kept, fill) if is_kept else relax.op.where(mask, fill, kept)
    if "bias" in match:
        bias = match["bias"].expr if bias is None else bias + match["bias"].expr
    if bias is None:
        return None

    shapes = [known_shape(match[name]) for name in ("bias", "inner_bias", "keep", "drop") if name in match]
    shape = [
        size if any(len(own) >= -axis and not is_one(own[axis]) for own in shapes) else 1
        for axis, size in enumerate(scores_shape, -len(scores_shape))
    ]
    if not same_size(shape[-1], scores_shape[-1]):
        shape[-1] = scores_shape[-1]
        bias = relax.op.broadcast_to(bias, shape)
    elif max(map(len, shapes)) == 4:
        return bias
    return relax.op.reshape(bias, shape if len(shape) == 4 else [shape[0], 1, *shape[1:]])


def _has_finite_bias(match: Match) -> bool:
    def is_finite(node: Node) -> bool:
        if node.source.op == "where":
            values = [operand.constant() for operand in node.source.operands[1:]]
        else:
            values = [node.constant()]
        return all(value is not None and np.isfinite(value).all() for value in values)

    terms = [match[name] for name in ("bias", "inner_bias", "fill") if name in match]
    return len(terms) <= 1 and all(map(is_finite, terms))  # two finite terms can add up to -inf


def _permuted(root: Node, node: Node, axes: list[int]) -> Expr:
    """`node` transposed, merged with the transposes that made it."""
    while node.is_near(root) and (step := _as_transpose(node)):
        node, axes = step[0], [step[1][axis] for axis in axes]
    return node.expr if axes == sorted(axes) else relax.op.permute_dims(node.expr, axes)


def _as_transpose(node: Node) -> tuple[Node, list[int]] | None:
    if node.op == "permute_dims":
        return node.operands[0], _axes(node)
    # PyTorch's exporter swaps the last two axes of four by way of rank 3.
    if node.op != "reshape" or node.ndim != 4 or node.operands[0].op != "permute_dims":
        return None
    swap = node.operands[0]
    flat = swap.operands[0]
    if flat.op != "reshape" or not flat.is_near(node) or flat.shape is None or _axes(swap) != [0, 2, 1]:
        return None
    old, new = flat.operands[0].shape or [], known_shape(node)
    if same_shape(old, [*new[:2], new[3], new[2]]) and same_shape(old[2:], flat.shape[1:]):
        return flat.operands[0], [0, 1, 3, 2]
    return None


def _axes(transpose: Node) -> list[int]:
    axes, rank = transpose.attrs.axes, transpose.ndim
    return list(reversed(range(rank))) if axes is None else [int(axis) % rank for axis in axes]
