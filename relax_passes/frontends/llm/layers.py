"""What decoders are built from, for one Relax function that takes some tokens at some position."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from tvm import relax
from tvm.relax import op

from relax_passes.frontends.llm.config import DamagedCheckpoint
from relax_passes.frontends.llm.weights import Weight
from relax_passes.ir.compute import converted, emitted
from relax_passes.ir.exprs import is_one
from relax_passes.operators.attention import Attention, attend
from relax_passes.operators.grouped_weights import dequantize_blocks
from relax_passes.operators.kv_cache import HeadNorm, append_to_cache


@dataclass(frozen=True)
class DecoderSizes:
    layers: int
    heads: int
    key_heads: int
    head_width: int

    def cache_shape(self, capacity: int) -> tuple[int, ...]:
        """The shape of one layer's KV cache: its keys, then its values."""
        return 2, capacity, self.key_heads, self.head_width


@dataclass(frozen=True)
class Layers:
    builder: relax.BlockBuilder
    sizes: DecoderSizes
    weights: Mapping[str, Weight]
    parameters: Mapping[str, relax.Var]
    tokens: relax.Var
    # The position of the first token, and the length of the whole text that the tokens are a chunk of.
    position: relax.Var
    length: relax.Expr
    caches: Sequence[relax.Var]
    # Readers of one expression, as of a tied table, share one copy on the device.
    _decoded: dict[tuple[str, ...], relax.Expr] = field(default_factory=dict)

    def emit(self, value: relax.Expr) -> relax.Expr:
        return emitted(self.builder, value)

    def has(self, name: str) -> bool:
        return name in self.weights

    def weight(self, *names: str, axis: int = 0) -> relax.Expr:
        """The weights of one encoding, joined, as float32. A back end can still store them as they come."""
        if names not in self._decoded:
            block_format = self._stored(names[0]).block_format
            parts = [self.parameters[name] for name in names]
            joined = self.emit(op.concat(parts, axis)) if len(parts) > 1 else parts[0]
            self._decoded[names] = (
                self.emit(dequantize_blocks(self.builder, joined, block_format))
                if block_format
                else converted(self.builder, joined, "float32")
            )
        return self._decoded[names]

    def _stored(self, name: str) -> Weight:
        if not self.has(name):
            raise DamagedCheckpoint(
                f"The checkpoint has no float tensor {name}. Use one that is whole and not quantized."
            )
        return self.weights[name]

    def embed(self, name: str) -> relax.Expr:
        return self.emit(op.take(self.weight(f"{name}.weight"), self.tokens, 0, mode="clip"))

    def linear(self, x: relax.Expr, *names: str, bias: bool = False, transposed: bool = True) -> relax.Expr:
        """Apply the linear layers `names` to `x`, and concatenate their results."""
        return self.emit(_joined(self.products(x, *names, bias=bias, transposed=transposed)))

    def products(
        self, x: relax.Expr, *names: str, bias: bool = False, transposed: bool = True
    ) -> list[relax.Expr]:
        """The results of the linear layers `names`, among which neighbours of one encoding are joined."""
        x, results = self.emit(x), []
        for _, neighbours in groupby(names, lambda name: self._stored(f"{name}.weight").encoding):
            group = list(neighbours)
            matrix = self.weight(*(f"{name}.weight" for name in group), axis=0 if transposed else 1)
            y = op.matmul(x, op.permute_dims(matrix) if transposed else matrix)
            if bias:
                y = op.add(y, _joined([self.weight(f"{name}.bias") for name in group]))
            results.append(self.emit(y))
        return results

    def logits(self, x: relax.Expr, tied_table: str | None) -> relax.Expr:
        """Apply the output layer: a stored one, or else the embedding table that it is tied to."""
        return self.linear(x, tied_table if tied_table and not self.has("lm_head.weight") else "lm_head")

    def at_positions(self, name: str) -> relax.Expr:
        """The rows of a table for the positions of the tokens."""
        count, positions = self.tokens.ty.shape[0], self.position
        if not is_one(count):
            positions = op.add(op.astype(op.arange(0, count, 1, "int64"), "int32"), positions)
        return self.emit(op.take(self.weight(name), positions, 0, mode="clip"))

    def attend(
        self,
        layer: int,
        qkv: Sequence[relax.Expr],
        rotary: relax.Expr | None = None,
        norm: HeadNorm | None = None,
        window: int | None = None,
        scale: float | None = None,
    ) -> relax.Expr:
        """Add the new keys and values to the layer's cache, and attend to it up to each token.

        A sliding `window` counts the token itself.
        """
        sizes, count = self.sizes, self.tokens.ty.shape[0]
        columns = sum(int(part.ty.shape[1]) for part in qkv)
        if (width := (sizes.heads + 2 * sizes.key_heads) * sizes.head_width) != columns:
            raise ValueError(f"its heads take {width} columns, and layer {layer} has {columns}")
        cache, queries = append_to_cache(self.builder, qkv, self.position, self.caches[layer], rotary, norm)
        widened = converted(self.builder, cache, "float32")
        keys, values = (op.strided_slice(widened, [0], [i], [i + 1]) for i in range(2))
        attention = Attention(
            scale, before=window - 1 if window else None, after=0, origin="cache", hides_unfilled=True
        )
        attended = attend(self.builder, attention, queries, keys, values, self.position)
        return self.emit(op.reshape(attended, [count, sizes.heads * sizes.head_width]))


def _joined(parts: Sequence[relax.Expr]) -> relax.Expr:
    return op.concat(parts, -1) if len(parts) > 1 else parts[0]
