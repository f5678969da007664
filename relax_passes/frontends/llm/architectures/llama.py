"""Llama: RMS norms, rotary grouped-query attention and a gated MLP. Its relatives override parts of it."""

from __future__ import annotations

from typing import ClassVar

from tvm import relax
from tvm.relax import op

from relax_passes.frontends.llm.architectures.base import Architecture, LayerNames
from relax_passes.frontends.llm.config import Config, activation, require_neutral
from relax_passes.frontends.llm.layers import DecoderSizes, Layers
from relax_passes.frontends.llm.rotary import Rotary, rope_parameters, scaled_rotary
from relax_passes.frontends.llm.weights import Weight
from relax_passes.operators.kv_cache import HeadNorm


class Llama(Architecture):
    defaults: ClassVar[Config] = {"hidden_act": "silu", "rms_norm_eps": 1e-6, "max_position_embeddings": 2048}
    table = "embed_tokens"
    # The stored layers that are joined into one product.
    qkv_layers: ClassVar[tuple[str, ...]] = ("q_proj", "k_proj", "v_proj")
    gate_up_layers: ClassVar[tuple[str, ...]] = ("gate_proj", "up_proj")
    has_qk_norm: ClassVar[bool] = False

    def __init__(self, config: Config) -> None:
        heads = config["num_attention_heads"]
        key_heads = config.get("num_key_value_heads", heads)
        if heads % key_heads:
            raise ValueError(f"{heads} heads cannot share {key_heads} key heads evenly")
        width = config.get("head_dim") or config["hidden_size"] // heads
        self.sizes = DecoderSizes(config["num_hidden_layers"], heads, key_heads, width)
        self.is_tied = bool(config.get("tie_word_embeddings"))
        self.activate = activation(config["hidden_act"])
        self.epsilon = config["rms_norm_eps"]
        self.qkv_bias = bool(config.get("attention_bias"))
        self.output_bias = self.qkv_bias
        self.mlp_bias = bool(config.get("mlp_bias"))
        self.score_scale: float | None = None
        self.windows: list[int | None] = [None] * self.sizes.layers
        self.rotaries = self.read_rotaries(config)

    def read_rotaries(self, config: Config) -> dict[str, Rotary]:
        """The rotary embeddings, by the names that their tables have among the weights."""
        rope = rope_parameters(config)
        require_neutral(rope, partial_rotary_factor=1)
        return {"rotary": scaled_rotary(rope, self.sizes.head_width)}

    def arrange(self, weights: dict[str, Weight], capacity: int) -> None:
        super().arrange(weights, capacity)
        weights |= {name: Weight.of(rotary.table(capacity)) for name, rotary in self.rotaries.items()}

    def body(self, layers: Layers) -> relax.Expr:
        x, rotary = layers.embed(self.table), self.rotary_rows(layers)
        for i in range(self.sizes.layers):
            normed = self.norm(layers, x, f"layers.{i}.input_layernorm")
            x = layers.emit(op.add(x, self.attention(layers, i, normed, rotary)))
            normed = self.norm(layers, x, f"layers.{i}.post_attention_layernorm")
            x = layers.emit(op.add(x, self.mlp(layers, i, normed)))
        return x

    def head(self, layers: Layers, x: relax.Expr) -> relax.Expr:
        return layers.logits(self.norm(layers, x, "norm"), self.table, self.is_tied)

    def layer_names(self, i: int) -> LayerNames:
        qkv = tuple(f"layers.{i}.self_attn.{part}.weight" for part in self.qkv_layers)
        gate_up = tuple(f"layers.{i}.mlp.{part}.weight" for part in self.gate_up_layers)
        return LayerNames(f"layers.{i}.", qkv, gate_up, f"layers.{i}.mlp.down_proj.weight")

    def rotary_rows(self, layers: Layers) -> relax.Expr:
        return layers.at_positions("rotary")

    def norm(self, layers: Layers, x: relax.Expr, name: str) -> relax.Expr:
        return op.nn.rms_norm(x, self.norm_scale(layers, name), -1, self.epsilon)

    def norm_scale(self, layers: Layers, name: str) -> relax.Expr:
        return layers.weight(f"{name}.weight")

    def attention(self, layers: Layers, i: int, x: relax.Expr, rotary: relax.Expr) -> relax.Expr:
        name = f"layers.{i}.self_attn"
        qkv = layers.products(x, *(f"{name}.{part}" for part in self.qkv_layers), bias=self.qkv_bias)
        norm = None
        if self.has_qk_norm:
            scales = op.concat([self.norm_scale(layers, f"{name}.{part}_norm") for part in "qk"])
            norm = HeadNorm(op.reshape(scales, [2, self.sizes.head_width]), self.epsilon)
        attended = layers.attend(i, qkv, rotary, norm, self.windows[i], self.score_scale)
        return layers.linear(attended, f"{name}.o_proj", bias=self.output_bias)

    def mlp(self, layers: Layers, i: int, x: relax.Expr) -> relax.Expr:
        name = f"layers.{i}.mlp"
        both = layers.linear(x, *(f"{name}.{part}" for part in self.gate_up_layers), bias=self.mlp_bias)
        return layers.linear(self.gated(layers, both), f"{name}.down_proj", bias=self.mlp_bias)

    def gated(self, layers: Layers, gate_and_up: relax.Expr) -> relax.Expr:
        halves = layers.emit(op.split(gate_and_up, 2, gate_and_up.ty.ndim - 1))
        return op.multiply(self.activate(halves[0]), halves[1])
