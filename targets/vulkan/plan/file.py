"""Writes a model file, and turns its JSON back into plans. librvk checks files. See docs/model-file.md."""

from __future__ import annotations

import json
import os
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np

from targets.vulkan.plan.kernel import Kernel
from targets.vulkan.plan.steps import Plan, Port, Source, State, Step
from targets.vulkan.support.content import has_format
from targets.vulkan.support.files import replacing
from targets.vulkan.support.json_data import frozen

MAGIC = b"RVKMODEL"
VERSION = 3
ALIGNMENT = 256
# Magic, version, the CRC-32 of the plan, and the bytes of the plan and of the blobs.
_HEADER = struct.Struct("<8sIIQQ")
_STEPS = {step.kind: step for step in get_args(Step)}

# Entry points by name: a plan, and its weights by buffer name, as anything that NumPy can make an array of.
Entries = Mapping[str, tuple[Plan, Mapping[str, Any]]]


def write_model(
    path: str | os.PathLike[str], entries: Entries, attachments: Mapping[str, bytes] | None = None
) -> None:
    with replacing(path) as file:
        file.writelines(encode_model(entries, attachments))


def encode_model(
    entries: Entries, attachments: Mapping[str, bytes] | None = None
) -> Iterator[bytes | memoryview]:
    """The file, piece by piece. A weight is stored once however many entry points have that object."""
    blobs = _Blobs()
    records = [
        vars(plan)
        | {
            "name": name,
            "kernels": [k.interface() | {"spirv": blobs.add_bytes(k.spirv)} for k in plan.kernels],
            "weights": [blobs.add_weight(weight) | {"buffer": buffer} for buffer, weight in weights.items()],
        }
        for name, (plan, weights) in entries.items()
    ]
    attached = [{"name": name, "blob": blobs.add_bytes(data)} for name, data in (attachments or {}).items()]
    record = {"entries": records, "attachments": attached, "blobs": blobs.table}
    text = json.dumps(record, separators=(",", ":"), default=vars).encode()
    text += b" " * _padding(_HEADER.size + len(text))
    data_bytes = sum(blob["size"] + _padding(blob["size"]) for blob in blobs.table)
    yield _HEADER.pack(MAGIC, VERSION, zlib.crc32(text), len(text), data_bytes)
    yield text
    for content in blobs.contents:
        yield (data := bytes_of(content))
        yield bytes(_padding(len(data)))


class _Blobs:
    """The distinct blobs of a file. It holds what it is given, and no array made from that."""

    def __init__(self) -> None:
        self.contents: list[Any] = []
        self.table: list[dict[str, int]] = []
        self._bytes: dict[bytes, int] = {}
        self._weights: dict[int, dict[str, Any]] = {}

    def add_bytes(self, data: bytes) -> int:
        if data not in self._bytes:
            self._bytes[data] = self._add(data, bytes_of(data))
        return self._bytes[data]

    def add_weight(self, weight: Any) -> dict[str, Any]:
        if id(weight) not in self._weights:
            array = np.asarray(weight)
            # Types that NumPy itself lacks, such as bfloat16, are stored as their bits.
            dtype = array.dtype.name if array.dtype.isbuiltin != 2 else f"uint{8 * array.itemsize}"
            blob = self._add(weight, bytes_of(array))
            self._weights[id(weight)] = {"dtype": dtype, "shape": array.shape, "blob": blob}
        return self._weights[id(weight)]

    def _add(self, content: Any, data: memoryview) -> int:
        self.contents.append(content)
        self.table.append(
            {"size": len(data), "crc32": zlib.crc32(bytes(_padding(len(data))), zlib.crc32(data))}
        )
        return len(self.table) - 1


def bytes_of(content: Any) -> memoryview:
    if isinstance(content, bytes):
        return memoryview(content)
    return np.ascontiguousarray(content).reshape(-1).view(np.uint8).data


def _padding(size: int) -> int:
    return -size % ALIGNMENT


def is_model_file(path: Path) -> bool:
    try:
        return has_format(path, ".rvk", MAGIC)
    except OSError:
        return False


def entry_records(record: dict[str, Any]) -> list[dict[str, Any]]:
    """The records of a file's entry points. In formats 1 and 2 the file's own record is the only one."""
    return record.get("entries", [record])


def decode_ports(records: Sequence[Mapping[str, Any]]) -> tuple[Port, ...]:
    return tuple(Port(**_fields(record)) for record in records)


def decode_plan(record: Mapping[str, Any], code: Sequence[bytes]) -> Plan:
    """An entry point's plan, given the SPIR-V of each of its kernels."""
    return Plan(
        compiled_for=record["compiled_for"],
        inputs=decode_ports(record["inputs"]),
        outputs=decode_ports(record["outputs"]),
        kernels=tuple(map(Kernel.from_interface, record["kernels"], code)),
        sources=tuple(Source(**_fields(source)) for source in record["sources"]),
        steps=tuple(map(_step, record["steps"])),
        state=tuple(State(**_fields(state)) for state in record.get("state", ())),
        has_assumptions=bool(record.get("has_assumptions")),
        loose_plan_of=record.get("loose_plan_of"),
    )


def _fields(record: Mapping[str, Any]) -> dict[str, Any]:
    return {key: frozen(value) for key, value in record.items()}


def _step(record: Mapping[str, Any]) -> Step:
    nested = {key: tuple(map(_step, record[key])) for key in ("body", "otherwise") if key in record}
    return _STEPS[record["kind"]](**_fields(record) | nested)
