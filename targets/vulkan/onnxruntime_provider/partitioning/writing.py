"""Writes a placed graph as an ONNX model in which each partition is an EPContext node."""

from __future__ import annotations

import shutil
from itertools import starmap
from pathlib import Path

import onnx
from onnx.external_data_helper import uses_external_data

from relax_passes.frontends.onnx.external_data import external_bytes, tensors_of
from relax_passes.frontends.onnx.model import node_name
from targets.vulkan.onnxruntime_provider.job import Job
from targets.vulkan.onnxruntime_provider.library import NAME
from targets.vulkan.onnxruntime_provider.partitioning import tensors
from targets.vulkan.onnxruntime_provider.partitioning.placement import OnCpu, Partition, Placement
from targets.vulkan.onnxruntime_provider.report import METADATA_KEY, CpuNode, PartitionSummary, Report
from targets.vulkan.support.files import replacing

# The version of the nodes' attributes, which the provider's context_node.cc checks.
_FORMAT = "1"
_DOMAIN = "com.microsoft"
# ONNX Runtime holds several copies of what lies in the model while it loads, and protobuf ends at 2 GB.
_MAX_EMBEDDED_BYTES = 256 << 20


def write_placed(
    placement: Placement, job: Job, scratch: Path, path: Path, may_embed: bool
) -> tuple[Report, list[Path]]:
    """Write the model at `path`. Give its report, and the files that were written beside it."""
    partitions = {i: step for i, step in enumerate(placement.steps) if isinstance(step, Partition)}
    report = _report(placement)
    model = _model(placement, job.device.name)
    model.metadata_props.add(key=METADATA_KEY, value=report.to_json())

    weights = list(filter(uses_external_data, tensors_of(model)))
    cpu_size = model.ByteSize() + sum(int(tensors.external_field(tensor, "length")) for tensor in weights)
    size = cpu_size + sum(partition.file.stat().st_size for partition in partitions.values())
    is_embedded = may_embed and size <= _MAX_EMBEDDED_BYTES
    side_files = []
    for position, partition in partitions.items():
        if is_embedded:
            content = partition.file.read_bytes()
        else:
            side_files.append(path.with_name(f"{path.name}.{partition.file.name}"))
            _move(partition.file, side_files[-1])
            content = side_files[-1].name.encode()
        attributes = {"embed_mode": int(is_embedded), "ep_cache_context": content}
        model.graph.node[position].attribute.extend(starmap(onnx.helper.make_attribute, attributes.items()))

    contents = ((tensor, external_bytes(tensor, scratch / "model.onnx")) for tensor in weights)
    # With a data folder, ONNX Runtime would look for our file of weights there too.
    if is_embedded or (job.data_folder and cpu_size < onnx.checker.MAXIMUM_PROTOBUF):
        for tensor, data in contents:
            tensors.store_inside(tensor, data)
    elif weights:
        side_files.append(path.with_name(f"{path.name}.weights"))
        with replacing(side_files[-1]) as file:
            for tensor, data in contents:
                tensors.store_outside(tensor, data, file, side_files[-1].name)
    with replacing(path) as file:
        file.write(model.SerializeToString())
    return report, side_files


def _report(placement: Placement) -> Report:
    partitions = [step for step in placement.steps if isinstance(step, Partition)]
    on_cpu = [(placement.graph.nodes[s.index], s.reason) for s in placement.steps if isinstance(s, OnCpu)]
    return Report(
        [PartitionSummary(each.name, len(each.piece.nodes), each.work) for each in partitions],
        # ONNX Runtime makes initializers of these.
        [
            CpuNode(str(node_name(node)), node.op_type, why)
            for node, why in on_cpu
            if node.op_type != "Constant"
        ],
    )


def _model(placement: Placement, device: str) -> onnx.ModelProto:
    """The model, with a node for each step. Its partitions lack their contents."""
    source = placement.graph
    model = onnx.ModelProto()
    model.CopyFrom(source.model)
    graph = model.graph
    for field in ("node", "initializer", "value_info"):
        graph.ClearField(field)
    results: set[str] = set()
    used = {*source.inputs, *source.outputs}
    for step in placement.steps:
        if isinstance(step, Partition):
            graph.node.append(_context_node(step, device))
            results.update(step.piece.outputs)
        else:
            graph.node.append(source.nodes[step.index])
            used.update(source.reads[step.index])
            # A partition's copy of a derived node may have given one of its outputs already.
            outputs = graph.node[-1].output
            outputs[:] = [f"{name}/unused" if name in results else name for name in outputs]
    if results and all(entry.domain != _DOMAIN for entry in model.opset_import):
        model.opset_import.add(domain=_DOMAIN, version=1)
    graph.initializer.extend(tensor for tensor in source.model.graph.initializer if tensor.name in used)
    _declare_types(model, placement, results)
    return model


def _context_node(partition: Partition, device: str) -> onnx.NodeProto:
    return onnx.helper.make_node(
        "EPContext",
        # Older releases of ONNX Runtime want at least one input, but it may be omitted.
        partition.piece.inputs or [""],
        partition.piece.outputs,
        partition.name,
        domain=_DOMAIN,
        source=NAME,
        ep_sdk_version=_FORMAT,
        partition_name=partition.name,
        hardware_architecture=device,
    )


def _declare_types(model: onnx.ModelProto, placement: Placement, results: set[str]) -> None:
    """Declare the sizes that `shapes` fixed, and the types of `results`, which ONNX Runtime cannot infer."""
    graph, types = model.graph, placement.types
    for value in graph.input:
        if types.obstacle(value.name) is None:
            _fix_sizes(value.type, types[value.name])
    for value in graph.output:
        if value.name in results:
            _fix_sizes(value.type, types[value.name])
    for name in sorted(results.difference(placement.graph.outputs)):
        _fix_sizes(graph.value_info.add(name=name).type, types[name])
    on_cpu = placement.graph.written_by(step.index for step in placement.steps if isinstance(step, OnCpu))
    declared = placement.graph.model.graph.value_info
    graph.value_info.extend(value for value in declared if value.name in on_cpu and value.name not in results)
    if model.ir_version < 4:
        graph.input.extend(onnx.ValueInfoProto(name=t.name, type=types[t.name]) for t in graph.initializer)


def _fix_sizes(declared: onnx.TypeProto, known: onnx.TypeProto) -> None:
    """Copy the dtype, the rank and the fixed sizes. ONNX Runtime would trust a name to mean one size."""
    tensor, sizes = declared.tensor_type, known.tensor_type.shape.dim
    tensor.elem_type = known.tensor_type.elem_type
    if not tensor.HasField("shape") or len(tensor.shape.dim) != len(sizes):
        tensor.shape.CopyFrom(onnx.TensorShapeProto(dim=[onnx.TensorShapeProto.Dimension() for _ in sizes]))
    for dim, size in zip(tensor.shape.dim, sizes, strict=True):
        if size.HasField("dim_value"):
            dim.dim_value = size.dim_value


def _move(file: Path, target: Path) -> None:
    with file.open("rb") as source, replacing(target) as copy:
        shutil.copyfileobj(source, copy)
    file.unlink()
