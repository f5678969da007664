"""Qwen2: Llama with biases on Q, K and V, and optionally a sliding window in the later layers."""

from __future__ import annotations

from typing import ClassVar

from relax_passes.frontends.llm.architectures.llama import Llama
from relax_passes.frontends.llm.config import Config, windows_by_type


class Qwen2(Llama):
    defaults: ClassVar[Config] = {**Llama.defaults, "sliding_window": 4096, "max_window_layers": 28}

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.qkv_bias = True
        self.output_bias = False
        self.windows = later_windows(config)


def later_windows(config: Config) -> list[int | None]:
    window = config["sliding_window"] if config.get("use_sliding_window") else None
    count = config["num_hidden_layers"]
    if config.get("layer_types"):
        return windows_by_type(config["layer_types"], count, window)
    return [window if i >= config["max_window_layers"] else None for i in range(count)]
