"""Reading an exported program, and reducing it to a graph without side effects."""

import os
import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from relax_passes.errors import Error
from relax_passes.frontends.messages import listed, reason
from relax_passes.frontends.torch.arrays import to_array
from relax_passes.frontends.torch.converters import RANDOM_CONVERTERS
from relax_passes.frontends.torch.converters.random_numbers import RANDOM_DECOMPOSITIONS
from relax_passes.frontends.torch.decompositions import decomposition_table
from relax_passes.frontends.torch.guards import assumptions
from relax_passes.frontends.torch.private import pytree


@dataclass(frozen=True)
class Program:
    module: torch.fx.GraphModule
    inputs: dict[str, torch.fx.Node]
    # The other placeholders: parameters, buffers, and arguments that the export fixed.
    constants: dict[torch.fx.Node, Any]
    outputs: dict[str, Any]
    # What the graph takes for granted about the sizes of its inputs.
    assumptions: list[sympy.Basic]
    # By name, each of the constants that a call writes, and its next value.
    state: dict[str, tuple[torch.fx.Node, torch.fx.Node]] = field(default_factory=dict)
    # Otherwise random operators count as unsupported, and so are left to PyTorch's own generator.
    draws_on_device: bool = False


def read_program(source: ExportedProgram | str | os.PathLike[str]) -> ExportedProgram:
    if isinstance(source, ExportedProgram):
        return source
    if not isinstance(source, str | os.PathLike):
        raise Error(
            f"expected an ExportedProgram or the path of a .pt2 file, not {type(source).__name__}. "
            "Pass torch.export.export(model, example_inputs)."
        )
    name, remedy = f"'{os.fspath(source)}'", "Write it with torch.export.save."
    try:
        with open(source, "rb") as file:
            with zipfile.ZipFile(file) as archive:
                if not any(entry.endswith("archive_format") for entry in archive.namelist()):
                    raise Error(f"{name} is not an exported program. {remedy}")
            file.seek(0)
            return torch.export.load(file)
    except Error:
        raise
    except OSError as error:
        raise Error(f"cannot read {name}: {error.strerror or error}. Check the path.") from error
    except zipfile.BadZipFile as error:
        raise Error(f"{name} is not an exported program, or is cut short. {remedy}") from error
    except Exception as error:  # PyTorch's loader raises every kind
        raise Error(
            f"PyTorch {torch.__version__} cannot load {name}: {reason(error)} If the model takes or returns "
            "classes of a library, import that first, or export a wrapper that uses plain tensors."
        ) from error


def _warn_if_training(exported: ExportedProgram) -> None:
    def is_training(node: torch.fx.Node) -> bool:
        if node.target is torch.ops.aten.dropout.default:
            return all(node.args[1:3])
        return node.target is torch.ops.aten.batch_norm.default and bool(node.args[5])

    if names := [node.name for node in exported.graph.nodes if is_training(node)]:
        warnings.warn(
            f"The model was exported in training mode, and {listed(names)} will run so. "
            "For inference, call model.eval() before exporting.",
            stacklevel=4,
        )


def decompose(exported: ExportedProgram) -> Program:
    _warn_if_training(exported)
    try:
        with warnings.catch_warnings():
            # PyTorch warns of its own code here, which a user cannot change.
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
            functional = exported.run_decompositions(_decompositions())
    except Exception as error:  # as above
        cause = f"{reason(error)} Try exporting it with fixed shapes."
        if "expected compiled_fn to be GraphModule" in cause:
            cause = "it writes a tensor that shares memory with another. Clone one of them before exporting."
        raise Error(f"PyTorch cannot decompose the program: {cause}") from error
    program = as_exported(functional)
    inputs = dict(zip(input_nodes(exported), program.inputs.values(), strict=True))
    return replace(program, inputs=inputs, assumptions=assumptions(exported, functional))


def _decompositions() -> dict[Any, Any]:
    table = {op: rewrite for op, rewrite in decomposition_table().items() if str(op) not in RANDOM_CONVERTERS}
    return table | RANDOM_DECOMPOSITIONS


def as_exported(exported: ExportedProgram) -> Program:
    parts = input_nodes(exported), _constants(exported), _outputs(exported)
    return Program(exported.graph_module, *parts, [], _state(exported), draws_on_device=True)


def input_nodes(exported: ExportedProgram) -> dict[str, torch.fx.Node]:
    return {
        node.name: node
        for spec, node in _placeholders(exported)
        if spec.kind == InputKind.USER_INPUT and not isinstance(spec.arg, ConstantArgument)
    }


def _constants(exported: ExportedProgram) -> dict[torch.fx.Node, Any]:
    stored, values = {**exported.constants, **exported.state_dict}, {}
    for spec, node in _placeholders(exported):
        if isinstance(spec.arg, ConstantArgument):
            values[node] = spec.arg.value
        elif spec.kind != InputKind.USER_INPUT:
            value = stored.get(spec.target)
            if isinstance(value, torch.Tensor) and value.is_meta:
                raise Error(f"'{spec.target}' has no data. Load the model's weights before exporting it.")
            values[node] = value.detach().cpu() if isinstance(value, torch.Tensor) else value
    return values


def example_inputs(exported: ExportedProgram) -> dict[str, Any]:
    """The inputs that the program was exported with, if it has kept them."""
    if not exported.example_inputs:
        return {}
    nodes = [node for spec, node in _placeholders(exported) if spec.kind == InputKind.USER_INPUT]
    values = zip(nodes, pytree.tree_leaves(exported.example_inputs), strict=False)
    names = input_nodes(exported)
    return {node.name: to_array(torch.as_tensor(value)) for node, value in values if node.name in names}


def _outputs(exported: ExportedProgram) -> dict[str, Any]:
    """The model's own outputs other than None, then the new value of each input that it changes."""
    own, updated = [], {}
    for spec, value in _results(exported):
        if spec.kind == OutputKind.USER_OUTPUT:
            own.append(value)
        elif spec.kind == OutputKind.USER_INPUT_MUTATION:
            updated[f"{spec.target}_updated"] = value
    named = zip(_output_names(exported.call_spec.out_spec), own, strict=True)
    outputs = {name: value for name, value in named if value is not None} | updated
    if not outputs:
        raise Error("the model returns no tensor. Export one that does.")
    return outputs


def _state(exported: ExportedProgram) -> dict[str, tuple[torch.fx.Node, torch.fx.Node]]:
    stored = {spec.target: node for spec, node in _placeholders(exported)}
    written = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)
    return {
        spec.target: (stored[spec.target], new) for spec, new in _results(exported) if spec.kind in written
    }


def _results(exported: ExportedProgram) -> Iterator[tuple[Any, Any]]:
    return zip(exported.graph_signature.output_specs, exported.graph.output_node().args[0], strict=True)


def _placeholders(exported: ExportedProgram) -> Iterator[tuple[Any, torch.fx.Node]]:
    return zip(exported.graph_signature.input_specs, exported.graph.find_nodes(op="placeholder"), strict=True)


def _output_names(spec: pytree.TreeSpec) -> list[str]:
    """A dict's keys where there are any, else `output`, or `output0` and so on."""
    names = ["_".join(re.findall(r"\w+", path)) for path in _paths(spec)]
    if len(names) == 1 and not names[0][:1].isalpha():
        return ["output"]
    names = [name if name[:1].isalpha() else f"output{name}" for name in names]
    return names if len(set(names)) == len(names) else [f"output{index}" for index in range(len(names))]


def _paths(spec: pytree.TreeSpec) -> list[str]:
    if spec.is_leaf():
        return [""]
    children = spec.children()
    keys = getattr(spec.context, "_fields", spec.context)
    if not isinstance(keys, list | tuple) or [isinstance(key, str) for key in keys] != [True] * len(children):
        keys = range(len(children))
    return [f"{key} {path}" for key, child in zip(keys, children, strict=True) for path in _paths(child)]
