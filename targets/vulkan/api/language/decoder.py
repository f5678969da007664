"""Runs a compiled checkpoint, with one copy of its weights and a KV cache on the device."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from targets.vulkan import runtime
from targets.vulkan.api import door
from targets.vulkan.api.compile_cache import cached_entries
from targets.vulkan.api.language.checkpoint import Checkpoint
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.plan.request import Precision
from targets.vulkan.plan.steps import Compiled
from targets.vulkan.runtime.model_file import ModelFile
from targets.vulkan.runtime.session import Session

# A longer prompt is prefilled in chunks of this many tokens, which bounds the memory of a run.
CHUNK = 512
# The entry points, in the order of the compiled file.
_PREFILL, _DECODE, _ADVANCE = range(3)
# One greedy step runs while the next waits behind it.
_QUEUED_STEPS = 2


def compile_checkpoint(
    checkpoint: Checkpoint,
    capacity: int,
    precision: Precision,
    device: DeviceInfo,
    every_logit: bool = False,
    progress: Callable[[str], None] = lambda stage: None,
) -> ModelFile:
    def build() -> dict[str, Compiled]:
        return door.language.compile_decoder(
            checkpoint, capacity, CHUNK, device, precision, every_logit, progress
        )

    return cached_entries(checkpoint.identity(), [capacity, precision, every_logit], device, build)


class Decoder:
    # The tokens whose keys and values are in the KV cache, and the device's choice after them.
    _cached: list[int]
    _next_token: int
    # The length of the text that the first of them were read as a part of.
    _length: int
    # The greedy steps from `_next_token` on that the device has been given.
    _queued: int

    def __init__(self, file: ModelFile, short_length: int, device: int = 0) -> None:
        self._file, self._short_length, self._index = file, short_length, device
        self._open()

    @classmethod
    def of(
        cls, checkpoint: Checkpoint, capacity: int, precision: Precision, every_logit: bool = False
    ) -> Decoder:
        """The checkpoint, compiled for the first device."""
        file = compile_checkpoint(checkpoint, capacity, precision, runtime.find_device(0), every_logit)
        return cls(file, checkpoint.short_length)

    def read(self, text: Sequence[int]) -> tuple[np.ndarray, int]:
        """The logits after `text`, and how many of its first tokens were in the KV cache already."""
        known = self._shared_prefix(text)
        *_, logits = self.feed(text[known:], known)
        return logits[-1], known

    def likeliest(self, text: Sequence[int], longest: int) -> tuple[int, int]:
        """The device's greedy choice after `text`, and the reused tokens as in `read`.

        The device goes on choosing by itself, for texts of up to `longest` tokens. A negative token means
        that a logit was not finite.
        """
        # Until this ends, what is queued is of no use: an interrupt may come between any two lines.
        queued, self._queued = self._queued, 0
        if queued and text == [*self._cached, self._next_token]:
            known = len(self._cached)
            (token,) = self._session.take_queued(_ADVANCE)
            self._cached.append(self._next_token)
            self._next_token, queued = int(token[0]), queued - 1
        else:
            known, queued = self.read(text)[1], 0
        if len(text) <= self._short_length:
            longest = min(longest, self._short_length)
        while self._next_token >= 0 and queued < min(_QUEUED_STEPS, longest - len(text)):
            self._session.queue(_ADVANCE)
            queued += 1
        self._queued = queued
        return self._next_token, known

    def feed(self, tokens: Sequence[int], position: int) -> Iterator[np.ndarray]:
        """Put `tokens` into the KV cache from `position` on, and yield the logits of each chunk."""
        if position == 0 and self._session.device.lost:
            self._open()
        del self._cached[position:]
        self._length, self._queued = position + len(tokens), 0
        for start in range(0, len(tokens), CHUNK):
            piece = tokens[start : start + CHUNK]
            inputs = [piece, [position + start], *[[self._length]] * (len(piece) > 1)]
            entry = _PREFILL if len(piece) > 1 else _DECODE
            (_, logits), (_, token) = self._session.run([np.array(x, np.int32) for x in inputs], entry=entry)
            self._cached += piece
            self._next_token = int(token[0])
            yield logits

    def _shared_prefix(self, text: Sequence[int]) -> int:
        # An overflow may have reached the earlier tokens of its chunk.
        if self._session.device.lost or self._next_token < 0:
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
        self._cached = []
        self._next_token = -1
        self._length = 0
        self._queued = 0
