"""Reads the model to partition. Its large tensors go into one file, so that cutting it copies none."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx.external_data_helper import uses_external_data

from relax_passes.errors import Error as ImporterError
from relax_passes.frontends.onnx.converters import CONVERTERS
from relax_passes.frontends.onnx.external_data import external_bytes, tensors_of
from relax_passes.frontends.onnx.inputs import fixed_inputs
from relax_passes.frontends.onnx.survey import unsupported_in
from targets.vulkan.errors import InputError, ModelError
from targets.vulkan.onnxruntime_provider.job import Job
from targets.vulkan.onnxruntime_provider.partitioning import tensors
from targets.vulkan.onnxruntime_provider.report import METADATA_KEY
from targets.vulkan.support.content import Source, digest

_WEIGHTS = "weights.data"
# The identifier of ONNX Runtime's FlatBuffers files.
_ORT_FORMAT = b"ORTM"
# Shape inference reads smaller tensors, and only where they lie in the model.
_LARGE_BYTES = 1024
# It also reads lists of sizes, such as those of a Split into many parts.
_LARGE_SIZE_LIST_BYTES = 1 << 20
# Inputs with defaults are copied to the device in every call. More of them than this are an exporter's habit.
_OVERRIDABLE_ELEMENTS = 1 << 18


def read_source(job: Job, scratch: Path) -> tuple[onnx.ModelProto, dict[str, str]]:
    """The model, whose external data is now in `scratch`, and the digests of the files that it came from."""
    model = _parsed(job.request.model)
    data_digests = _gather_data(model, job.location, scratch)
    # Protobuf frees a message's memory only with the whole message.
    model = onnx.ModelProto.FromString(model.SerializeToString())
    _freeze_weights(model)
    _fix_inputs(model, job.request.values)
    return _with_functions_inlined(model), data_digests


def _parsed(source: Source) -> onnx.ModelProto:
    subject = "The model" if isinstance(source, bytes) else str(source)
    try:
        content = source if isinstance(source, bytes) else Path(source).read_bytes()
    except OSError as error:
        raise ModelError(f"Cannot read {subject}: {error.strerror}. Check the path.") from error
    if content[4:8] == _ORT_FORMAT:
        raise ModelError(f"{subject} is in the ORT format. Pass the ONNX file that it was made from.")
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        raise ModelError(f"{subject} is not an ONNX model, or is cut short. Export or download it again.")
    if any(entry.key == METADATA_KEY for entry in model.metadata_props):
        raise InputError(f"{subject} is already compiled. Pass the ONNX file that it was made from.")
    return model


def _gather_data(model: onnx.ModelProto, location: Path | None, scratch: Path) -> dict[str, str]:
    digests: dict[str, str] = {}
    with (scratch / _WEIGHTS).open("wb") as file:
        for tensor in tensors_of(model):
            was_external = uses_external_data(tensor)
            data = _external_data(tensor, location) if was_external else tensor.raw_data
            if was_external and location:
                name = tensors.external_field(tensor, "location")
                digests[name] = digests.get(name) or digest(location.parent / name)
            is_size_list = tensor.data_type == onnx.TensorProto.INT64 and len(tensor.dims) == 1
            if len(data) >= (_LARGE_SIZE_LIST_BYTES if is_size_list else _LARGE_BYTES):
                tensors.store_outside(tensor, data, file, _WEIGHTS)
            elif was_external:
                tensors.store_inside(tensor, data)
    return digests


def _external_data(tensor: onnx.TensorProto, location: Path | None) -> bytes:
    if location is None:
        raise ModelError(
            f"The data of {tensor.name!r} is in another file. Pass the model's path, or give its folder in "
            "the session option session.model_external_initializers_file_folder_path."
        )
    try:
        return external_bytes(tensor, location)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ModelError(
            f"Cannot read the external data of {tensor.name!r}: {error}. Keep it in the model's folder."
        ) from error


def _freeze_weights(model: onnx.ModelProto) -> None:
    """Take initializers off the list of inputs, if they are large. Before IR version 4 all are listed."""
    graph = model.graph
    inputs = {value.name for value in graph.input}
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer if tensor.name in inputs}
    if model.ir_version < 4 or sum(sizes.values()) > _OVERRIDABLE_ELEMENTS:
        _remove_inputs(graph, sizes)


def _fix_inputs(model: onnx.ModelProto, values: Mapping[str, Any]) -> None:
    arrays = fixed_inputs(model.graph, values)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()
    )
    _remove_inputs(model.graph, arrays)


def _remove_inputs(graph: onnx.GraphProto, names: Mapping[str, Any]) -> None:
    kept = [value for value in graph.input if value.name not in names]
    graph.ClearField("input")
    graph.input.extend(kept)


def _with_functions_inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model without functions if they hold operators that we lack, so that it can be cut inside them."""
    # Where that fails, each such call stays on the CPU as a whole.
    with suppress(ImporterError, RuntimeError, onnx.checker.ValidationError):
        if model.functions and unsupported_in(model, model.graph.node, CONVERTERS):
            return onnx.inliner.inline_local_functions(model)
    return model
