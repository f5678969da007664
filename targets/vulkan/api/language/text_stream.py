"""Turning an answer's tokens into text as they come."""

from __future__ import annotations

from collections.abc import Sequence

from targets.vulkan.api.language.tokenizer import Tokenizer

# What a tokenizer decodes the bytes of an unfinished or invalid character to.
_REPLACEMENT = "\ufffd"


class TextStream:
    """Holds a token back until its character is whole. Special tokens have no text.

    The library's own `DecodeStream` fails where a stray byte token follows others.
    """

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int]) -> None:
        self._decode = tokenizer.backend.decode
        # Tokens are decoded behind the ones before them, since a first word may lose its space.
        self._context = list(prompt)
        self._held: list[int] = []

    def feed(self, token: int) -> str:
        """The text that this token completes."""
        self._held.append(token)
        text = self._held_text()
        if not text or text.endswith(_REPLACEMENT):
            return ""
        self._context, self._held = self._held, []
        return text

    def rest(self) -> str:
        """The text that is still held, without a character that the end of the answer cuts."""
        return self._held_text().rstrip(_REPLACEMENT)

    def _held_text(self) -> str:
        before, text = self._decode(self._context), self._decode(self._context + self._held)
        # A stray byte token makes its whole run of byte tokens invalid, also those that were passed on.
        return text[len(before) :] if text.startswith(before) else self._decode(self._held)
