"""Walks an ONNX graph, and builds the Relax function."""

import dataclasses
import os
from collections import ChainMap
from collections.abc import MutableMapping
from typing import Any

import numpy as np
import onnx
import tvm
from tvm import relax
from tvm.ir import Expr, Var
from tvm.relax.frontend.onnx import onnx_frontend

from relax_passes.dead_code import RemoveDeadCode
from relax_passes.errors import Error
from relax_passes.exprs import Size, is_one, same_shape, shape_of
from relax_passes.frontends import Imported
from relax_passes.frontends.onnx import model as onnx_model
from relax_passes.frontends.onnx.converters import CONVERTERS
from relax_passes.frontends.onnx.folding import fold
from relax_passes.frontends.onnx.node import Node, Value, size_array

_MAX_CONSTANT_SIZE = 16  # a larger tensor becomes a parameter
_MAX_INDEX_LIST_SIZE = 64  # but for lists of axes and sizes, which converters must read
_BROADCASTING = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Min", "Max", "Sum", "Where", "And", "Or", "Xor"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
}
_Values = MutableMapping[str, Value]


def import_onnx(
    model: str | os.PathLike[str] | onnx.ModelProto, shapes: onnx_model.Shapes | None = None
) -> Imported:
    """Imports an ONNX model. In `shapes`, an input's size is a number, or a name that stays symbolic."""
    proto = onnx_model.read_model(model)
    importer = _Importer(onnx_model.opset_of(proto))
    onnx_model.check_operators(proto.graph, {*importer.tvm_converters, *CONVERTERS, "If"})
    inputs = onnx_model.input_variables(proto.graph, shapes or {})
    module = importer.build(proto.graph, inputs)
    weights = [array for array, _ in importer.weights.values()]
    return Imported(module, weights, list(inputs), [output.name for output in proto.graph.output])


class _Importer:
    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.tvm_converters = onnx_frontend._get_convert_map()
        self.builder = relax.BlockBuilder()
        self.weights: dict[int, tuple[np.ndarray, Var]] = {}  # by the array's id
        self._stored: dict[int, tuple[np.ndarray, str]] = {}  # the file's own tensors and their names

    def build(self, graph: onnx.GraphProto, inputs: dict[str, Var]) -> tvm.IRModule:
        builder = self.builder
        has_branches = any(node.op_type == "If" for node in graph.node)
        builder.begin_scope(list(inputs.values()))
        body = self._convert_graph(graph, dict(inputs), is_dataflow=not has_branches)
        builder.end_scope()
        params = [*inputs.values(), *(var for _, var in self.weights.values())]
        main = relax.Function(params, body).with_attrs({"num_input": len(inputs), "global_symbol": "main"})
        builder.add_func(main, "main")
        module = RemoveDeadCode()(builder.get())
        return relax.transform.ConvertToDataflow(min_size=1)(module) if has_branches else module

    def _convert_graph(self, graph: onnx.GraphProto, values: _Values, is_dataflow: bool) -> Expr:
        builder = self.builder
        builder._begin_dataflow_block() if is_dataflow else builder._begin_binding_block()
        try:
            outputs = [self._to_tensor(value) for value in self._convert_nodes(graph, values)]
            for output, declared in zip(outputs, graph.output, strict=True):
                if not isinstance(output.ty, relax.TensorType):
                    raise Error(f"the output '{declared.name}' is not a tensor; only tensors are supported")
            result = outputs[0] if len(outputs) == 1 else relax.Tuple(outputs)
            result = builder.emit_output(result) if is_dataflow else builder.emit(result)
        finally:
            block = builder._end_block()
        return builder.normalize(relax.SeqExpr([block], result))

    def _convert_nodes(self, graph: onnx.GraphProto, values: _Values) -> list[Value]:
        for tensor in graph.initializer:
            values[tensor.name] = self._store(tensor, tensor.name)
        for proto in graph.node:
            try:
                results = self._convert_node(proto, values)
                names = _output_names(proto)
                if len(results) < len(names):
                    raise Error(f"only its first {len(results)} outputs are supported")
            except Exception as error:  # TVM's converters and ONNX's reference raise every kind
                reason = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
                raise Error(
                    f"cannot import node '{onnx_model.node_name(proto)}' ({proto.op_type}): {reason}"
                ) from error
            values.update(zip(names, results, strict=False))
        return [_look_up(values, output.name) for output in graph.output]

    def _convert_node(self, proto: onnx.NodeProto, values: _Values) -> list[Value]:
        inputs = [_look_up(values, name) if name else None for name in proto.input]
        attrs = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in proto.attribute}
        node = Node(inputs, attrs, len(_output_names(proto)), self.opset, self._to_tensor)
        if proto.op_type == "Constant" and "value" in attrs:
            return [self._store(attrs["value"], proto.output[0])]
        if proto.op_type == "If":
            return self._convert_if(node, values)
        results: Any = None
        if all(map(self._is_foldable, inputs)):
            results = fold(proto, node)
        if results is None and proto.op_type in _BROADCASTING:
            node = dataclasses.replace(node, inputs=self._with_common_sizes(node))
        if results is None and proto.op_type in CONVERTERS:
            results = CONVERTERS[proto.op_type](node)
        if results is None:
            results = self._convert_with_tvm(proto, node)
        if not isinstance(results, list):
            results = [results]
        return [self._bind(result, name) for result, name in zip(results, proto.output, strict=False)]

    def _with_common_sizes(self, node: Node) -> list[Value | None]:
        """Relax cannot broadcast `n` against `min(n, 512)`, so such sizes are checked equal at run time."""
        shapes = [node.shape(index) for index in range(len(node.inputs))]
        common: dict[int, Size] = {}
        for axis in range(-max(map(len, shapes)), 0):
            sizes = [shape[axis] for shape in shapes if len(shape) >= -axis and not is_one(shape[axis])]
            common[axis] = min(
                sizes, key=lambda s: (not isinstance(s, int), not isinstance(s, Var)), default=1
            )
        inputs = list(node.inputs)
        for index, shape in enumerate(shapes):
            wanted = [
                size if isinstance(size, int) else common[axis]
                for axis, size in enumerate(shape, -len(shape))
            ]
            if not same_shape(shape, wanted):
                # A match_cast of the tensor would say `n = min(n, 512)`, on which TVM recurses forever.
                excess = [size - other for size, other in zip(shape, wanted, strict=True)]
                self.builder.match_cast(
                    self.builder.emit(relax.ShapeExpr(excess)),
                    relax.ShapeType([0] * len(excess)),
                    "same_sizes",
                )
                inputs[index] = self.builder.emit(relax.op.reshape(node.tensor(index), wanted))
        return inputs

    def _convert_with_tvm(self, proto: onnx.NodeProto, node: Node) -> list[Value]:
        def operand(value: Value | None) -> Expr | None:
            is_shape = isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1
            if is_shape and proto.op_type == "Resize":
                return relax.ShapeExpr(list(value))  # type: ignore[arg-type]
            return None if value is None else self._to_tensor(value)

        attrs = {
            name: tuple(value) if isinstance(value, list) else value for name, value in node.attrs.items()
        }
        attrs["tvm_custom"] = {"name": proto.name, "num_outputs": len(proto.output)}
        convert = self.tvm_converters[proto.op_type].get_converter(self.opset)
        result = convert(self.builder, onnx_frontend.onnx_input(map(operand, node.inputs)), attrs, [{}, {}])
        result = self.builder.normalize(result)
        if not isinstance(result.ty, tvm.ir.TupleType) or proto.op_type.startswith(
            ("Sequence", "SplitToSeq")
        ):
            return [result]
        if isinstance(result, relax.Tuple):
            return list(result.fields)
        result = self.builder.emit(result)
        return [relax.TupleGetItem(result, index) for index in range(len(result.ty.fields))]

    def _convert_if(self, node: Node, values: _Values) -> list[Value]:
        branches = [node.attrs["then_branch"], node.attrs["else_branch"]]
        condition = node.inputs[0]
        if isinstance(condition, np.ndarray):
            return self._convert_nodes(branches[0 if condition.item() else 1], ChainMap({}, values))
        condition = self.builder.emit(relax.op.reshape(condition, []))
        bodies = [self._convert_graph(branch, ChainMap({}, values), is_dataflow=False) for branch in branches]
        result = self.builder.emit(relax.If(condition, *bodies))
        if len(branches[0].output) == 1:
            return [self._bind(result, "branch")]
        return [self._bind(relax.TupleGetItem(result, i), "branch") for i in range(len(branches[0].output))]

    def _bind(self, value: Value, name: str) -> Value:
        """Gives a result its name in the model, and a symbol for each size that depends on the data."""
        if isinstance(value, np.ndarray):
            return value
        if isinstance(value, tvm.ir.GenericConst):
            return value.value.numpy()
        if isinstance(value, relax.ShapeExpr):
            return size_array(list(value.values))
        name = onnx_model.identifier(name)
        if not isinstance(value, Var):
            value = self.builder.emit(value, name)
        ty = value.ty
        if isinstance(ty, relax.TensorType) and ty.ndim >= 0 and shape_of(ty) is None:
            sizes = [Var(f"{name}_{axis}", "int64") for axis in range(ty.ndim)]
            value = self.builder.match_cast(value, relax.TensorType(sizes, ty.dtype), name)
        return value

    def _store(self, tensor: onnx.TensorProto, name: str) -> np.ndarray:
        if onnx.external_data_helper.uses_external_data(tensor):
            raise Error(f"the data of '{name}' is in another file that was not loaded; pass the model's path")
        if tensor.data_type == onnx.TensorProto.STRING:
            raise Error(f"the tensor '{name}' holds strings; only numeric tensors are supported")
        try:
            array = onnx.numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError) as error:
            raise Error(
                f"the tensor '{name}' is damaged ({error}). Export or download the model again."
            ) from error
        self._stored[id(array)] = (array, name)
        return array

    def _is_foldable(self, value: Value | None) -> bool:
        """Work on weights is left to `LiftTransformParams`, which knows what should stay compact."""
        if not isinstance(value, np.ndarray):
            return value is None
        is_index_or_mask = value.dtype in (np.int64, np.bool_)
        return id(value) not in self._stored or value.size <= _MAX_CONSTANT_SIZE or is_index_or_mask

    def _to_tensor(self, value: Value) -> Expr:
        if not isinstance(value, np.ndarray):
            return value
        if value.dtype == object:
            sizes = relax.op.shape_to_tensor(relax.ShapeExpr(value.ravel().tolist()))
            return self.builder.emit(relax.op.reshape(sizes, list(value.shape)))
        is_index_list = value.dtype == np.int64 and value.ndim == 1
        if value.size <= (_MAX_INDEX_LIST_SIZE if is_index_list else _MAX_CONSTANT_SIZE):
            return relax.const(value, value.dtype.name)
        if id(value) not in self.weights:
            name = self._stored[id(value)][1] if id(value) in self._stored else f"folded{len(self.weights)}"
            var = Var(onnx_model.identifier(name), relax.TensorType(value.shape, value.dtype.name))
            self.weights[id(value)] = (value, var)
        return self.weights[id(value)][1]


def _output_names(proto: onnx.NodeProto) -> list[str]:
    """Without the optional outputs at the end that the model leaves out."""
    names = list(proto.output)
    while names and not names[-1]:
        names.pop()
    return names


def _look_up(values: _Values, name: str) -> Value:
    if name not in values:
        raise Error(f"'{name}' is used before any node produces it. Export the model again.")
    return values[name]
