"""Keeps compiled model files, so that compiling one again takes neither TVM nor its time."""

from __future__ import annotations

import io
import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache as memoize
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from targets.vulkan.api import door
from targets.vulkan.device import records
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.plan.file import decode_model, encode_model
from targets.vulkan.plan.request import Request, is_torch_program
from targets.vulkan.plan.steps import Compiled
from targets.vulkan.support import cache

# The protobuf encoding of the key under which a tensor names the file that holds its data.
_EXTERNAL_DATA = b"\n\x08location"


def compile_cached(
    request: Request, device: DeviceInfo, progress: Callable[[str], None] = lambda stage: None
) -> Compiled:
    progress("Reading the model")
    name = _entry_name(request, device)
    if name and (stored := cache.read(name)):
        return decode_model(io.BytesIO(stored), name)
    imported = door.importing.import_request(request)
    plan, prepared = door.driver.compile_plan(
        imported,
        device,
        progress,
        precision=request.precision,
        typical=request.typical,
        winograd=request.winograd,
    )
    # The file may have been replaced while it was compiled.
    if name and name == _entry_name(request, device):
        cache.write(name, b"".join(encode_model(plan, prepared)))
    return plan, prepared


def cached_together(
    identity: bytes, settings: list[Any], device: DeviceInfo, build: Callable[[], list[Compiled]]
) -> list[Compiled]:
    """Two plans, from the cache or from `build`.

    The arrays that they share are stored once, and are shared again when they are read.
    """
    if not _may_cache():
        return build()
    name = _name(identity, settings, device)
    if stored := cache.read(name):
        return _decode_pair(stored, name)
    compiled = build()
    cache.write(name, _encode_pair(*compiled))
    return compiled


def _encode_pair(first: Compiled, second: Compiled) -> bytes:
    """A line of JSON, the second model with empty arrays for those that it shares, and the first model."""
    plan, weights = second
    in_first = {id(array): name for name, array in first[1].items()}
    shared = {name: in_first[id(array)] for name, array in weights.items() if id(array) in in_first}
    own = weights | {name: np.empty(0, weights[name].dtype) for name in shared}
    second_file = b"".join(encode_model(plan, own))
    header = json.dumps({"second_bytes": len(second_file), "shared": shared})
    return b"".join([f"{header}\n".encode(), second_file, *encode_model(*first)])


def _decode_pair(stored: bytes, name: str) -> list[Compiled]:
    entry = io.BytesIO(stored)
    header = json.loads(entry.readline())
    second_plan, own = decode_model(io.BytesIO(entry.read(header["second_bytes"])), name)
    first_plan, first_weights = decode_model(entry, name)
    shared = {key: first_weights[key_in_first] for key, key_in_first in header["shared"].items()}
    return [(first_plan, first_weights), (second_plan, own | shared)]


def _entry_name(request: Request, device: DeviceInfo) -> str | None:
    """The name of the request's cache entry, or None if not everything that decides the result is known."""
    is_file_alone = (
        isinstance(request.model, str | os.PathLike) and request.weights is None and not request.values
    )
    if not is_file_alone or not _may_cache():
        return None
    with suppress(OSError, PackageNotFoundError):
        content = Path(request.model).read_bytes()
        if _EXTERNAL_DATA not in content:
            exporter = version("torch") if is_torch_program(request.model) else None
            return _name(
                content,
                [repr(request.shapes), request.precision, request.typical, request.winograd, exporter],
                device,
            )
    return None


def _name(content: bytes, settings: list[Any], device: DeviceInfo) -> str:
    """A cache entry's name, which is a digest of everything that decides the result."""
    text = json.dumps([settings, device.to_json(), records.load(device)], sort_keys=True)
    return cache.entry_name("model", content, text.encode(), *_compiler_identity())


def _may_cache() -> bool:
    return cache.folder() is not None and not _has_custom_pass_context()


def _has_custom_pass_context() -> bool:
    if "tvm" not in sys.modules:
        return False
    context = sys.modules["tvm"].transform.PassContext.current()
    lists = (context.config, context.disabled_pass, context.required_pass, context.instruments)
    return context.opt_level != 2 or any(len(entries) for entries in lists)


@memoize
def _compiler_identity() -> tuple[bytes, ...]:
    specs = [find_spec(package) for package in ("relax_passes", "targets")]
    roots = [Path(spec.origin).parent for spec in specs if spec and spec.origin]
    sources = [path.read_bytes() for root in roots for path in sorted(root.rglob("*.py"))]
    return (*sources, *(version(package).encode() for package in ("apache-tvm", "onnx", "numpy")))
