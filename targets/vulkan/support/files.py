"""Files that several processes may change: atomic writes, and locks."""

from __future__ import annotations

import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from targets.vulkan.errors import ModelError

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl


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
        raise ModelError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """For one thread of one process at a time. The system frees the lock of a process that is killed."""
    # In a file beside `path`, which is itself replaced on each change.
    with path.with_suffix(".lock").open("ab") as file:
        if sys.platform == "win32":
            msvcrt.locking(file.fileno(), msvcrt.LK_LOCK, 1)
        else:
            fcntl.flock(file, fcntl.LOCK_EX)
        yield
