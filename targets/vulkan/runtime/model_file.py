"""A model file that librvk has opened and checked: on disk, or as pieces of memory."""

from __future__ import annotations

import ctypes
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.errors import InternalError, ModelError
from targets.vulkan.plan.file import decode_plan, decode_ports, encode_model, entry_records
from targets.vulkan.plan.steps import Compiled, Plan, Port, numpy_dtype
from targets.vulkan.runtime import abi, native
from targets.vulkan.runtime.calls import Call
from targets.vulkan.runtime.inputs import convert_inputs

# Copies the blob of this number to that address.
BlobReader = Callable[[int, int], object]


class Signature(NamedTuple):
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


class Launch(NamedTuple):
    """A dispatch, as a call would record it."""

    # Positions in the plan's lists.
    kernel: int
    source: int
    numbers: list[int | float]
    tensor_bytes: list[int]


@dataclass(frozen=True)
class _StoredWeight:
    """A weight that is read each time it is made an array, so that no copy of it is kept."""

    dtype: str
    shape: Sequence[int]
    read_to: Callable[[int], object]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        array = np.empty(self.shape, numpy_dtype(self.dtype))
        self.read_to(array.ctypes.data)
        return array


class ModelFile:
    """Its entry points are numbered in the file's order."""

    def __init__(self, handle: native.Handle, pieces: Sequence[Any] = ()) -> None:
        self.handle, self._pieces = handle, pieces
        self._in_memory: Mapping[str, Compiled] | None = None

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> ModelFile:
        if b"\0" in (encoded := os.fsencode(path)):
            raise ModelError(f"Cannot read {path!r}: it has a null character. Check the path.")
        return cls(native.Handle("model_free", "model_open", encoded))

    @classmethod
    def from_pieces(cls, pieces: Sequence[Any], name: str) -> ModelFile:
        spans = (abi.Bytes * len(pieces))(*map(native.span, pieces))
        arguments = spans, len(spans), os.fsencode(name)
        return cls(native.Handle("model_free", "internal_model_open_pieces", *arguments), pieces)

    @classmethod
    def of(cls, entries: Mapping[str, Compiled]) -> ModelFile:
        """The file that these entry points would be saved as. It shares their arrays."""
        try:
            file = cls.from_pieces(list(encode_model(entries)), "The compiled model")
        except ModelError as error:
            raise InternalError(f"The compiler is at fault; please report this. {error}") from error
        file._in_memory = entries
        file.plans = [plan for plan, _ in entries.values()]
        return file

    @cached_property
    def plans(self) -> list[Plan]:
        code = partial(native.functions()["internal_model_code"], self.handle)
        return [
            decode_plan(record, [_copied(code(entry, kernel)) for kernel in range(len(record["kernels"]))])
            for entry, record in enumerate(self._records())
        ]

    @cached_property
    def signatures(self) -> list[Signature]:
        """The ports of each entry point. A model that only runs needs no more of its plans."""
        if self._in_memory:
            return [Signature(plan.inputs, plan.outputs) for plan in self.plans]
        return [Signature(decode_ports(r["inputs"]), decode_ports(r["outputs"])) for r in self._records()]

    @cached_property
    def attachment_names(self) -> list[str]:
        return [attachment["name"] for attachment in self._text().get("attachments", ())]

    def entries(self, read: BlobReader | None = None) -> Mapping[str, tuple[Plan, Mapping[str, Any]]]:
        """The plans and weights by name. A stored weight is read, by `read`, when NumPy asks for it."""
        if self._in_memory:
            return self._in_memory
        stored: dict[Any, _StoredWeight] = {}

        def weight(dtype: str, shape: list[int], blob: int) -> _StoredWeight:
            lazy = _StoredWeight(dtype, shape, partial(read or self.read_blob, blob))
            return stored.setdefault((blob, dtype, *shape), lazy)

        return {
            name: (plan, {buffer: weight(*rest) for buffer, *rest in weights})
            for plan, (name, weights) in zip(
                self.plans, native.query("model_weights", self.handle), strict=True
            )
        }

    def compiled(self, read: BlobReader | None = None) -> Compiled:
        """The first entry point, with its weights in memory."""
        plan, weights = next(iter(self.entries(read).values()))
        return plan, {name: np.asarray(weight) for name, weight in weights.items()}

    def attachments(self) -> dict[str, bytes]:
        return {name: self._attachment(name) for name in self.attachment_names}

    def _attachment(self, name: str) -> bytes:
        size = ctypes.c_size_t()
        native.call("model_read_attachment", self.handle, name.encode(), None, ctypes.byref(size))
        data = ctypes.create_string_buffer(size.value)
        native.call("model_read_attachment", self.handle, name.encode(), data, ctypes.byref(size))
        return data.raw

    def read_blob(self, blob: int, address: int) -> None:
        native.call("internal_model_read", self.handle, blob, address)

    def verify(self) -> None:
        """Check the weights now. Otherwise each is checked when it is read."""
        native.call("internal_model_verify", self.handle)

    def trace(self, inputs: Sequence[Any], device: DeviceInfo) -> list[Launch]:
        """What a call of the first entry point would dispatch on such a device, up to its first read."""
        call = Call(0, *self.signatures[0])
        _alive = call.fill(inputs)
        subject = (ctypes.c_void_p * 2)(self.handle.value, call.address)
        return [Launch(*row) for row in native.query("trace", subject, device=device.to_json())]

    def _records(self) -> list[dict[str, Any]]:
        return entry_records(self._text())

    def _text(self) -> dict[str, Any]:
        return json.loads(_copied(native.functions()["internal_model_text"](self.handle)))


def checked_inputs(ports: Sequence[Port], given: Mapping[str, Any]) -> list[Any]:
    """The inputs in the order of `ports`, converted and checked as a model with those ports would."""
    arrays = convert_inputs(ports, given)
    ModelFile.of({"main": (Plan("", tuple(ports), (), (), (), ()), {})}).trace(arrays, DeviceInfo())
    return arrays


def _copied(span: abi.Bytes) -> bytes:
    return ctypes.string_at(span.data, span.size)
