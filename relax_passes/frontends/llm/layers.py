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
    # The names of the weights that the function has read so far, in order.
    weights_read: list[str] = field(default_factory=list)
    # Readers of one expression, as of a tied table, share one copy on the device.
    _decoded: dict[tuple[str, ...], relax.Expr] = field(default_factory=dict)

    @property
    def capacity(self) -> int:
        return int(self.caches[0].ty.shape[1])

    def emit(self, value: relax.Expr) -> relax.Expr:
        return emitted(self.builder, value)

    def has(self, name: str) -> bool:
        return name in self.weights

    def weight(self, *names: str, axis: int = 0) -> relax.Expr:
        """The weights of one encoding, joined, as float32. A back end can still store them as they come."""
        if names not in self._decoded:
            block_format = self._stored(names[0]).block_format
            parts = [self.parameters[name] for name in names]
            self.weights_read.extend(names)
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

    def _matrix(self, name: str) -> Weight:
        weight = self._stored(name)
        if len(weight.shape) != 2 or not weight.size:
            raise ValueError(f"{name} has the shape {list(weight.shape)}, and should be a matrix")
        return weight

    def embed(self, name: str) -> relax.Expr:
        self._matrix(f"{name}.weight")
        return self.emit(op.take(self.weight(f"{name}.weight"), self.tokens, 0, mode="clip"))

    def linear(self, x: relax.Expr, *names: str, bias: bool = False, transposed: bool = True) -> relax.Expr:
        """Apply the linear layers `names` to `x`, and concatenate their results."""
        return self.emit(_joined(self.products(x, *names, bias=bias, transposed=transposed)))

    def products(
        self, x: relax.Expr, *names: str, bias: bool = False, transposed: bool = True
    ) -> list[relax.Expr]:
        """The results of the linear layers `names`, among which neighbours of one encoding are joined."""
        x, results = self.emit(x), []
        for _, neighbours in groupby(names, lambda name: self._matrix(f"{name}.weight").encoding):
            group = list(neighbours)
            matrix = self.weight(*(f"{name}.weight" for name in group), axis=0 if transposed else 1)
            y = op.matmul(x, op.permute_dims(matrix) if transposed else matrix)
            if bias:
                y = op.add(y, _joined([self.weight(f"{name}.bias") for name in group]))
            results.append(self.emit(y))
        return results

    def logits(self, x: relax.Expr, table: str, is_tied: bool) -> relax.Expr:
        """Apply the output layer: a stored one, or else the embedding table, if it is tied to that."""
        head = table if is_tied and not self.has("lm_head.weight") else "lm_head"
        read, written = (self._matrix(f"{name}.weight").shape[0] for name in (table, head))
        if read != written:
            raise ValueError(f"{table} has {read} tokens, and {head} has {written}")
        return self.linear(x, head)

    def at_positions(self, name: str) -> relax.Expr:
        """The rows of a table for the positions of the tokens."""
        if self._stored(name).shape[:1] < (self.capacity,):
            raise ValueError(f"{name} does not have a row for each of {self.capacity} positions")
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
        before = window - 1 if window and window < self.capacity else None
        attention = Attention(scale, before=before, after=0, origin="cache", hides_unfilled=True)
        attended = attend(self.builder, attention, queries, keys, values, self.position)
        return self.emit(op.reshape(attended, [count, sizes.heads * sizes.head_width]))


def _joined(parts: Sequence[relax.Expr]) -> relax.Expr:
    return op.concat(parts, -1) if len(parts) > 1 else parts[0]
