"""Runs a compiled checkpoint, with one copy of its weights and a KV cache on the device."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from targets.vulkan import runtime
from targets.vulkan.api import door
from targets.vulkan.api.compile_cache import cached_entries
from targets.vulkan.api.language.checkpoint import Checkpoint
from targets.vulkan.plan.request import Precision
from targets.vulkan.plan.steps import Compiled
from targets.vulkan.runtime.session import Session

# A longer prompt is prefilled in chunks of this many tokens, which bounds the memory of a run.
CHUNK = 256
# The entry points, in the order of the compiled file.
_PREFILL, _DECODE = 0, 1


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
        info = runtime.find_device(device)

        def build() -> dict[str, Compiled]:
            return door.language.compile_decoder(checkpoint, capacity, info, precision, every_logit, progress)

        settings = [capacity, precision, every_logit]
        self._file, self._index = cached_entries(checkpoint.identity(), settings, info, build), device
        self._short_length = checkpoint.short_length
        progress("Building pipelines")
        self._open()

    def read(self, text: Sequence[int]) -> tuple[np.ndarray, int]:
        """The logits after `text`, and how many of its first tokens were in the KV cache already."""
        known = self._shared_prefix(text)
        *_, logits = self.feed(text[known:], known)
        return logits[-1], known

    def feed(self, tokens: Sequence[int], position: int) -> Iterator[np.ndarray]:
        """Put `tokens` into the KV cache from `position` on, and yield the logits of each chunk."""
        if position == 0 and self._session.device.lost:
            self._open()
        del self._cached[position:]
        self._length = position + len(tokens)
        length = np.array([self._length], np.int32)
        for start in range(0, len(tokens), CHUNK):
            piece = np.array(tokens[start : start + CHUNK], np.int32)
            inputs = [piece, np.array([position + start], np.int32), length]
            ((_, logits),) = self._session.run(inputs, entry=_DECODE if len(piece) == 1 else _PREFILL)
            self._cached += tokens[start : start + CHUNK]
            yield logits

    def _shared_prefix(self, text: Sequence[int]) -> int:
        if self._session.device.lost:
            return 0
        # LongRoPE rotates every key in another way once the text is long.
        if (self._length > self._short_length) != (len(text) > self._short_length):
            return 0
        # The last token is always read, since logits are not kept.
        most = min(len(self._cached), len(text) - 1)
        if self._cached[:most] == text[:most]:
            return most
        return next((i for i in range(most) if self._cached[i] != text[i]), most)

    def _open(self) -> None:
        self._session = Session(self._file, runtime.open_device(self._index))
        # The tokens whose keys and values are in the KV cache.
        self._cached: list[int] = []
        # The length of the text that they were read as a part of.
        self._length = 0
