"""Moves the data of a model's tensors between its protobuf and files, which have no limit of 2 GB."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import BinaryIO

import onnx

# ONNX Runtime maps a tensor that starts on a page, and needs any other aligned for its vectors.
_PAGE_BYTES = 1 << 12


def tensors_of(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from _in_graph(model.graph)
    for function in model.functions:
        yield from _in_nodes(function.node)


def _in_graph(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _in_nodes(graph.node)


def _in_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("g"):
            yield from _in_graph(attribute.g)


def is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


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
