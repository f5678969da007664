"""A language model that streams text."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from numbers import Integral, Real
from pathlib import Path

from targets.vulkan.api.functions import device_info
from targets.vulkan.api.language.chat_template import Messages
from targets.vulkan.api.language.decoder import Decoder, compile_checkpoint
from targets.vulkan.api.language.sampling import Sampler, overflow
from targets.vulkan.api.language.saved import Settings
from targets.vulkan.api.language.sources import open_checkpoint
from targets.vulkan.api.language.stop_strings import StopStrings
from targets.vulkan.api.language.text_stream import TextStream
from targets.vulkan.errors import InputError
from targets.vulkan.plan.file import is_model_file, write_model
from targets.vulkan.plan.request import Precision
from targets.vulkan.runtime.model_file import ModelFile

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
        # When each token came. The device works ahead, so the waits alone would overstate its rate.
        self._times: list[float] = []
        self._pieces = run(self)

    def __iter__(self) -> Iterator[str]:
        return self._pieces

    @property
    def prompt_tokens_per_second(self) -> float | None:
        return (len(self.prompt_tokens) - self.reused_tokens) / self._times[0] if self._times else None

    @property
    def tokens_per_second(self) -> float | None:
        return (len(self._times) - 1) / (self._times[-1] - self._times[0]) if self._times[1:] else None


class LanguageModel:
    """A decoder, from a checkpoint's folder, a GGUF file, a name on the hub, or a file that `save` wrote.

    The first `generate` or `save` compiles it. `capacity` is the most tokens that it reads: the prompt, and
    all of the answer but its last token. `device` is an index or a profile, as in `vulkan.compile`.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        precision: str = "fp32",
        *,
        capacity: int | None = None,
        device: int | str = 0,
    ) -> None:
        asked, self._info = Precision.named(precision), device_info(device)
        self._device = 0 if isinstance(device, str) else device
        self._progress: Callable[[str], None] = lambda stage: None
        self._lock = threading.Lock()
        self._weight_files: Sequence[Path] = ()
        if not Path(source).is_dir() and is_model_file(Path(source)):
            self._file = ModelFile.open(source)
            self._settings = saved = Settings.attached_to(self._file, source)
            if asked not in (Precision.FP32, saved.precision):
                raise InputError(
                    f"{source} was compiled as {saved.precision.value!r}. Leave the precision out, or "
                    "compile the checkpoint again."
                )
            self.capacity = _checked_capacity(capacity, saved.capacity, saved.capacity)
        else:
            self._checkpoint = checkpoint = open_checkpoint(source)
            self._weight_files = checkpoint.weight_files
            self.capacity = _checked_capacity(capacity, _USUAL_CAPACITY, checkpoint.positions)
            self._settings = Settings(
                asked, self.capacity, checkpoint.short_length, checkpoint.generation, checkpoint.tokenizer
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, with the tokenizer, that `LanguageModel` opens without the compiler."""
        # Compiling may take minutes, so the path is checked first.
        if os.path.isdir(path) or not os.path.isdir(Path(path).parent):
            raise InputError(f"Cannot write {path}. Name a file in a folder that exists.")
        if os.path.realpath(path) in map(os.path.realpath, self._weight_files):
            raise InputError(f"Writing {path} would replace the checkpoint. Choose another path.")
        with self._lock:
            write_model(path, self._file.entries(), self._settings.attachments())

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
        defaults = self._settings.generation
        penalty = defaults.repetition_penalty if repetition_penalty is None else repetition_penalty
        sample = Sampler(temperature, top_p, seed, top_k, min_p, penalty)
        stops = StopStrings(defaults.stop_strings if stop is None else stop)
        tokens = self._settings.tokenizer.encode(prompt, chat)
        if not tokens:
            raise InputError("The prompt has 0 tokens. Give it some text.")
        if not isinstance(max_tokens, Real) or not max_tokens >= 1:
            raise InputError(f"max_tokens is {max_tokens!r}. Give a count of 1 or more.")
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
    def _file(self) -> ModelFile:
        precision = self._settings.precision
        return compile_checkpoint(
            self._checkpoint, self.capacity, precision, self._info, progress=self._progress
        )

    @cached_property
    def _decoder(self) -> Decoder:
        file = self._file
        self._progress("Building pipelines")
        return Decoder(file, self._settings.short_length, self._device)

    def _next_token(
        self, decoder: Decoder, sample: Sampler, text: list[int], longest: int
    ) -> tuple[int, int]:
        """The token after `text`, and how many of its first tokens were in the KV cache already."""
        # The device makes its own choice under the checkpoint's penalty.
        if not sample.is_greedy_under(self._settings.generation.repetition_penalty):
            with self._lock:
                logits, reused = decoder.read(text)
            return sample(logits, text), reused
        with self._lock:
            token, reused = decoder.likeliest(text, longest)
        if token < 0:
            raise overflow()
        return token, reused

    def _run(
        self, generation: Generation, decoder: Decoder, sample: Sampler, stops: StopStrings, max_tokens: int
    ) -> Iterator[str]:
        tokenizer = self._settings.tokenizer
        stream = TextStream(tokenizer, generation.prompt_tokens)
        start = time.perf_counter()
        longest = min(len(generation.prompt_tokens) + max_tokens - 1, self.capacity)
        while generation.stop_reason is None:
            tokens = generation.prompt_tokens + generation.tokens
            token, reused = self._next_token(decoder, sample, tokens, longest)
            if not generation.tokens:
                generation.reused_tokens = reused
            generation._times.append(time.perf_counter() - start)
            generation.tokens.append(token)
            piece = ""
            if token in self._settings.generation.end_tokens:
                generation.stop_reason = "end"
            else:
                piece = stream.feed(token)
                # A special token has no text in the stream, so it is matched by its name.
                if not piece and tokenizer.text_of(token) in stops.strings:
                    generation.stop_reason = "stop"
                elif len(generation.tokens) >= max_tokens:
                    generation.stop_reason = "max_tokens"
                elif len(tokens) == self.capacity:
                    generation.stop_reason = "capacity"
            is_last = generation.stop_reason is not None
            piece = stops.feed(piece + stream.rest() if is_last else piece, is_last)
            if stops.found:
                generation.stop_reason = "stop"
            if piece:
                yield piece


def _checked_capacity(capacity: int | None, usual: int, positions: int) -> int:
    if capacity is None:
        return min(usual, positions)
    if not isinstance(capacity, Integral) or not 1 <= capacity <= positions:
        raise InputError(
            f"The capacity is {capacity!r}, but this model has {positions} positions. Give 1 to that."
        )
    return int(capacity)
