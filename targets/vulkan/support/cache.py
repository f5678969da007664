"""A folder of results that can be made again. Processes may share it, and no fault in it is an error."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from targets.vulkan.errors import ModelError
from targets.vulkan.support.files import replacing

VERSION = 1
# Past this many bytes, the least recently used entries are evicted.
CAPACITY = 2 << 30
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


def read(name: str) -> bytes | None:
    """An entry's data, or None if it is missing or damaged."""
    if (root := folder()) is None:
        return None
    try:
        with (root / name).open("rb") as file:
            digest, data = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(root / name)
    return data if hashlib.sha256(data).digest() == digest else None


def write(name: str, data: bytes) -> None:
    """Store an entry, unless it alone would pass the capacity and so evict all the others."""
    if (root := folder()) is None or _DIGEST_BYTES + len(data) > CAPACITY:
        return
    with suppress(OSError, ModelError):
        root.mkdir(parents=True, exist_ok=True)
        with replacing(root / name) as file:
            file.writelines([hashlib.sha256(data).digest(), data])
        _trim(root)


def _trim(root: Path) -> None:
    entries = [(path.stat(), path) for pattern in ("*.model", "*.pipeline") for path in root.glob(pattern)]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += status.st_size
        if total > CAPACITY:
            path.unlink(missing_ok=True)
