"""Qwen3's mixture of experts: a router sends each token through a few of a layer's MLPs."""

from __future__ import annotations

from typing import ClassVar

from tvm import relax
from tvm.relax import op

from relax_passes.frontends.llm.architectures.base import LayerNames
from relax_passes.frontends.llm.architectures.llama import Llama
from relax_passes.frontends.llm.config import Config, DamagedCheckpoint
from relax_passes.frontends.llm.layers import Layers
from relax_passes.frontends.llm.weights import Weight, stacked
from relax_passes.operators.grouped_matmul import routed_matmul
from relax_passes.operators.sorting import top_k


class Qwen3Moe(Llama):
    defaults: ClassVar[Config] = {
        **Llama.defaults,
        "sliding_window": 4096,
        "decoder_sparse_step": 1,
        "num_experts_per_tok": 8,
    }
    has_qk_norm = True

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        if config.get("use_sliding_window"):
            self.windows = [config["sliding_window"]] * self.sizes.layers
        self.experts = config.get("num_local_experts") or config["num_experts"]
        self.experts_per_token = config["num_experts_per_tok"]
        if self.experts_per_token not in range(1, self.experts + 1):
            raise ValueError(f"a token cannot take {self.experts_per_token} of {self.experts} experts")
        self.normalizes_shares = bool(config.get("norm_topk_prob"))
        step, dense = config["decoder_sparse_step"], config.get("mlp_only_layers") or []
        self.sparse_layers = [i for i in range(self.sizes.layers) if i not in dense and (i + 1) % step == 0]

    def arrange(self, weights: dict[str, Weight], capacity: int) -> None:
        """Also stack the experts of each layer, unless they are stored so."""
        super().arrange(weights, capacity)
        for i in self.sparse_layers:
            name = f"layers.{i}.mlp.experts"
            for stack, parts in {"gate_up_proj": self.gate_up_layers, "down_proj": ["down_proj"]}.items():
                if f"{name}.{stack}" in weights:
                    continue
                keys = [f"{name}.{expert}.{part}.weight" for expert in range(self.experts) for part in parts]
                matrices = [weights.pop(key) for key in keys if key in weights]
                if len(matrices) < len(keys) or len({(m.shape, m.encoding) for m in matrices}) > 1:
                    raise DamagedCheckpoint(
                        f"Layer {i} does not have {self.experts} experts of one size. Save the model again."
                    )
                weights[f"{name}.{stack}"] = stacked(matrices, self.experts)

    def layer_names(self, i: int) -> LayerNames:
        return super().layer_names(i)._replace(router=f"layers.{i}.mlp.gate.weight")

    def mlp(self, layers: Layers, i: int, x: relax.Expr) -> relax.Expr:
        if i not in self.sparse_layers:
            return super().mlp(layers, i, x)
        name, builder, x = f"layers.{i}.mlp", layers.builder, layers.emit(x)
        scores = op.nn.softmax(layers.linear(x, f"{name}.gate"))
        for part, rank in {"gate.weight": 2, "experts.gate_up_proj": 3, "experts.down_proj": 3}.items():
            shape = layers.weights[f"{name}.{part}"].shape
            if len(shape) != rank or shape[0] != self.experts:
                raise ValueError(f"{name}.{part} does not have {self.experts} experts")
        gate_up, down = (layers.weight(f"{name}.experts.{stack}") for stack in ("gate_up_proj", "down_proj"))
        shares, chosen = top_k(builder, scores, self.experts_per_token, 1)
        if self.normalizes_shares:
            shares = op.divide(shares, op.sum(shares, 1, keepdims=True))
        both = routed_matmul(builder, op.expand_dims(x, 1), gate_up, chosen)
        outputs = routed_matmul(builder, self.gated(layers, both), down, chosen)
        return op.sum(op.multiply(outputs, op.expand_dims(shares, 2)), 1)
