"""Reads a file's large initializers straight into arrays, around the protobuf parser.

The parser would hold the file's bytes, its own copy of them, and then the arrays.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from relax_passes.errors import Error
from relax_passes.frontends.building import DTYPES
from relax_passes.frontends.onnx.external_data import external_bytes, load_external_data
from relax_passes.frontends.onnx.model import read_model

# The arrays of the main graph's initializers, by position.
Initializers = dict[int, np.ndarray]

_LARGE_BYTES = 4096
_MAX_RANK = 32
_ALIGNMENT = 64
# The numbers of the fields ModelProto.graph, GraphProto.initializer and TensorProto.raw_data.
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
# Protobuf's wire types, and the bytes of those with a fixed size.
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


class _Irregular(Exception):
    """The file is not laid out as expected, so the parser must judge it."""


def read_apart(model: Any) -> tuple[onnx.ModelProto, Initializers]:
    """The model without the data of its large initializers, and their arrays."""
    if isinstance(model, str | os.PathLike) and os.path.isfile(model):
        # The plain reader says what is wrong with a file.
        with suppress(_Irregular, OSError, DecodeError, Error):
            return _read_file(Path(model))
    return read_model(model), {}


def _read_file(path: Path) -> tuple[onnx.ModelProto, Initializers]:
    places: dict[int, tuple[int, int]] = {}
    initializers: Initializers = {}
    with path.open("rb") as file:
        model = onnx.ModelProto.FromString(_without_large_data(file, os.fstat(file.fileno()).st_size, places))
        for position, (start, length) in places.items():
            file.seek(start)
            data = _read_aligned(file, length)
            if not _take(model.graph.initializer[position], data, position, initializers):
                model.graph.initializer[position].raw_data = data.tobytes()
    for position, tensor in enumerate(model.graph.initializer):
        if onnx.external_data_helper.uses_external_data(tensor):
            initializers.pop(position, None)
            # What cannot be read stays external, and is refused below.
            with suppress(OSError, ValueError, TypeError, RuntimeError):
                if _take(
                    tensor, np.frombuffer(external_bytes(tensor, path), np.uint8), position, initializers
                ):
                    tensor.data_location = onnx.TensorProto.DEFAULT
    load_external_data(model, path)
    return read_model(model), initializers


def _read_aligned(file: BufferedReader, length: int) -> np.ndarray:
    """The next bytes, in memory that TVM can use without a copy."""
    room = np.empty(length + _ALIGNMENT, np.uint8)
    data = room[-room.ctypes.data % _ALIGNMENT :][:length]
    if file.readinto(data.data) != length:
        raise _Irregular
    return data


def _take(tensor: onnx.TensorProto, data: np.ndarray, position: int, initializers: Initializers) -> bool:
    """Add the tensor's array, if its bytes need no decoding and are as many as it declares."""
    if tensor.data_type not in onnx.helper.get_all_tensor_dtypes() or tensor.HasField("segment"):
        return False
    dtype, shape = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type), list(tensor.dims)
    fits = min(shape, default=1) > 0 and math.prod(shape) * dtype.itemsize == data.size
    if not fits or len(shape) > _MAX_RANK or dtype.name not in DTYPES or not np.little_endian:
        return False
    initializers[position] = data.view(dtype).reshape(shape)
    return True


def _without_large_data(file: BinaryIO, size: int, places: dict[int, tuple[int, int]]) -> bytes:
    """The file's bytes without large `raw_data` fields, whose starts and lengths go to `places`."""
    count = 0

    def stripped(end: int, path: tuple[int, ...]) -> bytes:
        nonlocal count
        parts = []
        for head, number, length in _fields(file, end):
            if number != path[0]:
                parts += [head, file.read(length)]
            elif number != _RAW_DATA:
                inner = stripped(file.tell() + length, path[1:])
                parts += [_encoded(number << 3 | _DELIMITED), _encoded(len(inner)), inner]
                count += number == _INITIALIZER
            elif count in places:
                raise _Irregular
            elif length < _LARGE_BYTES:
                parts += [head, file.read(length)]
            else:
                places[count] = file.tell(), length
                file.seek(length, 1)
        return b"".join(parts)

    return stripped(size, (_GRAPH, _INITIALIZER, _RAW_DATA))


def _fields(file: BinaryIO, end: int) -> Iterator[tuple[bytes, int | None, int]]:
    """Each field's bytes so far, its number if it is length-delimited, and the bytes still to be read."""
    while file.tell() < end:
        tag = _read_varint(file)
        head, number, wire_type = _encoded(tag), tag >> 3, tag & 7
        if wire_type in _FIXED_BYTES:
            length = _FIXED_BYTES[wire_type]
        elif wire_type in (_VARINT, _DELIMITED):
            value = _read_varint(file)
            head, length = head + _encoded(value), value if wire_type == _DELIMITED else 0
        else:
            raise _Irregular
        if file.tell() + length > end:
            raise _Irregular
        yield head, number if wire_type == _DELIMITED else None, length


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise _Irregular


def _encoded(value: int) -> bytes:
    """A number as a protobuf varint."""
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encoded(value >> 7)
