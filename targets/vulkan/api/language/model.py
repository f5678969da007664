"""A language model that streams text."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from targets.vulkan import runtime
from targets.vulkan.api.language.chat_template import Messages
from targets.vulkan.api.language.checkpoint import Checkpoint
from targets.vulkan.api.language.decoder import Decoder
from targets.vulkan.api.language.generation_config import GenerationConfig
from targets.vulkan.api.language.reading import optional
from targets.vulkan.api.language.sampling import Sampler
from targets.vulkan.api.language.stop_strings import StopStrings
from targets.vulkan.errors import InputError
from targets.vulkan.plan.request import Precision

_USUAL_CAPACITY = 2048


class Generation:
    """An iterable of text pieces, generated on demand. Its tokens and rates are updated as it runs."""

    def __init__(self, prompt_tokens: list[int], run: Callable[[Generation], Iterator[str]]) -> None:
        self.prompt_tokens = prompt_tokens
        self.tokens: list[int] = []
        # How many of the prompt's tokens were in the KV cache already.
        self.reused_tokens = 0
        # Why it stopped: "end", "stop", "max_tokens" or "capacity". None until then.
        self.stop_reason: str | None = None
        # The time of the prefill, and then of each decode step.
        self._seconds: list[float] = []
        self._pieces = run(self)

    def __iter__(self) -> Iterator[str]:
        return self._pieces

    @property
    def prompt_tokens_per_second(self) -> float | None:
        return (len(self.prompt_tokens) - self.reused_tokens) / self._seconds[0] if self._seconds else None

    @property
    def tokens_per_second(self) -> float | None:
        return len(self._seconds[1:]) / sum(self._seconds[1:]) if self._seconds[1:] else None


class LanguageModel:
    """A decoder's checkpoint, from a folder or a hub name. The first `generate` compiles it.

    `capacity` is the most tokens that it reads: the prompt, and all of the answer but its last token.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        precision: str = "fp32",
        *,
        capacity: int | None = None,
        device: int = 0,
    ) -> None:
        self._precision, self._device = Precision.named(precision), device
        runtime.find_device(device)
        self._checkpoint = Checkpoint(source)
        self._defaults = GenerationConfig.read(self._checkpoint.folder, self._checkpoint.config)
        positions = self._checkpoint.positions
        self.capacity = min(positions, _USUAL_CAPACITY) if capacity is None else capacity
        if not 1 <= self.capacity <= positions:
            raise InputError(
                f"The capacity is {capacity}, but this model has {positions} positions. Give 1 to that."
            )
        self._progress: Callable[[str], None] = lambda stage: None
        self._lock = threading.Lock()

    def generate(
        self,
        prompt: str | Messages,
        max_tokens: int = 256,
        *,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int | None = None,
        chat: bool | None = None,
        top_k: int = 0,
        min_p: float = 0.0,
        repetition_penalty: float | None = None,
        stop: str | Sequence[str] | None = None,
    ) -> Generation:
        """Stream an answer to `prompt`, which is a text or a list of messages with a role and a content.

        `chat` puts a text into the checkpoint's chat template, which is the default if it has one. The answer
        ends before the first of the `stop` strings. They and `repetition_penalty` default to the
        checkpoint's.
        """
        penalty = self._defaults.repetition_penalty if repetition_penalty is None else repetition_penalty
        sample = Sampler(temperature, top_p, seed, top_k, min_p, penalty)
        stops = StopStrings(self._defaults.stop_strings if stop is None else stop)
        tokens = self._checkpoint.encode(prompt, chat)
        if not tokens or max_tokens < 1:
            raise InputError(
                f"The prompt has {len(tokens)} tokens, and max_tokens is {max_tokens}. Neither may be 0."
            )
        if len(tokens) > self.capacity:
            raise InputError(
                f"The prompt has {len(tokens)} tokens, and the capacity is {self.capacity}. "
                "Shorten the prompt, or raise the capacity."
            )
        with self._lock:
            decoder = self._decoder
        return Generation(
            tokens, lambda generation: self._run(generation, decoder, sample, stops, max_tokens)
        )

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder(
            self._checkpoint, self.capacity, self._precision, self._device, progress=self._progress
        )

    def _run(
        self, generation: Generation, decoder: Decoder, sample: Sampler, stops: StopStrings, max_tokens: int
    ) -> Iterator[str]:
        tokenizer = self._checkpoint.tokenizer
        stream = optional("tokenizers.decoders").DecodeStream(skip_special_tokens=True)
        # Some tokenizers drop the space before the first word that they decode.
        for token in generation.prompt_tokens:
            stream.step(tokenizer, token)
        while generation.stop_reason is None:
            start, tokens = time.perf_counter(), generation.prompt_tokens + generation.tokens
            with self._lock:
                logits, reused = decoder.read(tokens)
            if not generation.tokens:
                generation.reused_tokens = reused
            token = sample(logits, tokens)
            generation._seconds.append(time.perf_counter() - start)
            generation.tokens.append(token)
            piece = ""
            if token in self._defaults.end_tokens:
                generation.stop_reason = "end"
            else:
                piece = stream.step(tokenizer, token) or ""
                # A special token has no text in the stream, so it is matched by its name.
                if not piece and tokenizer.decode([token], skip_special_tokens=False) in stops.strings:
                    generation.stop_reason = "stop"
                elif len(generation.tokens) == max_tokens:
                    generation.stop_reason = "max_tokens"
                elif len(tokens) == self.capacity:
                    generation.stop_reason = "capacity"
            piece = stops.feed(piece, is_last=generation.stop_reason is not None)
            if stops.found:
                generation.stop_reason = "stop"
            if piece:
                yield piece
