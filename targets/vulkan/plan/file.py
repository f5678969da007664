"""The model file: a header, the plan as JSON, and the weights as safetensors. See docs/deployment.md."""

from __future__ import annotations

import hashlib
import json
import os
import struct
from collections.abc import Mapping
from dataclasses import asdict, replace
from io import BufferedIOBase
from pathlib import Path
from typing import Any, get_args

import numpy as np

from targets.vulkan.errors import ModelError
from targets.vulkan.plan.kernel import Kernel
from targets.vulkan.plan.steps import Plan, Port, Source, Step
from targets.vulkan.plan.validation import validate
from targets.vulkan.plan.weights import decode_weights, encode_weights
from targets.vulkan.support.files import replacing
from targets.vulkan.support.json_data import frozen

MAGIC = b"RVKMODEL"
# Each version only added kinds of step, device features and fields of kernels, so one reader serves all.
VERSION = 3
# Magic, version, bytes of plan, bytes of weights, and the SHA-256 of plan and weights.
_HEADER = struct.Struct("<8sIQQ32s")
_STEPS = {step.kind: step for step in get_args(Step)}
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)


def write_model(path: str | os.PathLike[str], plan: Plan, weights: Mapping[str, np.ndarray]) -> None:
    with replacing(path) as file:
        file.writelines(encode_model(plan, weights))


def encode_model(plan: Plan, weights: Mapping[str, np.ndarray]) -> list[bytes]:
    record = asdict(replace(plan, kernels=())) | {"kernels": [kernel.to_json() for kernel in plan.kernels]}
    text = json.dumps(record, separators=(",", ":")).encode()
    tensors = encode_weights(weights)
    return [
        _HEADER.pack(MAGIC, VERSION, len(text), len(tensors), _digest(VERSION, text, tensors)),
        text,
        tensors,
    ]


def is_model_file(path: Path) -> bool:
    """Whether the name or the first bytes are a model file's, so that a damaged one is recognized too."""
    if path.suffix == ".rvk":
        return True
    try:
        with path.open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return False


def read_model(path: str | os.PathLike[str]) -> tuple[Plan, dict[str, np.ndarray]]:
    try:
        with open(path, "rb") as file:
            return decode_model(file, os.fspath(path))
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def decode_model(file: BufferedIOBase, name: str) -> tuple[Plan, dict[str, np.ndarray]]:
    """Decode the model that lies between the file's position and its end."""
    remedy = "Copy it again, or compile the model again."
    start = file.tell()
    header = file.read(_HEADER.size)
    if not header.startswith(MAGIC):
        raise ModelError(f"{name} is not a relax-vulkan model. Make one with `relax-vulkan compile`.")
    _, version, text_size, tensors_size, digest = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
    if not 1 <= version <= VERSION and len(header) == _HEADER.size:
        raise ModelError(
            f"{name} has format version {version}, and this relax-vulkan reads versions up to {VERSION}. "
            "Upgrade relax-vulkan, or compile the model again."
        )
    expected, found = _HEADER.size + text_size + tensors_size, file.seek(0, os.SEEK_END) - start
    if found != expected:
        problem = "is cut short" if found < expected else "is damaged"
        raise ModelError(f"{name} {problem}: it has {found} bytes, not {expected}. {remedy}")
    file.seek(start + _HEADER.size)
    # NumPy asks for huge pages, which fill sooner than those of a `bytes`.
    text = file.read(text_size)
    tensors = np.empty(tensors_size, np.uint8).data
    file.readinto(tensors)
    if _digest(version, text, tensors) != digest:
        raise ModelError(f"{name} is damaged: its checksum does not match. {remedy}")
    try:
        plan = _plan(json.loads(text))
        weights = decode_weights(tensors)
        validate(plan, weights)
    except _MALFORMED as error:
        fault = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise ModelError(f"{name} does not hold a valid plan: {fault}. Compile the model again.") from error
    return plan, weights


def _digest(version: int, text: bytes, tensors: bytes | memoryview) -> bytes:
    """The file's checksum.

    From version 2 it covers the version too, which could otherwise change to another valid one.
    """
    digest = hashlib.sha256(struct.pack("<I", version) if version > 1 else b"")
    digest.update(text)
    digest.update(tensors)
    return digest.digest()


def _fields(record: Mapping[str, Any]) -> dict[str, Any]:
    return {key: frozen(value) for key, value in record.items()}


def _step(record: Mapping[str, Any]) -> Step:
    nested = {key: tuple(map(_step, record[key])) for key in ("body", "otherwise") if key in record}
    return _STEPS[record["kind"]](**_fields(record) | nested)


def _plan(record: Mapping[str, Any]) -> Plan:
    return Plan(
        compiled_for=record["compiled_for"],
        inputs=tuple(Port(**_fields(port)) for port in record["inputs"]),
        outputs=tuple(Port(**_fields(port)) for port in record["outputs"]),
        kernels=tuple(map(Kernel.from_json, record["kernels"])),
        sources=tuple(Source(**_fields(source)) for source in record["sources"]),
        steps=tuple(map(_step, record["steps"])),
    )
