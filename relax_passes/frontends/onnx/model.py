"""Reading an ONNX model, and its inputs with the shapes and values that the user gives them."""

import numbers
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from tvm import relax
from tvm.ir import Var

from relax_passes.errors import Error
from relax_passes.frontends.onnx.external_data import load_external_data
from relax_passes.frontends.onnx.values import checked_dtype, identifier

Shapes = Mapping[str, Sequence[int | str]]


def read_model(model: str | os.PathLike[str] | onnx.ModelProto) -> onnx.ModelProto:
    source = "the model"
    if isinstance(model, str | os.PathLike):
        path, source = Path(model), f"'{os.fspath(model)}'"
        try:
            model = onnx.load(path, format="protobuf", load_external_data=False)
        except OSError as error:
            raise Error(f"cannot read {source}: {error.strerror or error}. Check the path.") from error
        except DecodeError as error:
            raise Error(
                f"{source} is not an ONNX model, is cut short, or nests its graphs too deeply. "
                "Export or download it again."
            ) from error
        load_external_data(model, path)
    if not isinstance(model, onnx.ModelProto):
        raise Error(f"expected the path of an ONNX file or an onnx.ModelProto, not {type(model).__name__}")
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


def fixed_inputs(graph: onnx.GraphProto, values: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """`values` in the types that the model declares."""
    inputs, result = _inputs(graph, values, "values"), {}
    for name, value in values.items():
        dtype, given = _declared_dtype(inputs[name]), np.asarray(value)
        if given.dtype.kind not in "biufV":
            raise Error(f"the value of '{name}' must be an array of numbers, not {value!r}")
        with np.errstate(all="ignore"):
            result[name] = given.astype(dtype)
        if "float" not in dtype and np.any(result[name] != given):
            raise Error(f"the value of '{name}' does not fit its type, {dtype}")
    return result


def _inputs(graph: onnx.GraphProto, named: Collection[str], argument: str) -> dict[str, onnx.ValueInfoProto]:
    initializers = {tensor.name for tensor in graph.initializer}
    inputs = {value.name: value for value in graph.input if value.name not in initializers}
    for name in named:
        if name not in inputs:
            raise Error(f"{argument} names '{name}', which is not an input; the inputs are {list(inputs)}")
    return inputs


def input_variables(graph: onnx.GraphProto, shapes: Shapes) -> dict[str, Var]:
    """A variable for each input. A named size that `shapes` fixes for one input is fixed for all."""
    inputs = _inputs(graph, shapes, "shapes")
    dtypes = {name: _declared_dtype(value) for name, value in inputs.items()}
    declared = {name: _declared_shape(value, name in shapes) for name, value in inputs.items()}
    named: dict[str, int | str] = {}
    for name, shape in shapes.items():
        _check_shape(name, shape, declared[name])
        for old, new in zip(declared[name] or (), shape, strict=False):
            if isinstance(old, str):
                named.setdefault(old, new)

    symbols: dict[str, Var] = {}

    def size(entry: int | str) -> int | Var:
        return (
            symbols.setdefault(entry, Var(identifier(entry), "int64"))
            if isinstance(entry, str)
            else int(entry)
        )

    result = {}
    for name in inputs:
        own = [named.get(entry, entry) if isinstance(entry, str) else entry for entry in declared[name] or ()]
        result[name] = Var(
            identifier(name), relax.TensorType([size(e) for e in shapes.get(name, own)], dtypes[name])
        )
    return result


def _declared_dtype(value: onnx.ValueInfoProto) -> str:
    if not value.type.HasField("tensor_type"):
        raise Error(f"the input '{value.name}' is not a numeric tensor; only those are supported")
    return checked_dtype(value.type.tensor_type.elem_type, f"the input '{value.name}'")


def _declared_shape(value: onnx.ValueInfoProto, is_given: bool) -> list[int | str] | None:
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        if is_given:
            return None
        raise Error(f"the model does not give the rank of its input '{value.name}'; give its shape in shapes")
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else _size_name(value.name, axis, dim)
        for axis, dim in enumerate(tensor.shape.dim)
    ]


def _size_name(input_name: str, axis: int, dim: onnx.TensorShapeProto.Dimension) -> str:
    return dim.dim_param if dim.dim_param not in ("", "?") else f"{input_name}_{axis}"


def _check_shape(name: str, shape: Sequence[int | str], declared: list[int | str] | None) -> None:
    def is_size(entry: object) -> bool:
        return (
            bool(entry) if isinstance(entry, str) else isinstance(entry, numbers.Integral) and int(entry) >= 0
        )

    if isinstance(shape, str) or not isinstance(shape, Collection) or not all(map(is_size, shape)):
        raise Error(f"the shape of '{name}' must be a list of sizes (0 or more) and names, not {shape!r}")
    if declared is None:
        return
    given = f"shapes gives {tuple(shape)} for '{name}', but the model declares {tuple(declared)}"
    if len(shape) != len(declared):
        raise Error(f"{given}; give {len(declared)} sizes")
    for axis, (old, new) in enumerate(zip(declared, shape, strict=True)):
        if isinstance(old, int) and old != new:
            raise Error(f"{given}; axis {axis} is fixed at {old}")
