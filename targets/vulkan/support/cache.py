"""A folder of results that can be made again. Processes may share it, and no fault in it is an error."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import platformdirs

from targets.vulkan.errors import ModelError
from targets.vulkan.support.files import replacing

VERSION = 1
# Past this many bytes, the least recently used entries are evicted.
CAPACITY = 2 << 30
KERNEL_CAPACITY = 256 << 20
_KERNELS = "kernels"
_DIGEST_BYTES = 32


def usual_folder() -> Path:
    return platformdirs.user_cache_path("relax-vulkan", appauthor=False)


def folder() -> Path | None:
    chosen = os.environ.get("RELAX_VULKAN_CACHE")
    if chosen == "off":
        return None
    return Path(chosen or usual_folder(), f"v{VERSION}")


def entry_name(kind: str, *parts: bytes) -> str:
    digests = b"".join(hashlib.sha256(part).digest() for part in parts)
    return f"{hashlib.sha256(digests).hexdigest()}.{kind}"


def find(name: str) -> Path | None:
    """Where an entry would be. If it is there, it now counts as recently used."""
    if (root := folder()) is None:
        return None
    with suppress(OSError):
        os.utime(root / name)
    return root / name


def read(name: str) -> bytes | None:
    """The data that `write_kernels` stored, or None if it is missing or damaged."""
    if (path := find(name)) is None:
        return None
    try:
        with path.open("rb") as file:
            digest, data = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    return data if hashlib.sha256(data).digest() == digest else None


def write_pieces(name: str, pieces: Sequence[bytes | memoryview]) -> None:
    """Store an entry that has its own checksum, unless it alone would pass the capacity."""
    if sum(map(len, pieces)) <= CAPACITY:
        _write(name, lambda file: file.writelines(pieces))


def write_file(path: Path) -> None:
    """Store a copy of the file under its name."""
    with path.open("rb") as source:
        _write(path.name, lambda file: shutil.copyfileobj(source, file))


def _write(name: str, fill: Callable[[IO[bytes]], None]) -> None:
    if (root := folder()) is None:
        return
    with suppress(OSError, ModelError):
        root.mkdir(parents=True, exist_ok=True)
        with replacing(root / name) as file:
            fill(file)
        # librvk bounds the pipelines that it keeps beside these.
        _trim([*root.glob("*.model"), *root.glob("*.onnx*")], CAPACITY)


def kernel_entry_name(*parts: bytes) -> str:
    return f"{_KERNELS}/{entry_name('kernel', *parts)}"


def write_kernels(entries: Mapping[str, bytes]) -> None:
    """Store many small entries for `read`. It checks their digests, so they need not be written safely."""
    if (root := folder()) is None:
        return
    with suppress(OSError):
        (root / _KERNELS).mkdir(parents=True, exist_ok=True)
        for name, data in entries.items():
            (root / name).write_bytes(hashlib.sha256(data).digest() + data)
        _trim((root / _KERNELS).glob("*.kernel"), KERNEL_CAPACITY)


def _trim(paths: Iterable[Path], capacity: int) -> None:
    entries = [(path.stat(), path) for path in paths]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += status.st_size
        if total > capacity:
            path.unlink(missing_ok=True)
