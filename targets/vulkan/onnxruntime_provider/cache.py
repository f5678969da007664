"""Keeps partitioned models, so that making a session again takes neither TVM nor its time.

An entry is the ONNX file, the files that it names, and a manifest with their digests and those of the
source's external data. If any of them is missing or has changed, the model is partitioned again.
"""

from __future__ import annotations

import hashlib
import json
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from targets.vulkan.api import door
from targets.vulkan.api.compile_cache import entry_name
from targets.vulkan.onnxruntime_provider.job import Job
from targets.vulkan.support import cache

_VERSION = 1


@contextmanager
def mapped(source: str | os.PathLike[str] | bytes) -> Iterator[Any]:
    """The bytes of a file, without reading them into memory."""
    if isinstance(source, bytes):
        yield source
    elif os.path.getsize(source) == 0:
        yield b""
    else:
        with open(source, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            yield content


def partition_cached(job: Job, scratch: Path) -> Path:
    """The partitioned model's file: in the cache, or else in the empty folder `scratch`."""
    name = _name(job)
    if name and (path := _stored(name, job)):
        return path
    path = scratch / (name or "model.onnx")
    written = door.partitioning.write_partitioned(job, path, may_embed=False)
    files = [path, *written.side_files]
    # The source may have been replaced while it was compiled.
    if name and name == _name(job) and sum(file.stat().st_size for file in files) <= cache.CAPACITY:
        for file in files:
            with mapped(file) as content:
                cache.write_pieces(file.name, [content])
        manifest = _manifest(job, scratch, [file.name for file in files], written.source_data)
        cache.write_pieces(f"{name}.json", [json.dumps(manifest).encode()])
        return _stored(name, job) or path
    return path


def _name(job: Job) -> str | None:
    request = job.request
    settings: list[Any] = [
        repr(request.shapes),
        request.precision,
        request.typical,
        request.winograd,
        request.seed,
    ]
    settings += ["onnxruntime", float(job.min_partition_work), bool(job.data_folder)]
    # A package that the name depends on may be missing, and compiling then says so.
    with suppress(ModuleNotFoundError):
        identity = _digest(request.model).encode()
        if name := entry_name(identity, settings, job.device):
            return str(Path(name).with_suffix(".onnx"))
    return None


def _stored(name: str, job: Job) -> Path | None:
    if path := cache.find(f"{name}.json"):
        with suppress(OSError, ValueError, KeyError, TypeError):
            manifest = json.loads(path.read_bytes())
            files = list(manifest["files"])
            if name in files and manifest == _manifest(job, path.parent, files, list(manifest["data_files"])):
                for file in files:
                    cache.find(file)
                return path.with_name(name)
    return None


def _manifest(job: Job, folder: Path, files: list[str], data_files: list[str]) -> dict[str, Any]:
    source = job.location
    return {
        "version": _VERSION,
        "files": {name: _digest(folder / name) for name in files},
        "data_files": {name: _digest(source.parent / name) for name in data_files if source},
    }


def _digest(source: str | os.PathLike[str] | bytes) -> str:
    with mapped(source) as content:
        return hashlib.sha256(content).hexdigest()
