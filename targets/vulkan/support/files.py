"""Writes a file whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from targets.vulkan.errors import ModelError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file to write. Either all of it appears at `path`, or what was there stays.

    A link is followed and a file keeps its mode. A pipe or a device cannot be replaced, so it is written to.
    """
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        partial = target.parent / f".{secrets.token_hex(8)}.partial"
        try:
            with partial.open("xb") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(target, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise ModelError(f"Cannot write {path}: {error.strerror or error}. Choose another path.") from error
