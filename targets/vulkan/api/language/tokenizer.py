"""Turns a text or a conversation into tokens."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from targets.vulkan.api.language.chat_template import ChatTemplate, Messages
from targets.vulkan.api.language.reading import damaged, optional
from targets.vulkan.errors import InputError


@dataclass(frozen=True)
class Tokenizer:
    # A `tokenizers.Tokenizer`.
    backend: Any
    chat_template: ChatTemplate | None

    @classmethod
    def from_json(cls, data: bytes, chat_template: ChatTemplate | None, source: object) -> Tokenizer:
        """The tokenizer that a tokenizer.json describes. `source` names it in an error."""
        tokenizers = optional("tokenizers")
        try:
            backend = tokenizers.Tokenizer.from_buffer(data)
        except Exception as error:  # it raises no narrower class
            raise damaged(source, error) from error
        backend.no_truncation()
        backend.no_padding()
        return cls(backend, chat_template)

    def encode(self, prompt: str | Messages, chat: bool | None) -> list[int]:
        """The tokens of a text or a conversation.

        With `chat`, a text is a user's turn in the chat template. None means: if there is a template.
        """
        if isinstance(prompt, str) and not chat and (chat is False or not self.chat_template):
            return self._tokenize(prompt, add_special_tokens=True)
        if chat is False:
            raise InputError("Messages need the chat template, which is turned off. Give a plain prompt.")
        if not self.chat_template:
            raise InputError("This checkpoint has no chat template. Give it a plain prompt.")
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return self._tokenize(self.chat_template.render(messages), add_special_tokens=False)

    def text_of(self, token: int) -> str:
        """A token's text, which for a special token is its name."""
        return self.backend.decode([token], skip_special_tokens=False)

    def _tokenize(self, text: str, add_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"The prompt is not valid Unicode: {error.reason}. Give it in UTF-8.") from error
        return self.backend.encode(text, add_special_tokens=add_special_tokens).ids
