"""GPT-2: learned positions, layer norms, and linear layers that are stored untransposed."""

from __future__ import annotations

from functools import partial
from typing import ClassVar

from tvm import relax
from tvm.relax import op

from relax_passes.frontends.llm.architectures.base import Architecture, LayerNames
from relax_passes.frontends.llm.config import Config, activation, require_neutral
from relax_passes.frontends.llm.layers import DecoderSizes, Layers


class GPT2(Architecture):
    defaults: ClassVar[Config] = {"layer_norm_epsilon": 1e-5, "tie_word_embeddings": True}
    table = "wte"

    def __init__(self, config: Config) -> None:
        require_neutral(config, scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False)
        heads = config["n_head"]
        self.sizes = DecoderSizes(config["n_layer"], heads, heads, config["n_embd"] // heads)
        self.is_tied = bool(config["tie_word_embeddings"])
        self.activate = activation(config["activation_function"])
        self.epsilon = config["layer_norm_epsilon"]

    def body(self, layers: Layers) -> relax.Expr:
        linear = partial(layers.linear, bias=True, transposed=False)
        x = layers.emit(op.add(layers.embed(self.table), layers.at_positions("wpe.weight")))
        for i in range(self.sizes.layers):
            attended = layers.attend(i, [linear(self.norm(layers, x, f"h.{i}.ln_1"), f"h.{i}.attn.c_attn")])
            x = layers.emit(op.add(x, linear(attended, f"h.{i}.attn.c_proj")))
            hidden = self.activate(linear(self.norm(layers, x, f"h.{i}.ln_2"), f"h.{i}.mlp.c_fc"))
            x = layers.emit(op.add(x, linear(hidden, f"h.{i}.mlp.c_proj")))
        return x

    def head(self, layers: Layers, x: relax.Expr) -> relax.Expr:
        return layers.logits(self.norm(layers, x, "ln_f"), self.table, self.is_tied)

    def layer_names(self, i: int) -> LayerNames:
        qkv, up, down = (f"h.{i}.{name}.weight" for name in ("attn.c_attn", "mlp.c_fc", "mlp.c_proj"))
        return LayerNames(f"h.{i}.", (qkv,), (up,), down)

    def norm(self, layers: Layers, x: relax.Expr, name: str) -> relax.Expr:
        scale, shift = layers.weight(f"{name}.weight"), layers.weight(f"{name}.bias")
        return op.nn.layer_norm(x, scale, shift, -1, self.epsilon)
