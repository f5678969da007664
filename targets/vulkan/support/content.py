"""Looks at a model's bytes in pieces, without protobuf, which the wheel without the compiler lacks."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

Source = str | os.PathLike[str] | bytes

_PIECE_BYTES = 1 << 20


def digest(source: Source) -> str:
    result = hashlib.sha256()
    for piece in _pieces(source):
        result.update(piece)
    return result.hexdigest()


def contains(source: Source, *marks: bytes) -> bool:
    overlap, tail = max(map(len, marks)), b""
    for piece in _pieces(source):
        window = tail + piece
        if any(mark in window for mark in marks):
            return True
        tail = window[-overlap:]
    return False


def has_format(path: Path, suffix: str, magic: bytes) -> bool:
    """Whether the name or the first bytes are the format's, so that a damaged file is recognized too."""
    if path.suffix == suffix:
        return True
    with path.open("rb") as file:
        return file.read(len(magic)) == magic


def may_have_external_data(model: Source) -> bool:
    return contains(model, string_field(1, "location"))


def string_field(number: int, text: str) -> bytes:
    """The protobuf encoding of a field that holds a short string."""
    return bytes([number << 3 | 2, len(text)]) + text.encode()


def _pieces(source: Source) -> Iterator[bytes]:
    if isinstance(source, bytes):
        yield source
        return
    with open(source, "rb") as file:
        yield from iter(partial(file.read, _PIECE_BYTES), b"")
