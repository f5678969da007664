"""What decoders are built from, for one Relax function that takes some tokens at some position."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from tvm import relax
from tvm.relax import op

from relax_passes.ir.multi_dispatch import multi_dispatch_call
from relax_passes.ir.sizes import ceil_div
from relax_passes.ir.statements import Buffer, assign, for_each, when
from relax_passes.operators.attention import Attention, attend
from targets.vulkan.compiler.kernels.tir import Expr
from targets.vulkan.errors import ModelError


@dataclass(frozen=True)
class DecoderSizes:
    layers: int
    heads: int
    key_heads: int
    head_width: int

    def cache_shape(self, capacity: int) -> tuple[int, ...]:
        """The shape of one layer's KV cache: its keys, then its values."""
        return 2, capacity, self.key_heads, self.head_width


class Layers:
    def __init__(
        self,
        builder: relax.BlockBuilder,
        sizes: DecoderSizes,
        weights: Mapping[str, relax.Var],
        position: relax.Var,
        caches: Sequence[relax.Var],
    ) -> None:
        self.emit = builder.emit
        self._builder = builder
        self.sizes = sizes
        self._weights, self._position, self._caches = weights, position, caches

    def has(self, name: str) -> bool:
        return name in self._weights

    def weight(self, name: str) -> relax.Expr:
        if not self.has(name):
            raise ModelError(
                f"The checkpoint has no float tensor {name}. Use one that is whole and not quantized."
            )
        return self._weights[name]

    def linear(self, x: relax.Expr, *names: str, transposed: bool = True) -> relax.Expr:
        """Apply the linear layers `names` to `x`, and concatenate their results."""

        def joined(kind: str, axis: int) -> relax.Expr:
            parts = [self.weight(f"{name}.{kind}") for name in names]
            return op.concat(parts, axis) if len(parts) > 1 else parts[0]

        y = op.matmul(x, op.permute_dims(joined("weight", 0)) if transposed else joined("weight", 1))
        return self.emit(op.add(y, joined("bias", 0)) if self.has(f"{names[0]}.bias") else y)

    def logits(self, x: relax.Expr, tied_table: str | None) -> relax.Expr:
        """Apply the output layer: a stored one, or else the embedding table that it is tied to."""
        name = tied_table if tied_table and not self.has("lm_head.weight") else "lm_head"
        return self.linear(x, name)

    def at_positions(self, table: relax.Expr, count: Expr) -> relax.Expr:
        offsets = op.astype(op.arange(0, count, 1, "int64"), "int32")
        return self.emit(op.take(table, op.add(offsets, self._position), 0, mode="clip"))

    def attend(self, layer: int, qkv: relax.Expr, rotary: relax.Expr | None = None) -> relax.Expr:
        """Adds the new keys and values to the layer's cache, and attends to all of it up to each token.

        `rotary` is [position, cosine or sine, half a head].
        """
        sizes, count = self.sizes, qkv.ty.shape[0]
        if (width := (sizes.heads + 2 * sizes.key_heads) * sizes.head_width) != int(qkv.ty.shape[1]):
            raise ValueError(f"its heads take {width} columns, and layer {layer} has {int(qkv.ty.shape[1])}")
        inputs = [qkv, self._position, self._caches[layer], *([] if rotary is None else [rotary])]
        query_type = relax.TensorType([1, count, sizes.heads, sizes.head_width], "float32")
        both = self.emit(
            multi_dispatch_call(self._builder, "fill_cache", self._fill_cache, inputs, [query_type], [2])
        )
        keys, values = (op.strided_slice(both[0], [0], [i], [i + 1]) for i in range(2))
        attended = attend(
            self._builder, Attention(after=0, origin="cache"), both[1], keys, values, self._position
        )
        return self.emit(op.reshape(attended, [count, sizes.heads * sizes.head_width]))

    def _fill_cache(self, qkv: Buffer, position: Buffer, cache: Buffer, *others: Buffer) -> None:
        *rotary, queries = others
        heads, key_heads, width = self.sizes.heads, self.sizes.key_heads, self.sizes.head_width
        # In a head of odd width, the middle element ends the first half and also starts the second.
        with for_each([qkv.shape[0], heads + 2 * key_heads, ceil_div(width, 2)]) as (token, head, i):
            at = position[0].astype("int64") + token
            low, high = qkv[token, head * width + i], qkv[token, head * width + i + width // 2]
            rotated = low, high
            if rotary:
                cosine, sine = rotary[0][at, 0, i], rotary[0][at, 1, i]
                rotated = low * cosine - high * sine, high * cosine + low * sine

            def store(buffer: Buffer, place: Sequence[Expr], pair: Sequence[Expr]) -> None:
                for half, value in enumerate(pair):
                    assign(buffer, [*place, i + half * (width // 2)], value)

            with when(head < heads):
                store(queries, [0, token, head], rotated)
            with when(head >= heads, head < heads + key_heads):
                store(cache, [0, at, head - heads], rotated)
            with when(head >= heads + key_heads):
                store(cache, [1, at, head - heads - key_heads], (low, high))


@dataclass(frozen=True)
class Architecture:
    sizes: DecoderSizes
    # `body` maps tokens to hidden states, and `head` maps those to logits.
    body: Callable[[Layers, relax.Expr], relax.Expr]
    head: Callable[[Layers, relax.Expr], relax.Expr]
    # The embedding table, if the config ties the output layer to it.
    tied_table: str | None
    # Weights that the checkpoint does not hold, given the capacity.
    tables: Callable[[int], dict[str, np.ndarray]] = lambda capacity: {}
