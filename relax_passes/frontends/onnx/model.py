"""Reading an ONNX model, and checking it and the user's shapes before any conversion starts."""

import numbers
import os
from collections.abc import Collection, Iterator, Mapping, Sequence

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from tvm import relax
from tvm.ir import Var

from relax_passes.errors import Error

Shapes = Mapping[str, Sequence[int | str]]
_DOMAINS = ("", "ai.onnx", "com.microsoft")


def read_model(model: str | os.PathLike[str] | onnx.ModelProto) -> onnx.ModelProto:
    source = "the model"
    if isinstance(model, str | os.PathLike):
        source = f"'{os.fspath(model)}'"
        try:
            model = onnx.load(model, format="protobuf")
        except OSError as error:
            raise Error(f"cannot read {source}: {error.strerror or error}. Check the path.") from error
        except DecodeError as error:
            raise Error(
                f"{source} is not an ONNX model, or is cut short. Export or download it again."
            ) from error
        except (onnx.checker.ValidationError, ValueError) as error:
            raise Error(
                f"cannot read the external data of {source}; keep it beside the model: {error}"
            ) from error
    if not isinstance(model, onnx.ModelProto):
        raise Error(f"expected the path of an ONNX file or an onnx.ModelProto, not {type(model).__name__}")
    if not model.graph.output:
        raise Error(f"{source} is not an ONNX model with outputs. Export or download it again.")
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def opset_of(model: onnx.ModelProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 1)


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)


def node_name(node: onnx.NodeProto) -> str:
    return node.name or next(iter(node.output), "")


def check_operators(graph: onnx.GraphProto, supported: Collection[str]) -> None:
    unsupported: dict[str, list[str]] = {}
    for node in all_nodes(graph):
        if node.domain not in _DOMAINS or node.op_type not in supported:
            operator = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
            unsupported.setdefault(operator, []).append(f"'{node_name(node)}'")
    if unsupported:
        entries = [
            f"{operator} (node {', '.join(names[:3])}{f' and {len(names) - 3} more' if names[3:] else ''})"
            for operator, names in sorted(unsupported.items())
        ]
        raise Error(f"unsupported ONNX operators: {'; '.join(entries)}. Export the model without them.")


def input_variables(graph: onnx.GraphProto, shapes: Shapes) -> dict[str, Var]:
    """A variable for each input. A named size that `shapes` fixes for one input is fixed for all."""
    initializers = {tensor.name for tensor in graph.initializer}
    inputs = {value.name: value for value in graph.input if value.name not in initializers}
    for name in shapes:
        if name not in inputs:
            raise Error(f"shapes names '{name}', which is not an input; the inputs are {list(inputs)}")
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
    for name, value in inputs.items():
        own = [named.get(entry, entry) if isinstance(entry, str) else entry for entry in declared[name] or ()]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name
        result[name] = Var(
            identifier(name), relax.TensorType([size(e) for e in shapes.get(name, own)], dtype)
        )
    return result


def identifier(name: str) -> str:
    text = "".join(c if c.isascii() and c.isalnum() else "_" for c in name).strip("_")
    return text if text[:1].isalpha() else f"v{text}"


def _declared_shape(value: onnx.ValueInfoProto, is_given: bool) -> list[int | str] | None:
    tensor = value.type.tensor_type
    if tensor.elem_type in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING):
        raise Error(f"the input '{value.name}' is not a numeric tensor; only those are supported")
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
