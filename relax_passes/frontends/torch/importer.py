"""Walks PyTorch's graph, and builds the Relax function."""

import operator
import os
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import torch
import tvm
from torch import fx
from torch.export import ExportedProgram
from tvm import relax
from tvm.ir import Expr, Var

from relax_passes.errors import Error, InternalError
from relax_passes.frontends import Imported
from relax_passes.frontends.arguments import Shapes
from relax_passes.frontends.building import (
    DTYPES,
    MAX_CONSTANT_SIZE,
    build_body,
    build_module,
    name_bindings,
    one_or_tuple,
)
from relax_passes.frontends.messages import node_failure, reason, unsupported_operators
from relax_passes.frontends.torch.arrays import dtype_name, to_array
from relax_passes.frontends.torch.complex_tensors import ComplexTensor, has_complex_numbers
from relax_passes.frontends.torch.converters import COMPLEX_CONVERTERS, CONVERTERS, RANDOM_CONVERTERS
from relax_passes.frontends.torch.folding import fold
from relax_passes.frontends.torch.inputs import input_variables
from relax_passes.frontends.torch.node import OTHER_SIZES, Node, is_tensor
from relax_passes.frontends.torch.private import OpOverload, pytree, schema_of
from relax_passes.frontends.torch.program import Program, decompose, input_nodes, read_program
from relax_passes.frontends.torch.symbols import SYMBOLIC, Symbols
from relax_passes.ir.compute import dtype, sizes
from relax_passes.ir.exprs import variables
from relax_passes.ir.sizes import is_fixed
from relax_passes.operators.random_numbers import STATE_NAME, RandomStream, initial_state

_NUMBER_TYPES: dict[type, str] = {bool: "bool", int: "int64", float: "float32"}
_COND = torch.ops.higher_order.cond
_Values = MutableMapping[fx.Node, Any]


class UnsupportedNodes(Error):
    """The graph has nodes that cannot be converted. `operators` names what each of them needs."""

    def __init__(self, message: str, operators: Mapping[fx.Node, str]) -> None:
        super().__init__(message)
        self.operators = operators


def import_torch(program: ExportedProgram | str | os.PathLike[str], shapes: Shapes | None = None) -> Imported:
    """Imports an exported program, or its `.pt2` file. `shapes` fixes or names dynamic sizes of inputs."""
    return import_program(decompose(read_program(program)), shapes)


def declared_variables(
    program: ExportedProgram | str | os.PathLike[str], shapes: Shapes | None
) -> dict[str, Var]:
    """The inputs that `import_torch` would give, found without its work."""
    return input_variables(input_nodes(read_program(program)), shapes or {}, Symbols(relax.BlockBuilder()))


def import_program(program: Program, shapes: Shapes | None = None) -> Imported:
    importer = _Importer(program)
    inputs = input_variables(program.inputs, shapes or {}, importer.symbols)
    module, state, weights = importer.build(inputs)
    return Imported(
        module,
        [*state.values(), *map(to_array, weights)],
        list(inputs),
        list(program.outputs),
        node_names=importer.node_names,
        state_names=tuple(state),
    )


class _Importer:
    def __init__(self, program: Program) -> None:
        self._program, self._builder = program, relax.BlockBuilder()
        self.symbols = Symbols(self._builder)
        self._folded = dict(program.constants)
        self._initial = {name: to_array(self._folded.pop(old)) for name, (old, _) in program.state.items()}
        self._random = RandomStream(self._builder)
        self._constants: dict[int, Expr | ComplexTensor] = {}  # by the tensor's id
        self._known: dict[Expr, torch.Tensor] = {}
        self._shared: dict[Any, Any] = {}
        self.node_names: dict[str, str] = {}

    def build(
        self, inputs: Mapping[str, Var]
    ) -> tuple[tvm.IRModule, dict[str, np.ndarray], list[torch.Tensor]]:
        """The module, the first value of its state by name, and its weights."""
        program, builder, symbols = self._program, self._builder, self.symbols
        for condition in program.assumptions:
            if not symbols.unknowns(condition):
                rule = f"The model was exported only for sizes with {symbols.spell(condition)}."
                symbols.require(symbols.size(condition), f"{rule} Pass such inputs, or export it again.")
        outputs = [*program.outputs.values(), *(new for _, new in program.state.values())]
        fold(program.module, self._folded, symbols, {o for o in outputs if isinstance(o, fx.Node)})
        _check_operators(self._nodes_to_convert(program.module), program)

        is_dataflow = not program.module.graph.find_nodes(op="call_function", target=_COND)
        values = {node: inputs[name] for name, node in program.inputs.items()}
        for (old, _), array in zip(program.state.values(), self._initial.values(), strict=True):
            values[old] = Var(old.name, relax.TensorType(array.shape, str(array.dtype)))
        given = list(values.values())
        builder.begin_scope(given)
        body = self._convert_body(program.module, outputs, values, is_dataflow)
        builder.end_scope()
        read = set(variables(body))
        weights = {var: tensor for var, tensor in self._known.items() if var in read}
        state = self._initial
        if self._random.is_used:
            given, state = [*given, self._random.state], state | {STATE_NAME: initial_state(0)}
        return build_module(builder, given, list(weights), body, is_dataflow), state, list(weights.values())

    def _nodes_to_convert(self, module: fx.GraphModule) -> Iterator[tuple[fx.Node, fx.Node]]:
        """Each operator, with the node of this module that it is or lies within."""
        for node in module.graph.nodes:
            if node.target is _COND:
                for branch in node.args[1:3]:
                    yield from ((inner, node) for inner, _ in self._nodes_to_convert(self._folded[branch]))
            elif self._is_operator(node):
                yield node, node

    def _is_operator(self, node: fx.Node) -> bool:
        """Arithmetic on sizes is not: PyTorch has already written each result in terms of the symbols."""
        if node.op != "call_function" or node in self._folded or node.target is operator.getitem:
            return False
        # Export has already checked the types.
        if node.target is torch.ops.aten._assert_tensor_metadata.default or _checks_storage(node):
            return False
        is_number = isinstance(node.meta.get("val"), SYMBOLIC)
        is_aten = isinstance(node.target, OpOverload) and "::sym_" not in node.target.name()
        return is_aten or not is_number

    def _convert_body(
        self, module: fx.GraphModule, outputs: Sequence[Any], values: _Values, is_dataflow: bool
    ) -> Expr:
        def emit_graph() -> Expr:
            self.symbols.emit_requirements()
            results = self._convert_nodes(module, outputs, values)
            if module is self._program.module and self._random.is_used:
                results.append(self._random.advanced())
            return one_or_tuple(results)

        return build_body(self._builder, emit_graph, is_dataflow)

    def _convert_nodes(self, module: fx.GraphModule, outputs: Sequence[Any], values: _Values) -> list[Expr]:
        for node in module.graph.nodes:
            try:
                if node.target is _COND:
                    values[node] = self._checked(node, self._convert_cond(node, values))
                elif self._is_operator(node):
                    values[node] = self._checked(node, self._convert_operator(node, values))
                    self._name_results(node, values[node])
                elif node.target is operator.getitem and node not in self._folded:
                    values[node] = values[node.args[0]][node.args[1]]
            except Exception as error:  # TVM raises every kind
                failure = node_failure(f"'{node.name}' ({node.target})", error)
                if isinstance(failure, InternalError):
                    raise failure from error
                cause = reason(error).rstrip(".")
                raise UnsupportedNodes(str(failure), {node: f"{node.target} ({cause})"}) from error
        return [self._output(module.graph.output_node(), output, values) for output in outputs]

    def _name_results(self, node: fx.Node, results: Any) -> None:
        """A node is named by the path of its innermost module, and then its own name."""
        paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values() if path]
        for result in results.values() if isinstance(results, dict) else [results]:
            for part in (result.real, result.imag) if isinstance(result, ComplexTensor) else [result]:
                if isinstance(part, Var):
                    name_bindings(self._builder, self.node_names, part, "/".join([*paths[-1:], node.name]))

    def _convert_operator(self, node: fx.Node, values: _Values) -> Any:
        arguments = [
            node.args[index] if index < len(node.args) else node.kwargs.get(slot.name, slot.default_value)
            for index, slot in enumerate(schema_of(node.target).arguments)
        ]
        arguments = fx.node.map_arg(arguments, lambda operand: self._value(operand, values))
        return _converters(node, self._program)[str(node.target)](self._node(node), *arguments)

    def _convert_cond(self, node: fx.Node, values: _Values) -> list[Expr]:
        condition, *branches, operands = fx.node.map_arg(node.args, lambda arg: self._value(arg, values))

        def parts(branch: fx.GraphModule) -> tuple[fx.GraphModule, list[Any], _Values]:
            given = dict(zip(branch.graph.find_nodes(op="placeholder"), operands, strict=True))
            return branch, pytree.tree_leaves(branch.graph.output_node().args), ChainMap(given, values)

        if isinstance(condition, int) or condition in self._known:
            is_true = condition if isinstance(condition, int) else self._known[condition].item()
            return self._convert_nodes(*parts(branches[0 if is_true else 1]))
        helper, bodies = self._node(node), []
        condition = helper.reshape(helper.cast(condition, "bool"), [])
        outer = self._shared, self.symbols.required
        for branch in branches:
            self._shared, self.symbols.required = dict(outer[0]), set(outer[1])
            bodies.append(self._convert_body(*parts(branch), is_dataflow=False))
        self._shared, self.symbols.required = outer
        result = self._builder.emit(relax.If(condition, *bodies))
        count = len(node.meta["val"])
        return [result] if count == 1 else [relax.TupleGetItem(result, index) for index in range(count)]

    def _checked(self, node: fx.Node, result: Any) -> Any:
        """The result, once its type and shape are found to be the ones that PyTorch gives it."""
        declared = node.meta.get("val")
        if isinstance(declared, torch.Tensor):
            return self._checked_tensor(node, result, declared)
        if not isinstance(declared, list | tuple):
            return None
        results, checked = result if isinstance(result, list | tuple) else [result], {}
        for index in sorted({user.args[1] for user in node.users}):
            if index >= len(results):
                raise Error(f"its result {index} is not supported; export the model for inference")
            checked[index] = self._checked_tensor(node, results[index], declared[index])
        return checked

    def _checked_tensor(self, node: fx.Node, result: Any, declared: torch.Tensor) -> Expr | ComplexTensor:
        if not declared.is_complex():
            return self._checked_part(node, result, declared)
        if not isinstance(result, ComplexTensor):  # it comes out of a branch
            result = ComplexTensor.unstacked(self._builder, result)
        return ComplexTensor(*(self._checked_part(node, x, declared) for x in (result.real, result.imag)))

    def _checked_part(self, node: fx.Node, result: Expr, declared: torch.Tensor) -> Expr:
        if not isinstance(result, Var | tvm.ir.GenericConst):
            result = self._builder.emit(result, node.name)
        if not isinstance(result.ty.shape, relax.ShapeExpr):
            raise Error("the shape of its result depends on the data in a way that is not supported")
        own = sizes(result)
        pairs = zip(own, declared.shape, strict=False)
        fits = len(own) == declared.ndim and all(a == b for a, b in pairs if is_fixed(a, b))
        if not fits or dtype(result) != dtype_name(declared.dtype):
            raise InternalError(
                f"it came out as {dtype(result)}{own}, where PyTorch has "
                f"{dtype_name(declared.dtype)}{list(declared.shape)}. Please report this"
            )
        for size, actual in zip(declared.shape, own, strict=True):
            self.symbols.match(size, actual, OTHER_SIZES)
        self.symbols.emit_requirements()
        return self._node(node).reshape(result, [self.symbols.size(size) for size in declared.shape])

    def _value(self, node: fx.Node, values: _Values) -> Any:
        declared = node.meta.get("val")
        if node in self._folded:
            value = self._folded[node]
            return self._constant(node.name, value) if isinstance(value, torch.Tensor) else value
        if isinstance(declared, torch.SymFloat):
            return self.symbols.real(declared)
        if isinstance(declared, SYMBOLIC):
            return self.symbols.size(declared)
        if isinstance(declared, torch.Tensor) and declared.is_complex() and is_tensor(values[node]):
            return ComplexTensor.unstacked(self._builder, values[node])
        return values[node]

    def _constant(self, name: str, tensor: torch.Tensor) -> Expr | ComplexTensor:
        if id(tensor) not in self._constants:
            self._constants[id(tensor)] = (
                ComplexTensor(
                    self._weight(f"{name}_real", tensor.real), self._weight(f"{name}_imag", tensor.imag)
                )
                if tensor.is_complex()
                else self._weight(name, tensor)
            )
        return self._constants[id(tensor)]

    def _weight(self, name: str, tensor: torch.Tensor) -> Expr:
        element = dtype_name(tensor.dtype)
        if tensor.numel() <= MAX_CONSTANT_SIZE:
            value = relax.const(to_array(tensor), element)
        else:
            value = Var(name, relax.TensorType(list(tensor.shape), element))
        self._known[value] = tensor
        return value

    def _output(self, node: fx.Node, output: Any, values: _Values) -> Expr:
        value = self._value(output, values) if isinstance(output, fx.Node) else output
        if isinstance(value, ComplexTensor):
            return value.stacked(self._builder)
        if is_tensor(value):
            return value
        if not isinstance(value, int | float) and not tvm.ir.is_prim_expr(value):
            raise Error(f"the model returns a {type(value).__name__}; only tensors and numbers are supported")
        return self._node(node).cast(value, _NUMBER_TYPES.get(type(value)) or dtype(value))

    def _node(self, node: fx.Node) -> Node:
        return Node(node, self._builder, self.symbols, self._known, self._shared, self._random)


def _checks_storage(node: fx.Node) -> bool:
    """PyTorch asserts where a view starts in its storage, and our tensors are no views."""
    if node.target is not torch.ops.aten._assert_scalar.default or not isinstance(node.args[0], fx.Node):
        return False
    compared = [operand.target for operand in node.args[0].all_input_nodes]
    return compared == [torch.ops.aten.sym_storage_offset.default]


def _converters(node: fx.Node, program: Program) -> Mapping[str, Any]:
    if has_complex_numbers(node):
        return COMPLEX_CONVERTERS
    return (
        RANDOM_CONVERTERS if program.draws_on_device and str(node.target) in RANDOM_CONVERTERS else CONVERTERS
    )


def _what_is_lacking(node: fx.Node, program: Program) -> str | None:
    """The node's operator as messages name it, or None if it can be converted."""
    if str(node.target) not in _converters(node, program):
        # PyTorch wraps an operator that has side effects, and passes it as an argument.
        wrapped = next((argument for argument in node.args if isinstance(argument, OpOverload)), node.target)
        return f"{wrapped}{' on complex numbers' if has_complex_numbers(node) else ''}"
    values = pytree.tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    types = {dtype_name(value.dtype) for value in values if isinstance(value, torch.Tensor)}
    lacking = types.difference(DTYPES)
    return f"{node.target} on {min(lacking)}" if lacking else None


def _check_operators(nodes: Iterator[tuple[fx.Node, fx.Node]], program: Program) -> None:
    unsupported: dict[str, list[str]] = {}
    operators: dict[fx.Node, str] = {}
    is_random = False
    for node, outermost in nodes:
        if name := _what_is_lacking(node, program):
            unsupported.setdefault(name, []).append(node.name)
            operators[outermost] = name
            is_random |= torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    if unsupported:
        hint = " Pass such random numbers in as inputs." if is_random else ""
        raise UnsupportedNodes(unsupported_operators("PyTorch", unsupported) + hint, operators)
