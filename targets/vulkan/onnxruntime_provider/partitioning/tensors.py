"""Moves the data of a model's tensors between its protobuf and files, which have no limit of 2 GB."""

from __future__ import annotations

from typing import BinaryIO

import onnx

# ONNX Runtime maps a tensor that starts on a page, and needs any other aligned for its vectors.
_PAGE_BYTES = 1 << 12


def external_field(tensor: onnx.TensorProto, key: str) -> str:
    return {entry.key: entry.value for entry in tensor.external_data}[key]


def store_inside(tensor: onnx.TensorProto, data: bytes) -> None:
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    tensor.raw_data = data


def store_outside(tensor: onnx.TensorProto, data: bytes, file: BinaryIO, location: str) -> None:
    """Append the data to the file, which the model knows by the name `location`."""
    file.write(bytes(-file.tell() % _PAGE_BYTES))
    tensor.ClearField("external_data")
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": file.tell(), "length": len(data)}.items():
        tensor.external_data.add(key=key, value=str(value))
    file.write(data)
