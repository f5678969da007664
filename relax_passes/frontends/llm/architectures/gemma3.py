"""Gemma 3's text model: norms around each branch, and sliding layers with a rotary embedding of their own."""

from __future__ import annotations

import math
from functools import partial
from typing import ClassVar

from tvm import relax
from tvm.relax import op

from relax_passes.frontends.llm.architectures.llama import Llama
from relax_passes.frontends.llm.config import Config, require_neutral, windows_by_type
from relax_passes.frontends.llm.layers import Layers
from relax_passes.frontends.llm.rotary import Rotary


class Gemma3(Llama):
    defaults: ClassVar[Config] = {
        **Llama.defaults,
        "head_dim": 256,
        "hidden_activation": "gelu_pytorch_tanh",
        "query_pre_attn_scalar": 256,
        "rope_theta": 1e6,
        "rope_local_base_freq": 1e4,
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
        "tie_word_embeddings": True,
    }
    has_qk_norm = True

    def __init__(self, config: Config) -> None:
        require_neutral(config, use_bidirectional_attention=False, attn_logit_softcapping=None)
        super().__init__({**config, "hidden_act": config["hidden_activation"]})
        self.embedding_scale = math.sqrt(config["hidden_size"])
        self.score_scale = 1 / math.sqrt(config["query_pre_attn_scalar"])
        self.logit_cap = float(config.get("final_logit_softcapping") or 0)
        count, period = self.sizes.layers, config["sliding_window_pattern"]
        kinds = config.get("layer_types") or [
            "sliding_attention" if (i + 1) % period else "full_attention" for i in range(count)
        ]
        self.windows = windows_by_type(kinds, count, config["sliding_window"])

    def read_rotaries(self, config: Config) -> dict[str, Rotary]:
        by_type = config.get("rope_parameters", {})
        full = (by_type.get("full_attention") or {}) | config.get("rope_scaling", {})
        sliding = {"rope_theta": config["rope_local_base_freq"]} | (by_type.get("sliding_attention") or {})
        rotaries = {}
        for name, rope in {"rotary": full, "sliding_rotary": sliding}.items():
            own = {**config, "rope_scaling": None, "rope_parameters": rope}
            rotaries[name] = super().read_rotaries(own)["rotary"]
        return rotaries

    def norm_scale(self, layers: Layers, name: str) -> relax.Expr:
        # A norm stores how far its scale is from 1.
        return op.add(super().norm_scale(layers, name), relax.const(1, "float32"))

    def body(self, layers: Layers) -> relax.Expr:
        x = layers.emit(op.multiply(layers.embed(self.table), relax.const(self.embedding_scale, "float32")))
        full, sliding = layers.at_positions("rotary"), layers.at_positions("sliding_rotary")
        norm = partial(self.norm, layers)
        for i, window in enumerate(self.windows):
            name = f"layers.{i}"
            y = self.attention(layers, i, norm(x, f"{name}.input_layernorm"), sliding if window else full)
            x = layers.emit(op.add(x, norm(y, f"{name}.post_attention_layernorm")))
            y = self.mlp(layers, i, norm(x, f"{name}.pre_feedforward_layernorm"))
            x = layers.emit(op.add(x, norm(y, f"{name}.post_feedforward_layernorm")))
        return x

    def head(self, layers: Layers, x: relax.Expr) -> relax.Expr:
        logits = super().head(layers, x)
        if not self.logit_cap:
            return logits
        cap = relax.const(self.logit_cap, "float32")
        return op.multiply(op.tanh(op.divide(logits, cap)), cap)
