"""Keeps compiled ONNX files, so that compiling one again takes neither TVM nor its time."""

from __future__ import annotations

import io
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache as memoize
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from targets.vulkan import cache
from targets.vulkan.device import DeviceInfo
from targets.vulkan.plan.file import decode_model, encode_model
from targets.vulkan.plan.steps import Plan
from targets.vulkan.tuning import records

# How protobuf spells the key under which a tensor names the file that holds its data.
_EXTERNAL_DATA = b"\n\x08location"


def compile_cached(
    model: Any,
    shapes: Mapping[str, Sequence[int | str]] | None,
    weights: Sequence[Any] | None,
    device: DeviceInfo,
    progress: Callable[[str], None] = lambda stage: None,
) -> tuple[Plan, dict[str, np.ndarray]]:
    progress("Reading the model")
    name = _entry_name(model, shapes, device) if weights is None else None
    if name and (stored := cache.read(name)):
        return decode_model(io.BytesIO(stored), name)
    from targets.vulkan.compiler import compile_plan, import_model

    plan, prepared = compile_plan(import_model(model, shapes, weights), device, progress)
    # The file may have been replaced while it was compiled.
    if name and name == _entry_name(model, shapes, device):
        cache.write(name, b"".join(encode_model(plan, prepared)))
    return plan, prepared


def _entry_name(model: Any, shapes: Any, device: DeviceInfo) -> str | None:
    """It stands for everything that decides the result. None where that cannot be told."""
    if cache.folder() is None or not isinstance(model, str | os.PathLike) or _has_custom_pass_context():
        return None
    with suppress(OSError):
        content = Path(model).read_bytes()
        if _EXTERNAL_DATA not in content:
            settings = json.dumps([repr(shapes), device.to_json(), records.load(device)], sort_keys=True)
            return cache.entry_name("model", content, settings.encode(), *_compiler_identity())
    return None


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
