"""Runs a compiled checkpoint, with one copy of its weights and a KV cache on the device."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from targets.vulkan import runtime
from targets.vulkan.api import door
from targets.vulkan.api.compile_cache import cached_together
from targets.vulkan.api.language.checkpoint import Checkpoint
from targets.vulkan.plan.expression import evaluate
from targets.vulkan.plan.request import Precision
from targets.vulkan.plan.steps import Compiled
from targets.vulkan.runtime.executor import Executor
from targets.vulkan.runtime.inputs import bind_inputs
from targets.vulkan.runtime.tensor import Tensor

# A longer prompt is prefilled in chunks of this many tokens, which bounds the memory of a run.
CHUNK = 256


class Decoder:
    def __init__(
        self,
        checkpoint: Checkpoint,
        capacity: int,
        precision: Precision,
        device: int,
        every_logit: bool = False,
        progress: Callable[[str], None] = lambda stage: None,
    ) -> None:
        info = runtime.find_device(device).info

        def build() -> list[Compiled]:
            return door.module.compile_decoder(checkpoint, capacity, info, precision, every_logit, progress)

        settings = [capacity, precision, every_logit]
        self._compiled, self._index = cached_together(checkpoint.identity(), settings, info, build), device
        progress("Building pipelines")
        self._open()

    def feed(self, tokens: Sequence[int], position: int) -> Iterator[np.ndarray]:
        """Put `tokens` into the KV cache from `position` on, and yield the logits of each chunk."""
        if position == 0 and self._decode.device.lost:
            self._open()
        for start in range(0, len(tokens), CHUNK):
            piece = np.array(tokens[start : start + CHUNK], np.int32)
            executor = self._decode if len(piece) == 1 else self._prefill
            given = {"tokens": piece, "position": np.array([position + start], np.int32), **self._caches}
            yield executor.run(*bind_inputs(executor.plan.inputs, given))[0][0]

    def _open(self) -> None:
        device = runtime.open_device(self._index)
        uploaded: dict[int, runtime.Buffer] = {}
        self._prefill, self._decode = (Executor(*compiled, device, uploaded) for compiled in self._compiled)
        self._caches = {
            port.name: Tensor(np.zeros([evaluate(size, {}) for size in port.shape], port.dtype), self._index)
            for port in self._decode.plan.inputs[2:]
        }
