"""Ending streamed text at a stop string, which may span tokens."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from targets.vulkan.errors import InputError


class StopStrings:
    """Passes text on up to the first stop string, and holds back what may be the start of one."""

    def __init__(self, strings: str | Sequence[str]) -> None:
        self.strings: list[Any] = list(strings) if isinstance(strings, list | tuple) else [strings]
        if not all(isinstance(string, str) and string for string in self.strings):
            raise InputError(f"Cannot stop at {strings!r}. Give a list of strings, none of them empty.")
        self.found = False
        self._held = ""

    def feed(self, piece: str, is_last: bool) -> str:
        """The text that is now known to come before any stop string."""
        text = self._held + piece
        if starts := [text.index(string) for string in self.strings if string in text]:
            self.found = True
            return text[: min(starts)]
        undecided = (i for i in range(len(text)) if any(s.startswith(text[i:]) for s in self.strings))
        end = len(text) if is_last else next(undecided, len(text))
        self._held = text[end:]
        return text[:end]
