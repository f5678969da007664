"""What ONNX's schemas say of a node: its attributes' defaults, and the body of a composite operator."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.frontends.messages import reason
from relax_passes.frontends.onnx.values import OnnxValue, dtype_of_value, is_plain_array, shape_of_value

# ONNX Runtime had these before ONNX did.
_ADOPTED = {"GatherND", "GridSample", "Range", "Trilu"}


def _domain_name(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def domain_of(node: onnx.NodeProto) -> str:
    return "" if node.domain == "com.microsoft" and node.op_type in _ADOPTED else _domain_name(node.domain)


def operator_name(node: onnx.NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if domain_of(node) else node.op_type


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain_name(entry.domain): entry.version for entry in imports}


def schema_of(node: onnx.NodeProto, opsets: Mapping[str, int]) -> onnx.defs.OpSchema | None:
    return _schema(node.op_type, domain_of(node), opsets.get(domain_of(node), 1))


@functools.lru_cache(maxsize=1024)
def _schema(op_type: str, domain: str, opset: int) -> onnx.defs.OpSchema | None:
    if not onnx.defs.has(op_type, domain):
        return None
    # ONNX Runtime's optimizer writes some operators into opsets that are older than they are.
    is_in_opset = onnx.defs.has(op_type, opset, domain)
    if is_in_opset:
        return onnx.defs.get_schema(op_type, opset, domain)
    return onnx.defs.get_schema(op_type, domain)


def with_defaults(node: onnx.NodeProto, schema: Any) -> dict[str, onnx.AttributeProto]:
    given = {attribute.name: attribute for attribute in node.attribute}
    if schema is None:
        return given
    declared = schema.attributes
    if not schema.min_input <= len(node.input) <= schema.max_input or len(node.output) > schema.max_output:
        raise Error(f"it cannot have {len(node.input)} inputs and {len(node.output)} outputs")
    for name, attribute in given.items():
        if name not in declared or attribute.type != int(declared[name].type):
            raise Error(f"its attribute '{name}' is unknown, or has the wrong type, in this opset")
    for name, entry in declared.items():
        if entry.required and name not in given:
            raise Error(f"it lacks the attribute '{name}'")
        if name not in given and entry.default_value.type:
            given[name] = entry.default_value
    return given


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == onnx.AttributeProto.STRINGS:
        return [item.decode() for item in value]
    return value.decode() if isinstance(value, bytes) else value


def has_body(schema: Any) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def body_of(schema: Any, node: onnx.NodeProto, inputs: list[OnnxValue], opset: int) -> onnx.FunctionProto:
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((each for each in versions if each <= opset), default=min(versions))
    if schema.has_function:
        serialized = schema.get_function_with_opset_version(version)
    else:
        types = [_type(value).SerializeToString() for value in inputs]
        serialized = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), types
        )
    function = onnx.FunctionProto.FromString(serialized)
    if not function.node:
        raise Error("ONNX does not define it for these attributes and types")
    return function


def breach_of(node: onnx.NodeProto, inputs: list[OnnxValue], opsets: Mapping[str, int]) -> Error | None:
    """What ONNX itself finds wrong with a node and its operands."""
    schema = schema_of(node, opsets)
    named = dict(zip(node.input, inputs, strict=True))
    named.pop("", None)
    if schema is None or not all(isinstance(value, np.ndarray | Expr) for value in named.values()):
        return None
    types = {name: _type(value) for name, value in named.items()}
    known = {name: onnx.numpy_helper.from_array(v) for name, v in named.items() if is_plain_array(v)}
    try:
        onnx.shape_inference.infer_node_outputs(schema, node, types, known)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return Error(f"it is not valid ONNX: {reason(error)} Export the model again")
    return None


def _type(value: OnnxValue) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype_of_value(value)))
    shape = [size if isinstance(size, int) else None for size in shape_of_value(value)]
    return onnx.helper.make_tensor_type_proto(code, shape)


def bound(node: onnx.NodeProto, attributes: Mapping[str, onnx.AttributeProto]) -> onnx.NodeProto:
    """A node of a function's body, with the caller's attributes in place of its references."""
    result = onnx.NodeProto()
    result.CopyFrom(node)
    del result.attribute[:]
    for attribute in node.attribute:
        source = attributes.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
        if source is not None:
            own = result.attribute.add()
            own.CopyFrom(source)
            own.name = attribute.name
            if attribute.HasField("g"):
                del own.g.node[:]
                own.g.node.extend(bound(inner, attributes) for inner in attribute.g.node)
    return result
