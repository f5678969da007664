"""The answers of ONNX Runtime or PyTorch on the CPU, against which ours are checked."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from targets.vulkan.errors import Error, ModelError
from targets.vulkan.plan.request import is_torch_program

if TYPE_CHECKING:
    from relax_passes.frontends.torch.program import Program


def reference_name(model: Any) -> str:
    return "PyTorch" if is_torch_program(model) else "ONNX Runtime"


def run_reference(model: Any, feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Run the reference. `model` is an ONNX path or `ModelProto`, or an `ExportedProgram` or its path."""
    if is_torch_program(model):
        from relax_passes.frontends.torch.program import as_exported, read_program  # noqa: PLC0415

        return run_torch_graph(as_exported(read_program(model)), feeds)
    try:
        import onnxruntime  # noqa: PLC0415
    except ImportError as error:
        raise Error("Checking needs ONNX Runtime. Run `pip install onnxruntime`.") from error
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    source = os.fspath(model) if isinstance(model, str | os.PathLike) else model.SerializeToString()
    try:
        session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        arrays = session.run(None, dict(feeds))
    except Exception as error:  # Its exceptions have no common base.
        cause = " ".join(str(error).split())
        raise ModelError(
            f"ONNX Runtime, the reference, cannot run the model: {cause} Check the model and its inputs."
        ) from error
    return {output.name: array for output, array in zip(session.get_outputs(), arrays, strict=True)}


def run_torch_graph(program: Program, feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    import torch  # noqa: PLC0415

    from relax_passes.frontends.torch.arrays import from_array, to_array  # noqa: PLC0415

    values = dict(program.constants)
    for name, node in program.inputs.items():
        example, array = node.meta["val"], np.array(feeds[name], order="C")
        values[node] = from_array(array, example.is_complex()) if torch.is_tensor(example) else int(array)
    results = {}

    class Recorder(torch.fx.Interpreter):
        def run_node(self, node: torch.fx.Node) -> Any:
            value = super().run_node(node)
            results.update({name: value for name, output in program.outputs.items() if output is node})
            return value

    try:
        with torch.no_grad():
            Recorder(program.module).run(*map(values.get, program.module.graph.find_nodes(op="placeholder")))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"PyTorch, the reference, cannot run the model: {cause} Check the model and its inputs."
        ) from error
    return {
        name: to_array(torch.as_tensor(results.get(name, output))) for name, output in program.outputs.items()
    }
