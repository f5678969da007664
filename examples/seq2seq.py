"""Greedy decoding with an encoder-decoder of transformers, whose KV cache stays on the device."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers.integrations.executorch import Seq2SeqLMDecoderExportableModuleWithStaticCache

from targets import vulkan


class Decoder:
    def __init__(self, model: Any, capacity: int) -> None:
        """The cache is buffers that the exported module writes, so it becomes the compiled model's state."""
        module = Seq2SeqLMDecoderExportableModuleWithStaticCache(model, capacity, batch_size=1).eval()
        example = (
            torch.zeros(1, 1, dtype=torch.int64),
            torch.zeros(1, 8, model.config.d_model),
            torch.tensor([0]),
        )
        sizes = None, {1: torch.export.Dim("encoded", max=4096)}, None
        with torch.no_grad():
            program = torch.export.export(module, example, dynamic_shapes=sizes, strict=True)
        self._step, self._capacity = vulkan.compile(program), capacity

    def generate(
        self, encoded: np.ndarray, prompt: Sequence[int], end: int, banned: Sequence[int] = ()
    ) -> list[int]:
        """The tokens that follow the prompt, up to `end` or the cache's capacity."""
        self._step.reset()
        states, tokens = vulkan.Tensor(encoded), list(prompt)
        for position in range(self._capacity):
            logits = self._step([[tokens[position]]], states, [position]).ravel()
            if position + 1 == len(tokens):
                logits[list(banned)] = -np.inf
                if logits.argmax() == end:
                    break
                tokens.append(int(logits.argmax()))
        return tokens[len(prompt) :]
