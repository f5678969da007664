"""What tells one compiler from another, for the names of cache entries."""

from __future__ import annotations

import hashlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path


def compiler_sources() -> list[Path]:
    specs = [find_spec(package) for package in ("relax_passes", "targets")]
    roots = [Path(spec.origin).parent for spec in specs if spec and spec.origin]
    return [path for root in roots for path in sorted(root.rglob("*.py"))]


@cache
def compiler_digest() -> bytes:
    """A digest of the compiler's own source, and of the versions of what it relies on."""
    versions = [installed_version(package).encode() for package in ("apache-tvm", "onnx", "numpy")]
    parts = [*(path.read_bytes() for path in compiler_sources()), *versions]
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).digest()


def installed_version(package: str) -> str:
    """Raises `ModuleNotFoundError`. The module that it needs is slow to import, and only compiling asks."""
    from importlib.metadata import version  # noqa: PLC0415

    return version(package)
