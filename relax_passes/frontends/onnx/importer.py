"""Walks an ONNX graph, and builds the Relax function.

A node is evaluated at once if its inputs are known. Otherwise it goes to its converter; and where there is
none, or that declines, ONNX's own definition of the operator is walked in its place.
"""

import dataclasses
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import onnx
from tvm.ir import Expr, Var

from relax_passes.errors import Error
from relax_passes.frontends import Imported, NeedsShapes, NeedsValues
from relax_passes.frontends.arguments import Shapes
from relax_passes.frontends.building import build_body, build_module, name_bindings, one_or_tuple
from relax_passes.frontends.messages import node_failure, reason
from relax_passes.frontends.onnx import schemas, survey
from relax_passes.frontends.onnx.context import Context, NeedsBranches, RanksDiffer, Sizing
from relax_passes.frontends.onnx.converters import CONVERTERS
from relax_passes.frontends.onnx.folding import fold
from relax_passes.frontends.onnx.initializers import Initializers, read_apart
from relax_passes.frontends.onnx.inputs import fixed_inputs, input_variables
from relax_passes.frontends.onnx.model import ModelSource, node_name
from relax_passes.frontends.onnx.node import Node
from relax_passes.frontends.onnx.ranks import convert_until_ranks_agree
from relax_passes.frontends.onnx.values import OnnxValue, check_size
from relax_passes.ir.compute import dtype, sizes
from relax_passes.ir.exprs import variables
from relax_passes.operators.random_numbers import initial_state


def import_onnx(
    model: ModelSource,
    shapes: Shapes | None = None,
    values: Mapping[str, Any] | None = None,
) -> Imported:
    """Imports an ONNX model. In `shapes`, an input's size is a number, or a name that stays symbolic.

    The inputs that `values` names become constants.
    """
    return _import(model, shapes, values, is_loose=False)


def import_loosely(model: ModelSource, shapes: Shapes | None, values: Mapping[str, Any] | None) -> Imported:
    """Like `import_onnx`, but one name may stand for different sizes, and a symbolic size of 1 broadcasts."""
    return _import(model, shapes, values, is_loose=True)


def _import(
    model: ModelSource, shapes: Shapes | None, values: Mapping[str, Any] | None, is_loose: bool
) -> Imported:
    proto, initializers = read_apart(model)
    try:
        survey.check_model(proto, CONVERTERS)
        fixed = fixed_inputs(proto.graph, values or {})
        shapes = {**(shapes or {}), **{name: array.shape for name, array in fixed.items()}}
        inputs = input_variables(proto.graph, shapes, is_loose)
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise Error(f"the model, its shapes or its values are damaged: {reason(error)}") from error
    symbols, loose_symbols = (
        len(variables([var.ty for var in each.values()]))
        for each in (inputs, input_variables(proto.graph, shapes, is_loose=True))
    )
    usual = Sizing.SHARED_NAMES if symbols < loose_symbols else Sizing.DISTINCT_NAMES
    sizing = Sizing.LOOSE if is_loose else usual
    inputs = {name: var for name, var in inputs.items() if name not in fixed}
    for name, var in inputs.items():
        check_size(sizes(var), dtype(var), f"the input '{name}'")
    try:
        imported = _Importer(proto, inputs, sizing, allows_branches=False).build(fixed, initializers)
    except NeedsBranches:
        imported = _Importer(proto, inputs, sizing, allows_branches=True).build(fixed, initializers)
    return dataclasses.replace(imported, _shares_size_names=sizing is Sizing.SHARED_NAMES)


@dataclasses.dataclass(frozen=True)
class _Namespace:
    values: MutableMapping[str, OnnxValue]
    opsets: Mapping[str, int]

    def look_up(self, name: str) -> OnnxValue:
        if name and name not in self.values:
            raise Error(f"'{name}' is used before any node produces it. Export the model again.")
        return self.values[name] if name else None


class _Importer:
    def __init__(
        self, model: onnx.ModelProto, inputs: dict[str, Var], sizing: Sizing, allows_branches: bool
    ) -> None:
        self._model, self._inputs = model, inputs
        self._context = Context(inputs, allows_branches, sizing)
        self._functions = survey.local_functions(model)
        self._conversions = 0
        self._node_names: MutableMapping[str, str] = {}

    def build(self, fixed: Mapping[str, np.ndarray], initializers: Initializers) -> Imported:
        context, graph, builder = self._context, self._model.graph, self._context.builder
        self._main_graph, self._initializers = graph, initializers
        scope = _Namespace({**self._inputs, **fixed}, schemas.opsets_of(self._model.opset_import))
        inputs, is_dataflow = list(self._inputs.values()), not context.allows_branches

        def emit_graph() -> Expr:
            results = list(map(self._output, graph.output, self._convert_graph(graph, scope)))
            return one_or_tuple([*results, context.random.advanced()] if context.random.is_used else results)

        builder.begin_scope(inputs)
        body = build_body(builder, emit_graph, is_dataflow)
        builder.end_scope()
        state = {context.random.state: initial_state(0)} if context.random.is_used else {}
        module = build_module(
            builder, [*inputs, *state], [var for _, var in context.weights.values()], body, is_dataflow
        )
        weights = [*state.values(), *(array for array, _ in context.weights.values())]
        outputs = [output.name for output in graph.output]
        return Imported(
            module,
            weights,
            list(self._inputs),
            outputs,
            node_names=dict(self._node_names),
            state_names=tuple(var.name for var in state),
        )

    def _output(self, declared: onnx.ValueInfoProto, value: OnnxValue) -> Expr:
        if not isinstance(value, np.ndarray | Expr):
            raise Error(f"the output '{declared.name}' is not a tensor; only tensors are supported")
        return self._context.tensor(value)

    def _convert_graph(self, graph: onnx.GraphProto, scope: _Namespace) -> list[OnnxValue]:
        self._conversions += 1 + len(graph.node)
        if self._conversions > 2 * survey.MAX_NODES:
            raise Error(f"with its loops unrolled, the model has far more than {survey.MAX_NODES} nodes")
        already_read = self._initializers if graph is self._main_graph else {}
        for position, tensor in enumerate(graph.initializer):
            scope.values[tensor.name] = self._context.store(
                tensor, str(tensor.name), already_read.get(position)
            )
        outputs = [output.name for output in graph.output]
        self._convert_nodes(list(graph.node), scope, outputs)
        return list(map(scope.look_up, outputs))

    def _convert_nodes(self, nodes: list[onnx.NodeProto], scope: _Namespace, outputs: Sequence[str]) -> None:
        index = 0
        while index < len(nodes):
            index += self._convert_next(nodes, index, scope, outputs)

    def _convert_next(
        self, nodes: Sequence[onnx.NodeProto], index: int, scope: _Namespace, outputs: Sequence[str]
    ) -> int:
        """Convert the node at `index`, with any that must go with it, and give their count."""
        proto = nodes[index]
        subject = self._context.subject = f"'{node_name(proto)}' ({proto.op_type})"
        try:
            results = self._convert_node(proto, scope)
            if any(proto.output[len(results) :]):
                raise Error(f"only its first {len(results)} outputs are supported")
        except (NeedsValues, NeedsShapes, NeedsBranches):
            raise
        except RanksDiffer:
            return convert_until_ranks_agree(
                self._context,
                lambda rest, values: self._convert_next(rest, 0, _Namespace(values, scope.opsets), outputs),
                nodes[index:],
                scope.values,
                outputs,
            )
        except Exception as error:  # TVM and ONNX's reference raise every kind
            breach = None if isinstance(error, Error) else self._breach(proto, scope)
            raise node_failure(subject, breach or error) from error
        scope.values.update(zip(proto.output, results, strict=False))
        for result in results:
            if isinstance(result, Var):
                name_bindings(self._context.builder, self._node_names, result, str(node_name(proto)))
        return 1

    def _breach(self, proto: onnx.NodeProto, scope: _Namespace) -> Error | None:
        return schemas.breach_of(proto, [scope.look_up(name) for name in proto.input], scope.opsets)

    def _convert_node(self, proto: onnx.NodeProto, scope: _Namespace) -> list[OnnxValue]:
        context, inputs = self._context, [scope.look_up(name) for name in proto.input]
        if function := self._functions.get(survey.function_key(proto)):
            attributes = {each.name: each for each in (*function.attribute_proto, *proto.attribute)}
            return self._call(function, inputs, attributes, scope)

        def call_graph(graph: onnx.GraphProto, arguments: Sequence[OnnxValue]) -> list[OnnxValue]:
            own = dict(zip((value.name for value in graph.input), arguments, strict=True))
            return self._convert_graph(graph, _Namespace(ChainMap(own, scope.values), scope.opsets))

        name = schemas.operator_name(proto)
        schema = schemas.schema_of(proto, scope.opsets)
        attributes = schemas.with_defaults(proto, schema)
        attrs = {key: schemas.attribute_value(attribute) for key, attribute in attributes.items()}
        opset = scope.opsets.get(schemas.domain_of(proto), 1)
        node = Node(proto.op_type, inputs, attrs, list(proto.output), opset, context, call_graph)
        if name == "Constant" and "value" in attrs:
            return [context.store(attrs["value"], proto.output[0])]
        if attrs.get("broadcast") and "axis" in attrs:
            raise Error("broadcasting along an axis is from before opset 7; convert the model to a newer one")
        results: Any = None
        if name == proto.op_type and all(map(context.is_foldable, inputs)):
            results = fold(proto, node)
        if results is None and name in CONVERTERS:
            results = CONVERTERS[name](node)
        if results is None:
            if not schemas.has_body(schema):
                raise Error("it is not supported with these attributes and types")
            return self._call(schemas.body_of(schema, proto, inputs, opset), inputs, attributes, scope)
        pairs = zip(results if isinstance(results, list) else [results], proto.output, strict=False)
        results = [context.bind(result, output) if output else None for result, output in pairs]
        if not any(isinstance(value, onnx.GraphProto) for value in attrs.values()):
            context.record_sources(inputs, results)
        return results

    def _call(
        self,
        function: onnx.FunctionProto,
        inputs: list[OnnxValue],
        attributes: Mapping[str, onnx.AttributeProto],
        caller: _Namespace,
    ) -> list[OnnxValue]:
        values = {**dict.fromkeys(function.input), **dict(zip(function.input, inputs, strict=False))}
        scope = _Namespace(values, {**caller.opsets, **schemas.opsets_of(function.opset_import)})
        # The body's nodes count as the node that calls it.
        outer_names = self._node_names
        self._node_names = ChainMap({}, outer_names)
        try:
            self._convert_nodes(
                [schemas.bound(node, attributes) for node in function.node], scope, function.output
            )
        finally:
            self._node_names = outer_names
        return [values.get(name) for name in function.output]
