"""Reading an ONNX model, and finding its nodes."""

import os
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from relax_passes.errors import Error
from relax_passes.frontends.onnx.external_data import load_external_data

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto


def read_model(model: ModelSource) -> onnx.ModelProto:
    source = f"'{os.fspath(model)}'" if isinstance(model, str | os.PathLike) else "the model"
    try:
        if isinstance(model, str | os.PathLike):
            path = Path(model)
            model = onnx.load(path, format="protobuf", load_external_data=False)
            load_external_data(model, path)
        elif isinstance(model, bytes | bytearray | memoryview):
            model = onnx.ModelProto.FromString(bytes(model))
    except OSError as error:
        raise Error(f"cannot read {source}: {error.strerror or error}. Check the path.") from error
    except DecodeError as error:
        raise Error(
            f"{source} is not an ONNX model, is cut short, or nests its graphs too deeply. "
            "Export or download it again."
        ) from error
    if not isinstance(model, onnx.ModelProto):
        raise Error(
            f"expected the path of an ONNX file, its bytes or an onnx.ModelProto, not {type(model).__name__}"
        )
    if not model.graph.output:
        raise Error(f"{source} is not an ONNX model with outputs. Export or download it again.")
    if not all(isinstance(value.name, str) for value in (*model.graph.input, *model.graph.output)):
        raise Error(f"{source} has an input or output whose name is not text. Export or download it again.")
    return model


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)


def node_name(node: onnx.NodeProto) -> str:
    return node.name or next(iter(node.output), "")
