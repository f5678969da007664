"""Mistral: Llama with one sliding window for all layers."""

from __future__ import annotations

from typing import ClassVar

from relax_passes.frontends.llm.architectures.llama import Llama
from relax_passes.frontends.llm.config import Config, require_neutral


class Mistral(Llama):
    defaults: ClassVar[Config] = {**Llama.defaults, "sliding_window": 4096}

    def __init__(self, config: Config) -> None:
        # Windows that differ by layer are Ministral's, which is another model type.
        require_neutral(config, layer_types=None)
        super().__init__(config)
        self.windows = [config["sliding_window"]] * self.sizes.layers
