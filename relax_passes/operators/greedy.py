"""Greedy decoding's choice of the next token, in a few dispatches however large the vocabulary is."""

from __future__ import annotations

import math
from collections.abc import Callable

from tvm import relax, tirx
from tvm.ir import Expr

from relax_passes.ir.compute import Scalar, clamped, int64, sizes
from relax_passes.ir.multi_dispatch import emit_multi_dispatch, multi_dispatch_call
from relax_passes.ir.sizes import ceil_div
from relax_passes.ir.statements import (
    TEAM_SCOPE,
    Buffer,
    allocate,
    assign,
    for_each,
    index,
    let,
    repeat,
    scratch,
    together,
    when,
)

# It stands for the token where a logit is infinite or NaN.
NO_TOKEN = -1
_LOGITS_PER_THREAD = 32
_TEAM = 64
# A logit and its token.
_Candidate = tuple[Scalar, Scalar]


def with_repetition_penalty(
    builder: relax.BlockBuilder, logits: Expr, tokens: Expr, position: Expr, history: Expr, penalty: float
) -> Expr:
    """The last row of the logits, lowered for the tokens of the text so far.

    `history` has the token at each earlier position, and gains `tokens` in place.
    """
    (rows, vocabulary), (count,), (capacity,) = map(sizes, (logits, tokens, history))

    def body(text: Buffer, given: Buffer, new: Buffer, first: Buffer, result: Buffer) -> None:
        with for_each([count]) as (i,):
            assign(text, [clamped(int64(first[0]) + i, 0, capacity - 1)], new[i])
        with for_each([vocabulary]) as (token,):
            assign(result, [0, token], given[rows - 1, token])
        # The threads of a repeated token all write one value.
        with for_each([capacity]) as (i,), when(i < int64(first[0]) + count):
            token = let(clamped(int64(text[i]), 0, vocabulary - 1))
            logit = let(given[rows - 1, token])
            assign(result, [0, token], tirx.Select(logit < 0, logit * penalty, logit / penalty))

    inputs, result = [history, logits, tokens, position], relax.TensorType([1, vocabulary], "float32")
    both = builder.emit(multi_dispatch_call(builder, "repetition_penalty", body, inputs, [result], [0]))
    return builder.emit(both[1])


def greedy_step(
    builder: relax.BlockBuilder, logits: Expr, position: Expr, count: Scalar
) -> tuple[Expr, Expr]:
    """The first token with the largest logit in the last row, and its position, `position + count`."""
    rows, vocabulary = sizes(logits)
    parts = ceil_div(int(vocabulary), _LOGITS_PER_THREAD)

    def body(given: Buffer, first_position: Buffer, token: Buffer, next_position: Buffer) -> None:
        def candidate(i: Scalar) -> _Candidate:
            i = tirx.min(i, vocabulary - 1)
            logit = let(given[rows - 1, i])
            is_finite = tirx.abs(logit) < math.inf
            return tirx.Select(is_finite, logit, math.inf), tirx.Select(
                is_finite, i.astype("int32"), NO_TOKEN
            )

        by_part = scratch([2, parts], "int32")
        with for_each([parts]) as (part,):
            _keep(by_part, part, _best(_LOGITS_PER_THREAD, lambda i: candidate(i * parts + part)))
        with for_each([1]):
            by_thread = allocate("by_thread", [2, _TEAM], "int32", TEAM_SCOPE)
            with together(_TEAM) as thread:
                share = ceil_div(parts, _TEAM)
                best = _best(share, lambda i: _read(by_part, tirx.min(i * _TEAM + thread, parts - 1)))
                _keep(by_thread, thread, best)
            with together(1):
                assign(token, [0], _best(_TEAM, lambda i: _read(by_thread, i))[1])
                assign(next_position, [0], first_position[0] + tirx.convert(count).astype("int32"))

    outputs = [relax.TensorType([1], "int32")] * 2
    both = emit_multi_dispatch(builder, "greedy_step", body, [logits, position], outputs)
    return builder.emit(both[0]), builder.emit(both[1])


def _best(count: int, candidate: Callable[[Scalar], _Candidate]) -> _Candidate:
    best = allocate("best", [2, 1], "int32")
    _keep(best, 0, candidate(index(0)))
    with repeat(count) as i:
        logit, token = map(let, candidate(i))
        best_logit, best_token = _read(best, 0)
        with when(tirx.any(logit > best_logit, tirx.all(logit >= best_logit, token < best_token))):
            _keep(best, 0, (logit, token))
    return _read(best, 0)


def _read(buffer: Buffer, at: Scalar) -> _Candidate:
    return tirx.reinterpret("float32", buffer[0, at]), buffer[1, at]


def _keep(buffer: Buffer, at: Scalar, candidate: _Candidate) -> None:
    # One buffer holds both, since TVM would merge two shared ones of different types.
    assign(buffer, [0, at], tirx.reinterpret("int32", candidate[0]))
    assign(buffer, [1, at], candidate[1])
