"""Looks at a model's bytes without parsing them, since the wheel without the compiler has no protobuf."""

from __future__ import annotations

import hashlib
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager

from targets.vulkan.errors import ModelError
from targets.vulkan.onnxruntime_provider.library import NAME
from targets.vulkan.onnxruntime_provider.report import METADATA_KEY

Source = str | os.PathLike[str] | bytes


@contextmanager
def mapped(source: Source) -> Iterator[bytes | mmap.mmap]:
    """The bytes of a file, without reading them into memory."""
    if isinstance(source, bytes):
        yield source
    elif os.path.getsize(source) == 0:
        yield b""
    else:
        with open(source, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            yield content


def digest(source: Source) -> str:
    with mapped(source) as content:
        return hashlib.sha256(content).hexdigest()


def is_partitioned(model: Source) -> bool:
    """Whether the model has our report, or the attribute by which the provider knows its nodes."""
    marks = (_field(1, METADATA_KEY), _field(1, "source") + _field(4, NAME))
    return any(_contains(model, mark) for mark in marks)


def may_have_external_data(model: Source) -> bool:
    return _contains(model, _field(1, "location"))


def _field(number: int, text: str) -> bytes:
    """The protobuf encoding of a field that holds a short string."""
    return bytes([number << 3 | 2, len(text)]) + text.encode()


def _contains(model: Source, mark: bytes) -> bool:
    try:
        with mapped(model) as content:
            return content.find(mark) >= 0
    except (OSError, ValueError) as error:
        raise ModelError(
            f"Cannot read {model!s}: {getattr(error, 'strerror', error)}. Check the path."
        ) from error
