"""Keeps compiled model files, so that compiling one again takes neither TVM nor its time."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from targets.vulkan.api import door
from targets.vulkan.device import records
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.errors import ModelError
from targets.vulkan.plan.file import encode_model
from targets.vulkan.plan.joining import with_loose_plan
from targets.vulkan.plan.request import Request, is_torch_program
from targets.vulkan.plan.steps import Compiled
from targets.vulkan.runtime.model_file import BlobReader, ModelFile
from targets.vulkan.support import cache
from targets.vulkan.support.content import digest, may_have_external_data
from targets.vulkan.support.heap import trim_heap
from targets.vulkan.support.identity import compiler_digest, installed_version

if TYPE_CHECKING:
    from relax_passes.frontends import Imported

_Opened = TypeVar("_Opened")
# The name of a cache entry, or None if there may be none. It is asked before reading, and before writing.
_FindName = Callable[[bool], str | None]


def compile_cached(
    request: Request, device: DeviceInfo, progress: Callable[[str], None] = lambda stage: None
) -> ModelFile:
    return open_cached(request, device, progress, _verified)


def open_cached(
    request: Request,
    device: DeviceInfo,
    progress: Callable[[str], None],
    open_file: Callable[[ModelFile], _Opened],
) -> _Opened:
    """What `open_file` makes of the compiled model. It must read every weight, which checks the entry."""

    def build() -> dict[str, Compiled]:
        return {"main": _compiled(door.importing.import_request(request), request, device, progress)}

    progress("Reading the model")
    return _cached(partial(_entry_name, request, device, False), build, open_file)


def compile_cached_with_loose_plan(
    usual: ModelFile,
    read: BlobReader | None,
    request: Request,
    device: DeviceInfo,
    progress: Callable[[str], None],
) -> ModelFile:
    """The file that `compile_cached` gave, with the loose plan added. `read` reads its weights."""

    def build() -> dict[str, Compiled]:
        imported, typical = door.importing.import_loose_request(request, usual.signatures[0].inputs)
        loose = _compiled(imported, replace(request, typical=typical), device, progress)
        return with_loose_plan(usual.compiled(read), loose)

    progress("Reading the model again, for sizes that differ")
    return _cached(partial(_entry_name, request, device, True), build, _verified)


def _compiled(
    imported: Imported, request: Request, device: DeviceInfo, progress: Callable[[str], None]
) -> Compiled:
    return door.driver.compile_plan(
        imported,
        device,
        progress,
        precision=request.precision,
        typical=request.typical,
        winograd=request.winograd,
        consume=True,
    )


def cached_entries(
    identity: bytes, settings: list[Any], device: DeviceInfo, build: Callable[[], dict[str, Compiled]]
) -> ModelFile:
    """A model with several entry points, from the cache or from `build`."""
    return _cached(lambda is_writing: entry_name(identity, settings, device), build, _verified)


def entry_name(identity: bytes, settings: list[Any], device: DeviceInfo) -> str | None:
    """The name in the cache of what is compiled from these, or None if nothing may be cached."""
    return _name(identity, settings, device) if _may_cache() else None


def request_settings(request: Request) -> list[Any]:
    """The request's options that decide the result, for the name of a cache entry."""
    return [repr(request.shapes), request.precision, request.typical, request.winograd, request.seed]


def _cached(
    find_name: _FindName, build: Callable[[], dict[str, Compiled]], open_file: Callable[[ModelFile], _Opened]
) -> _Opened:
    name = find_name(False)
    if name and (opened := _stored(name, open_file)):
        return opened
    entries = build()
    # The source may have been replaced while it was compiled.
    if name and name == find_name(True):
        cache.write_pieces(name, list(encode_model(entries)))
        # With the entry's file at hand, the weights need not stay in memory.
        if file := _stored(name, _verified):
            del entries
            trim_heap()
            return open_file(file)
    return open_file(ModelFile.of(entries))


def _stored(name: str, open_file: Callable[[ModelFile], _Opened]) -> _Opened | None:
    """A cache entry, or None if it is missing or damaged."""
    if path := cache.find(name):
        with suppress(ModelError):
            return open_file(ModelFile.open(path))
    return None


def _verified(file: ModelFile) -> ModelFile:
    file.verify()
    return file


def _entry_name(request: Request, device: DeviceInfo, is_loose: bool, is_writing: bool) -> str | None:
    """The name of the request's cache entry, or None if not everything that decides the result is known."""
    is_file_alone = (
        isinstance(request.model, str | os.PathLike) and request.weights is None and not request.values
    )
    if not is_file_alone or not _may_cache():
        return None
    with suppress(OSError, ModuleNotFoundError):
        path = Path(request.model)
        # No entry is written for such a file, so reading need not search for external data.
        if is_writing and may_have_external_data(path):
            return None
        exporter = installed_version("torch") if is_torch_program(path) else None
        return _name(digest(path).encode(), [*request_settings(request), exporter, is_loose], device)
    return None


def _name(content: bytes, settings: list[Any], device: DeviceInfo) -> str:
    """A cache entry's name, which is a digest of everything that decides the result."""
    text = json.dumps([settings, device.to_json(), records.load(device)], sort_keys=True)
    return cache.entry_name("model", content, text.encode(), compiler_digest())


def _may_cache() -> bool:
    return cache.folder() is not None and not _has_custom_pass_context()


def _has_custom_pass_context() -> bool:
    if "tvm" not in sys.modules:
        return False
    context = sys.modules["tvm"].transform.PassContext.current()
    lists = (context.config, context.disabled_pass, context.required_pass, context.instruments)
    return context.opt_level != 2 or any(len(entries) for entries in lists)
