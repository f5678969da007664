"""Appending to a KV cache in place, with the Q/K norm and the rotary embedding in the same dispatch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tvm import relax, tirx
from tvm.ir import Expr

from relax_passes.ir.compute import Scalar, clamped, emitted, int64, sizes
from relax_passes.ir.multi_dispatch import multi_dispatch_call
from relax_passes.ir.sizes import ceil_div
from relax_passes.ir.statements import Buffer, assign, for_each, let, repeat, variable, when


@dataclass(frozen=True)
class HeadNorm:
    """An RMS norm over each query head and key head. `scales` is [queries or keys, width]."""

    scales: Expr
    epsilon: float


def append_to_cache(
    builder: relax.BlockBuilder,
    qkv: Sequence[Expr],
    position: Expr,
    cache: Expr,
    rotary: Expr | None = None,
    norm: HeadNorm | None = None,
) -> tuple[Expr, Expr]:
    """The cache with the new keys and values from `position` on, and the queries as [1, token, head, width].

    `qkv` is [token, all heads side by side], in one or more parts. `cache` is [keys or values, position,
    head, width]. `rotary` is [token, cosine or sine, pair]. It may have fewer pairs than a head, whose other
    elements do not rotate.
    """
    count, part_widths = sizes(qkv[0])[0], [int(sizes(part)[1]) for part in qkv]
    key_heads, width = map(int, sizes(cache)[2:])
    heads = sum(part_widths) // width - 2 * key_heads
    pairs = 0 if rotary is None else int(sizes(rotary)[2])
    given = {"cache": cache, "position": position, "rotary": rotary}
    given |= {f"qkv{i}": part for i, part in enumerate(qkv)}
    given["scales"] = norm.scales if norm else None
    inputs = {name: emitted(builder, tensor) for name, tensor in given.items() if tensor is not None}

    def read(buffers: Mapping[str, Buffer], token: Scalar, column: Scalar, part: int = 0) -> Scalar:
        own = buffers[f"qkv{part}"][token, column]
        if part == len(qkv) - 1:
            return own
        later = read(buffers, token, column - part_widths[part], part + 1)
        return tirx.if_then_else(column < part_widths[part], own, later)

    def read_pair(
        buffers: Mapping[str, Buffer], token: Scalar, head: Scalar, at: Sequence[Scalar]
    ) -> list[Scalar]:
        pair = [read(buffers, token, head * width + column) for column in at]
        if norm is None:
            return pair
        squares = variable(tirx.const(0, "float32"))
        with repeat(width) as column:
            element = let(read(buffers, token, head * width + column))
            assign(squares, [0], squares[0] + element * element)
        factor = let(1 / tirx.sqrt(squares[0] / width + norm.epsilon))
        kind = int64(head >= heads)
        return [
            tirx.Select(head < heads + key_heads, value * factor * buffers["scales"][kind, column], value)
            for value, column in zip(pair, at, strict=True)
        ]

    def body(*operands: Buffer) -> None:
        buffers = dict(zip([*inputs, "queries"], operands, strict=True))
        with for_each([count, heads + 2 * key_heads, ceil_div(width, 2)]) as (token, head, i):
            at = _columns(i, pairs, width)
            low, high = read_pair(buffers, token, head, at)
            rotated = [low, high]
            if pairs:
                cosine, sine = (buffers["rotary"][token, k, tirx.min(i, pairs - 1)] for k in range(2))
                rotated = [low * cosine - high * sine, high * cosine + low * sine]
                if 2 * pairs < width:
                    rotated = [
                        tirx.Select(i < pairs, rotated[0], low),
                        tirx.Select(i < pairs, rotated[1], high),
                    ]

            def store(name: str, place: Sequence[Scalar], pair: Sequence[Scalar]) -> None:
                for column, value in zip(at, pair, strict=True):
                    assign(buffers[name], [*place, column], value.astype(str(buffers[name].dtype)))

            slot = clamped(int64(buffers["position"][0]) + token, 0, sizes(cache)[1] - 1)
            with when(head < heads):
                store("queries", [0, token, head], rotated)
            with when(head >= heads, head < heads + key_heads):
                store("cache", [0, slot, head - heads], rotated)
            with when(head >= heads + key_heads):
                store("cache", [1, slot, head - heads - key_heads], (low, high))

    queries = relax.TensorType([1, count, heads, width], "float32")
    both = builder.emit(multi_dispatch_call(builder, "fill_cache", body, [*inputs.values()], [queries], [0]))
    return both[0], both[1]


def _columns(i: Scalar, pairs: int, width: int) -> list[Scalar]:
    """The two elements of a head that thread `i` takes: a rotary pair, or else two that do not rotate."""
    if 2 * pairs in (0, width):
        # In a head of odd width, the middle element ends the first half and also starts the second.
        return [i, i + width // 2]
    return [tirx.Select(i < pairs, i, i + pairs), tirx.Select(i < pairs, i + pairs, i + width // 2)]
