"""One description of attention, for every frontend and back end.

Queries, keys and values are [batch, position, head, width]. Keys and values may have fewer heads, each of
which serves a group of neighbouring query heads. A bias broadcasts to [batch, head, query, key].
"""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import tvm
from tvm import relax, te, tirx
from tvm.ir import Call, Expr

from relax_passes.errors import Error
from relax_passes.ir.compute import (
    Scalar,
    dtype,
    emitted,
    identity,
    int64,
    real_type,
    spread,
    wide_type,
)
from relax_passes.ir.exprs import op_name
from relax_passes.ir.sizes import is_always

_ATTRIBUTE = "relax_passes.attention"
_MAX_WINDOW = 2**30
# Adding a finite score to a bias this low changes nothing.
HIDDEN = -1e30
Origin = Literal["first_key", "last_key", "cache"]
_CORNERS: dict[str, Origin] = {"TopLeft": "first_key", "BottomRight": "last_key"}


@dataclass(frozen=True)
class Attention:
    """softmax(mask(cap(scale · q · kᵀ) + bias)) · v."""

    # The factor on the scores. The default is 1 / sqrt(width).
    scale: float | None = None
    # How many keys before and after its own position a query sees; None for all. A causal mask has `after=0`.
    before: int | None = None
    after: int | None = None
    # How positions are aligned: the first query at the first key, or the last at the last. Over a KV cache, a
    # further operand holds the first query's position, for each sequence or for all.
    origin: Origin = "first_key"
    # Over a KV cache, the keys and values after the last query's count for nothing, even if they are NaN.
    hides_unfilled: bool = False
    # Scores become cap · tanh(score / cap).
    soft_cap: float | None = None
    has_bias: bool = False
    # A bias of HIDDEN or less stands for a mask, and replaces the score even if that is NaN.
    low_bias_hides: bool = False
    # A query that sees no key gives zeros, and not NaN.
    zero_if_unseen: bool = False
    # Whether the operands of both products may be rounded to float16.
    multiplies_halves: bool = False

    def __post_init__(self) -> None:
        # No tensor is that long, and a position plus such a window would overflow.
        for side in ("before", "after"):
            if (getattr(self, side) or 0) >= _MAX_WINDOW:
                object.__setattr__(self, side, None)

    @classmethod
    def of_operator(cls, call: Call) -> Attention:
        """Describe Relax's `nn.attention` or `nn.attention_bias`, whose window counts the query's own key."""
        attrs, has_bias = call.attrs, len(call.args) > 3
        plain = cls(None if attrs.scale is None else attrs.scale.value, has_bias=has_bias)
        if attrs.causal_mask is None and attrs.window_size is None:
            return plain
        if attrs.causal_mask not in _CORNERS:
            raise Error(
                "nn.attention takes the causal masks TopLeft and BottomRight, and a window only with one"
            )
        before = None if attrs.window_size is None else int(attrs.window_size) - 1
        return replace(plain, before=before, after=0, origin=_CORNERS[attrs.causal_mask])

    def factor(self, width: Any, of: str) -> Scalar:
        if self.scale is None and not isinstance(width, int):
            return 1 / tirx.sqrt(width.astype(of))
        return tirx.const(1 / math.sqrt(width) if self.scale is None else self.scale, of)

    def first_position(self, queries: Any, keys: Any, in_cache: Scalar | None) -> Scalar:
        return int64({"first_key": 0, "last_key": keys - queries, "cache": in_cache}[self.origin])

    def sees(self, position: Scalar, key: Scalar) -> list[Scalar]:
        """The conditions under which the query at `position` sees `key`."""
        earliest = [] if self.before is None else [key >= position - self.before]
        return earliest + ([] if self.after is None else [key <= position + self.after])

    def is_filled(self, first: Scalar, queries: Any, key: Scalar) -> list[Scalar]:
        """The conditions under which `key` is in use, where the first query is at the position `first`."""
        return [key < first + queries] if self.hides_unfilled else []

    def score(self, scaled: Scalar, bias: Scalar | None, is_seen: Sequence[Scalar]) -> Scalar:
        of = dtype(scaled)
        if self.soft_cap is not None:
            scaled = tirx.tanh(scaled * tirx.const(1 / self.soft_cap, of)) * tirx.const(self.soft_cap, of)
        value = scaled if bias is None else scaled + bias.astype(of)
        if bias is not None and self.low_bias_hides:
            value = tirx.Select(bias.astype(of) <= tirx.const(HIDDEN, of), bias.astype(of), value)
        return tirx.Select(tirx.all(*is_seen), value, tirx.const(-math.inf, of)) if is_seen else value

    def normalized(self, total: Scalar, denominator: Scalar, keys: Any) -> Scalar:
        """The output accumulator over the softmax denominator.

        Over no keys at all it is an empty sum, and so 0.
        """
        zero, quotient = tirx.const(0, dtype(total)), total / denominator
        if self.zero_if_unseen:
            return tirx.Select(denominator.equal(zero), zero, quotient)
        return quotient if is_always(keys > 0) else tirx.Select(int64(keys) > 0, quotient, zero)

    def split_operands(self, operands: Sequence[Any]) -> tuple[Any, Any, Any, Any, Any]:
        """Queries, keys, values, the bias or None, and the positions in a cache or None."""
        q, k, v, *rest = operands
        return q, k, v, rest[0] if self.has_bias else None, rest[-1] if self.origin == "cache" else None


def attend(builder: relax.BlockBuilder, attention: Attention, *operands: Expr) -> Expr:
    """Emit attention as Relax's own operator if that can express it, and otherwise as a described call."""
    corner = next((name for name, origin in _CORNERS.items() if origin == attention.origin), None)
    expressible = Attention(attention.scale, has_bias=attention.has_bias)
    if corner and attention.after == 0:
        expressible = replace(expressible, after=0, origin=attention.origin)
    operands = tuple(emitted(builder, operand) for operand in operands)
    if attention != expressible:
        return builder.emit(described_call(builder, attention, operands))
    scale = None if attention.scale is None else tirx.FloatImm(real_type(dtype(operands[0])), attention.scale)
    operator = relax.op.nn.attention_bias if attention.has_bias else relax.op.nn.attention
    return builder.emit(
        operator(*operands, scale=scale, causal_mask=corner if attention.after == 0 else None)
    )


def described_call(builder: relax.BlockBuilder, attention: Attention, operands: Sequence[Expr]) -> Call:
    """Attention as a call of plain loops, which any target can run.

    A back end that finds their `attention_of` can do better.
    """
    attributes = {_ATTRIBUTE: json.dumps(asdict(attention))}
    return builder.call_te(
        lambda *tensors: _loops(attention, tensors),
        *operands,
        primfunc_name_hint="attention",
        primfunc_attrs=attributes,
    )


def attention_of(mod: tvm.IRModule | None, value: Expr) -> tuple[Attention, list[Expr]] | None:
    """The description and the operands, if `value` is attention in either form. `mod` holds its function."""
    if op_name(value) in ("nn.attention", "nn.attention_bias"):
        return Attention.of_operator(value), list(value.args)
    if op_name(value) != "call_tir" or mod is None or _ATTRIBUTE not in mod[value.args[0]].attrs:
        return None
    tensors = [given for given in value.args[1].fields if isinstance(given.ty, relax.TensorType)]
    return Attention(**json.loads(mod[value.args[0]].attrs[_ATTRIBUTE])), tensors


def _loops(attention: Attention, operands: Sequence[te.Tensor]) -> te.Tensor:
    q, k, v, bias, positions = attention.split_operands(operands)
    (batch, queries, heads, width), (_, keys, key_heads, value_width) = q.shape, v.shape
    wide, rows = wide_type(str(q.dtype)), [batch, heads, queries]

    def over(extent: Any) -> Any:
        return te.reduce_axis((int64(0), extent), "summed")

    def key_head(head: Scalar) -> Scalar:
        return head // (heads // key_heads)

    def product(b: Scalar, h: Scalar, i: Scalar, j: Scalar) -> Scalar:
        d = over(width)
        return te.sum(q(b, i, h, d).astype(wide) * k(b, j, key_head(h), d).astype(wide), d)

    def first(b: Scalar) -> Scalar:
        return attention.first_position(queries, keys, None if positions is None else spread(positions, [b]))

    def score(b: Scalar, h: Scalar, i: Scalar, j: Scalar) -> Scalar:
        added = None if bias is None else spread(bias, [b, h, i, j])
        is_seen = attention.sees(first(b) + i, j) + attention.is_filled(first(b), queries, j)
        return attention.score(products(b, h, i, j) * attention.factor(width, wide), added, is_seen)

    def row_max(*row: Scalar) -> Scalar:
        j = over(keys)
        return te.max(scores(*row, j), j)

    def weight(*at: Scalar) -> Scalar:
        is_unseen = maxima(*at[:3]).equal(identity("max", wide))
        return tirx.exp(scores(*at) - tirx.Select(is_unseen, tirx.const(0, wide), maxima(*at[:3])))

    def denominator(*row: Scalar) -> Scalar:
        j = over(keys)
        return te.sum(weights(*row, j), j)

    def total(b: Scalar, i: Scalar, h: Scalar, d: Scalar) -> Scalar:
        j = over(keys)
        value = v(b, j, key_head(h), d).astype(wide)
        for condition in attention.is_filled(first(b), queries, j):
            value = tirx.Select(condition, value, tirx.const(0, wide))
        return te.sum(weights(b, h, i, j) * value, j)

    def result(b: Scalar, i: Scalar, h: Scalar, d: Scalar) -> Scalar:
        return attention.normalized(totals(b, i, h, d), denominators(b, h, i), keys).astype(str(q.dtype))

    products = te.compute([*rows, keys], product, "products")
    scores = te.compute([*rows, keys], score, "scores")
    maxima = te.compute(rows, row_max, "maxima")
    weights = te.compute([*rows, keys], weight, "weights")
    denominators = te.compute(rows, denominator, "denominators")
    totals = te.compute([batch, queries, heads, value_width], total, "totals")
    return te.compute(totals.shape, result, "attention")
