"""A checkpoint's chat template, rendered with the names and filters that transformers gives it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from targets.vulkan.api.language.reading import damaged, optional, read_settings
from targets.vulkan.errors import InputError, ModelError

Messages = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class ChatTemplate:
    source: str
    special_tokens: Mapping[str, str]

    @classmethod
    def find(cls, folder: Path) -> ChatTemplate | None:
        """The template of the checkpoint in `folder`, if it has one."""
        settings = read_settings(folder / "tokenizer_config.json")
        file = folder / "chat_template.jinja"
        try:
            source = file.read_text(encoding="utf-8") if file.is_file() else settings.get("chat_template")
        except (OSError, ValueError) as error:
            raise damaged(file, error) from error
        if isinstance(source, list):
            source = {e.get("name"): e.get("template") for e in source if isinstance(e, dict)}
        if isinstance(source, dict):
            source = source.get("default")
        # The older layout names its special tokens in a file of their own.
        if "added_tokens_decoder" not in settings:
            settings |= read_settings(folder / "special_tokens_map.json")
        named = {name: token for name, token in settings.items() if name.endswith("_token")}
        if isinstance(extra := settings.get("extra_special_tokens"), dict):
            named |= extra
        texts = {name: t.get("content") if isinstance(t, dict) else t for name, t in named.items()}
        tokens = {name: text for name, text in texts.items() if isinstance(text, str)}
        return cls(source, tokens) if source else None

    def render(self, messages: Messages) -> str:
        """The conversation as text, up to where the assistant's answer starts."""
        turns = _checked(messages)
        environment = _environment()
        try:
            return environment.from_string(self.source).render(
                messages=turns, tools=None, documents=None, add_generation_prompt=True, **self.special_tokens
            )
        except InputError:
            raise
        except Exception as error:  # as a program, it may fail in any way
            raise ModelError(f"The chat template fails: {error}. Turn the template off.") from error


def _checked(messages: Messages) -> list[dict[str, Any]]:
    remedy = "Give text, or a list like [{'role': 'user', 'content': 'Hello'}]."
    if not isinstance(messages, list | tuple) or not messages:
        raise InputError(f"The prompt is {messages!r:.80}. {remedy}")
    for index, message in enumerate(messages):
        has_role = isinstance(message, Mapping) and isinstance(message.get("role"), str)
        if not has_role or not (isinstance(message.get("content"), str) or message.get("tool_calls")):
            raise InputError(f"Message {index} needs text as its 'role' and its 'content'. {remedy}")
    return [dict(message) for message in messages]


@cache
def _environment() -> Any:
    base: Any = optional("jinja2.ext").Extension

    class GenerationTag(base):
        """`{% generation %}` marks the assistant's words for training, and renders as its body."""

        tags = frozenset({"generation"})

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
            return optional("jinja2.nodes").Scope(body)

    # A template is untrusted code.
    environment = optional("jinja2.sandbox").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", GenerationTag]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = lambda format: datetime.now().strftime(format)
    return environment


def _to_json(value: Any, ensure_ascii: bool = False, indent: int | None = None, **options: Any) -> str:
    """Plain JSON. Jinja's own filter sorts keys and escapes HTML, which no model was trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def _refuse(message: str) -> None:
    raise InputError(f"The chat template refuses the prompt: {message}")
