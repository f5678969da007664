"""A look over the whole model before any conversion: its operators, its depth and its size."""

import warnings
from collections.abc import Collection, Iterable, Mapping

import onnx

from relax_passes.errors import Error
from relax_passes.frontends.messages import unsupported_operators
from relax_passes.frontends.onnx.model import node_name
from relax_passes.frontends.onnx.schemas import has_body, operator_name, opsets_of, schema_of

_MAX_LEVELS = 16
MAX_NODES = 250_000

_FunctionKey = tuple[str, str, str]


def local_functions(model: onnx.ModelProto) -> dict[_FunctionKey, onnx.FunctionProto]:
    return {(function.domain, function.name, function.overload): function for function in model.functions}


def function_key(node: onnx.NodeProto) -> _FunctionKey:
    return node.domain, node.op_type, node.overload


def check_model(model: onnx.ModelProto, converted: Collection[str]) -> None:
    if model.graph.sparse_initializer:
        raise Error("sparse initializers are not supported. Export the model with dense ones.")
    opset = opsets_of(model.opset_import).get("", 0)
    newest = onnx.defs.onnx_opset_version()
    if opset > newest:
        warnings.warn(
            f"The model has opset {opset}, and is read as opset {newest}, the newest that the installed onnx "
            "knows. An operator that has changed since may give wrong answers. Upgrade onnx.",
            stacklevel=3,
        )
    survey = _Survey(local_functions(model), converted)
    if survey.count(model.graph.node, opsets_of(model.opset_import), 0) > MAX_NODES:
        raise Error(f"with its functions expanded, the model has more than {MAX_NODES} nodes. Split it.")
    if survey.unsupported:
        raise Error(unsupported_operators("ONNX", survey.unsupported))


def unsupported_in(
    model: onnx.ModelProto, nodes: Iterable[onnx.NodeProto], converted: Collection[str]
) -> list[str]:
    """The operators that we lack among some of the model's nodes, their subgraphs and their functions."""
    survey = _Survey(local_functions(model), converted)
    survey.count(nodes, opsets_of(model.opset_import), 0)
    return list(survey.unsupported)


class _Survey:
    def __init__(
        self, functions: Mapping[_FunctionKey, onnx.FunctionProto], converted: Collection[str]
    ) -> None:
        self.unsupported: dict[str, dict[str, None]] = {}
        self._functions, self._converted = functions, converted
        self._counts: dict[tuple[_FunctionKey, int], int] = {}

    def count(self, nodes: Iterable[onnx.NodeProto], opsets: Mapping[str, int], level: int) -> int:
        if level > _MAX_LEVELS:
            raise Error(f"the model nests subgraphs and functions more than {_MAX_LEVELS} deep. Flatten it.")
        total = 0
        for node in nodes:
            bodies = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
            total += 1 + sum(self.count(body.node, opsets, level + 1) for body in bodies)
            key = function_key(node)
            name = operator_name(node)
            if function := self._functions.get(key):
                if (key, level) not in self._counts:
                    inner = {**opsets, **opsets_of(function.opset_import)}
                    self._counts[key, level] = self.count(function.node, inner, level + 1)
                total += self._counts[key, level]
            elif name not in self._converted and not has_body(schema_of(node, opsets)):
                self.unsupported.setdefault(name, {})[node_name(node)] = None
        return total
