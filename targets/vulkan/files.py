"""Atomic writes."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from targets.vulkan.errors import ModelError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file to write. Either all of it appears at `path`, or what was there stays."""
    partial = Path(path).parent / f".{secrets.token_hex(8)}.partial"
    try:
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise ModelError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error
