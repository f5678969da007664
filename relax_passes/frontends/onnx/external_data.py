"""Tensors whose data is in other files. The model names those, so the names are not trusted."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx

from relax_passes.errors import Error


def load_external_data(model: onnx.ModelProto, path: Path) -> None:
    for tensor in tensors_of(model):
        if onnx.external_data_helper.uses_external_data(tensor):
            try:
                tensor.raw_data = external_bytes(tensor, path)
            except (OSError, ValueError, TypeError, RuntimeError) as error:
                raise Error(
                    f"cannot read the external data of '{path}': {error}. Keep it in the model's folder."
                ) from error
            tensor.data_location = onnx.TensorProto.DEFAULT


def external_files(path: Path) -> set[Path]:
    """The files that a model names for its data."""
    model = onnx.load(path, format="protobuf", load_external_data=False)
    entries = (entry for tensor in tensors_of(model) for entry in tensor.external_data)
    return {path.parent / entry.value for entry in entries if entry.key == "location"}


def tensors_of(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """All the tensors that a model stores, also in attributes, subgraphs and functions."""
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


def external_bytes(tensor: onnx.TensorProto, model: Path) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    target = (model.parent / location).resolve()
    # A download cache links both the model and its data into one other folder.
    if not any(target.is_relative_to(folder) for folder in (model.parent.resolve(), model.resolve().parent)):
        raise ValueError(f"'{location}' leads outside the model's folder")
    if not target.is_file():
        raise ValueError(f"there is no file '{location}'")
    size = target.stat().st_size
    offset = int(entries.get("offset", 0))
    length = int(entries.get("length", size - offset))
    if min(offset, length) < 0 or offset + length > size:
        raise ValueError(f"'{location}' has {size} bytes, so {length} cannot be read from offset {offset}")
    with target.open("rb") as file:
        file.seek(offset)
        return file.read(length)
