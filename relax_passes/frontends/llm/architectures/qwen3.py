"""Qwen3: Llama with a norm on each query and key head, and Qwen2's sliding windows."""

from __future__ import annotations

from typing import ClassVar

from relax_passes.frontends.llm.architectures.llama import Llama
from relax_passes.frontends.llm.architectures.qwen2 import Qwen2, later_windows
from relax_passes.frontends.llm.config import Config


class Qwen3(Llama):
    defaults: ClassVar[Config] = {**Qwen2.defaults, "head_dim": 128}
    has_qk_norm = True

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.windows = later_windows(config)
