"""Keeps partitioned models, so that making a session again takes neither TVM nor its time.

An entry is the ONNX file, the files that it names, and a manifest with their digests and those of the
source's external data. If any of them is missing or has changed, the model is partitioned again.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from targets.vulkan.api import door
from targets.vulkan.api.compile_cache import entry_name, request_settings
from targets.vulkan.onnxruntime_provider.job import Job
from targets.vulkan.support import cache
from targets.vulkan.support.content import digest, may_have_external_data

_VERSION = 1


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
            cache.write_file(file)
        manifest = _manifest(_digests(scratch, (file.name for file in files)), written.data_digests)
        cache.write_pieces(f"{name}.json", [json.dumps(manifest).encode()])
        return _stored(name, job) or path
    return path


def _name(job: Job) -> str | None:
    request, location = job.request, job.location
    # Checkpoints of one network differ only in their external data, and must not replace each other's files.
    folder = str(location.parent.resolve()) if location and may_have_external_data(request.model) else None
    settings = request_settings(request)
    settings += ["onnxruntime", float(job.min_partition_work), bool(job.data_folder), folder]
    # A package that the name depends on may be missing, and compiling then says so.
    with suppress(ModuleNotFoundError):
        if name := entry_name(digest(request.model).encode(), settings, job.device):
            return str(Path(name).with_suffix(".onnx"))
    return None


def _stored(name: str, job: Job) -> Path | None:
    if path := cache.find(f"{name}.json"):
        with suppress(OSError, ValueError, KeyError, TypeError):
            manifest = json.loads(path.read_bytes())
            files = _digests(path.parent, manifest["files"])
            data_files = _digests(job.location.parent, manifest["data_files"]) if job.location else {}
            if name in files and manifest == _manifest(files, data_files):
                # Finding a file makes it count as recently used.
                for file in files:
                    cache.find(file)
                return path.with_name(name)
    return None


def _manifest(files: dict[str, str], data_files: dict[str, str]) -> dict[str, Any]:
    return {"version": _VERSION, "files": files, "data_files": data_files}


def _digests(folder: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: digest(folder / name) for name in names}
