"""A language model that streams text."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator
from functools import cached_property

from targets.vulkan import runtime
from targets.vulkan.api.language.checkpoint import Checkpoint, optional
from targets.vulkan.api.language.decoder import Decoder
from targets.vulkan.api.language.sampling import Sampler
from targets.vulkan.errors import InputError
from targets.vulkan.plan.request import Precision

_USUAL_CAPACITY = 2048


class Generation:
    """An iterable of text pieces, generated on demand. Its tokens and rates are updated as it runs."""

    def __init__(self, prompt_tokens: list[int], run: Callable[[Generation], Iterator[str]]) -> None:
        self.prompt_tokens = prompt_tokens
        self.tokens: list[int] = []
        # Why it stopped: "end", "max_tokens" or "capacity". None until then.
        self.stop_reason: str | None = None
        # The time of the prefill, and then of each decode step.
        self._seconds: list[float] = []
        self._pieces = run(self)

    def __iter__(self) -> Iterator[str]:
        return self._pieces

    @property
    def prompt_tokens_per_second(self) -> float | None:
        return len(self.prompt_tokens) / self._seconds[0] if self._seconds else None

    @property
    def tokens_per_second(self) -> float | None:
        return len(self._seconds[1:]) / sum(self._seconds[1:]) if self._seconds[1:] else None


class LanguageModel:
    """A Llama-family or GPT-2 checkpoint, from a folder or a hub name. The first `generate` compiles it.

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
        positions = self._checkpoint.positions
        self.capacity = min(positions, _USUAL_CAPACITY) if capacity is None else capacity
        if not 1 <= self.capacity <= positions:
            raise InputError(
                f"The capacity is {capacity}, but this model has {positions} positions. Give 1 to that."
            )
        self._progress: Callable[[str], None] = lambda stage: None
        self._lock = threading.Lock()
        self._in_cache: Generation | None = None

    def generate(
        self,
        prompt: str,
        max_tokens: int = 256,
        *,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int | None = None,
        chat: bool | None = None,
    ) -> Generation:
        """Stream an answer to `prompt`.

        `chat` puts the prompt into the checkpoint's chat template, which is the default if it has one.
        """
        sample = Sampler(temperature, top_p, seed)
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
        return Generation(tokens, lambda generation: self._run(generation, decoder, sample, max_tokens))

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder(
            self._checkpoint, self.capacity, self._precision, self._device, progress=self._progress
        )

    def _run(
        self, generation: Generation, decoder: Decoder, sample: Sampler, max_tokens: int
    ) -> Iterator[str]:
        stream = optional("tokenizers.decoders").DecodeStream(skip_special_tokens=True)
        # Some tokenizers drop the space before the first word that they decode.
        for token in generation.prompt_tokens:
            stream.step(self._checkpoint.tokenizer, token)
        while generation.stop_reason is None:
            start, tokens = time.perf_counter(), generation.prompt_tokens + generation.tokens
            with self._lock:
                # Another generation may have used the cache since this one last did.
                known = len(tokens) - 1 if self._in_cache is generation else 0
                self._in_cache = None
                *_, logits = decoder.feed(tokens[known:], known)
                self._in_cache = generation
            token = sample(logits[-1])
            generation._seconds.append(time.perf_counter() - start)
            generation.tokens.append(token)
            if token in self._checkpoint.end_tokens:
                generation.stop_reason = "end"
                return
            if len(generation.tokens) == max_tokens or len(tokens) == self.capacity:
                generation.stop_reason = "max_tokens" if len(generation.tokens) == max_tokens else "capacity"
            if piece := stream.step(self._checkpoint.tokenizer, token):
                yield piece
