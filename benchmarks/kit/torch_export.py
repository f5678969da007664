"""Writes PyTorch's form of a model for the kit."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

from benchmarks.kit.peer import Graph
from benchmarks.kit.recipes import recipe_of, stand_ins
from benchmarks.kit.torch_runner import open_graph
from benchmarks.peers.workload import Workload, write_fixed_onnx
from targets.vulkan.support.measure import TOLERANCE, relative_error
from targets.vulkan.tools.inspection.reference import run_reference

# Their ONNX files have attention in pieces, so they are written by hand and take a checkpoint's weights.
_TRANSFORMERS = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "bert", {"layers": 6, "heads": 12}),
    "vit_b16": ("google/vit-base-patch16-224", "vit", {"layers": 12, "heads": 12}),
}
# PyTorch takes the later inputs of these operators as Python numbers.
_WITH_CONSTANTS = {"Clip", "Pad", "Resize"}


def export(workload: Workload, feeds: dict[str, np.ndarray]) -> tuple[Graph, list[np.ndarray]]:
    """The graph, and PyTorch's answer to `feeds` on the CPU with the made-up weights."""
    graph, weights = _transformer(workload.name) if workload.name in _TRANSFORMERS else _convnet(workload)
    (expected,) = run_reference(workload.path, workload.feeds).values()
    (actual,) = open_graph(graph, weights, workload.feeds)()
    if (error := relative_error(actual, expected)) > TOLERANCE:
        raise RuntimeError(f"the PyTorch network is not the ONNX model: their answers are {error:.1e} apart")
    graph["made_up_weights"] = {name: recipe_of(array) for name, array in weights.items()}
    return graph, open_graph(graph, stand_ins(graph["made_up_weights"]), feeds)()


def _transformer(name: str) -> tuple[Graph, dict[str, np.ndarray]]:
    repository, architecture, arguments = _TRANSFORMERS[name]
    checkpoint = load_file(hf_hub_download(repository, "model.safetensors"))
    weights = {key: array for key, array in sorted(checkpoint.items()) if array.dtype.kind == "f"}
    return {"architecture": architecture, "arguments": arguments}, weights


def _convnet(workload: Workload) -> tuple[Graph, dict[str, np.ndarray]]:
    """The nodes of the ONNX model, with its batch norms folded into the convolutions."""
    with tempfile.TemporaryDirectory() as folder:
        write_fixed_onnx(workload, Path(folder, "model.onnx"))
        graph = onnx.load(Path(folder, "model.onnx")).graph
    arrays = {tensor.name: numpy_helper.to_array(tensor).copy() for tensor in graph.initializer}
    nodes = [_node(node, arrays) for node in graph.node]
    weights = {name: arrays[name] for node in nodes for name in node["inputs"] if name in arrays}
    last_readers = {name: node for node in nodes for name in node["inputs"] if name not in weights}
    for node in nodes:
        node["last_uses"] = [name for name, reader in last_readers.items() if reader is node]
    return {"architecture": "convnet", "arguments": {"nodes": nodes}}, weights


def _node(node: onnx.NodeProto, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    inputs = [name for name in node.input if name]
    entry: dict[str, Any] = {"operator": node.op_type, "inputs": inputs, "output": node.output[0]}
    if node.op_type in _WITH_CONSTANTS:
        entry |= {"inputs": inputs[:1], "constants": [arrays[name].tolist() for name in inputs[1:]]}
    for attribute in node.attribute:
        value = helper.get_attribute_value(attribute)
        entry[attribute.name] = value.decode() if isinstance(value, bytes) else value
    return entry
