"""Phi-3: Llama with joined projections, a sliding window, a partial rotary embedding and LongRoPE."""

from __future__ import annotations

from typing import ClassVar

from tvm import relax
from tvm.relax import op

from relax_passes.frontends.llm.architectures.llama import Llama
from relax_passes.frontends.llm.config import Config, choose
from relax_passes.frontends.llm.layers import Layers
from relax_passes.frontends.llm.rotary import Rotary, long_rope, rope_parameters, scaled_rotary


class Phi3(Llama):
    defaults: ClassVar[Config] = {**Llama.defaults, "rms_norm_eps": 1e-5}
    qkv_layers = ("qkv_proj",)
    gate_up_layers = ("gate_up_proj",)

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.windows = [config.get("sliding_window")] * self.sizes.layers
        # Under LongRoPE, a text longer than this takes the long embedding at all its positions.
        self.short_length = config["original_max_position_embeddings"] if len(self.rotaries) > 1 else None

    def read_rotaries(self, config: Config) -> dict[str, Rotary]:
        rope = rope_parameters(config)
        # Early checkpoints call LongRoPE "su" or "yarn".
        is_long = {"default": False, "longrope": True, "su": True, "yarn": True}
        if not choose(is_long, rope["rope_type"], "rotary scaling"):
            return {"rotary": scaled_rotary(rope, self.sizes.head_width)}
        short, long = long_rope(rope, self.sizes.head_width)
        return {"rotary": short, "long_rotary": long}

    def rotary_rows(self, layers: Layers) -> relax.Expr:
        short = super().rotary_rows(layers)
        if self.short_length is None:
            return short
        is_long = op.greater(layers.length, relax.const(self.short_length, "int32"))
        return layers.emit(op.where(is_long, layers.at_positions("long_rotary"), short))
