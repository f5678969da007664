"""The standard `onnx.backend` interface. A device is "VULKAN", or "VULKAN:1" for the one of that index.

ONNX's own tools know only "CPU" and "CUDA", and pass "CPU" by default; that too means Vulkan device 0 here.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from targets.vulkan.api import door
from targets.vulkan.api import functions as api
from targets.vulkan.api.model import Model
from targets.vulkan.errors import Error, InputError

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(base.BackendRep):
    def __init__(self, model: Model, output_names: list[str]) -> None:
        self._model, self._names = model, output_names

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run the model. `inputs` is a list in the model's order, a dict by name, or one array."""
        if isinstance(inputs, Mapping):
            by_name = self._model.run(inputs)
            outputs = [by_name[name] for name in self._names]
        else:
            result = self._model(*(inputs if isinstance(inputs, list | tuple) else [inputs]))
            outputs = list(result) if isinstance(result, tuple) else [result]
        return base.namedtupledict("Outputs", self._names)(*outputs)


def _index(device: str) -> int | None:
    kind, _, number = device.upper().partition(":")
    return int(number or 0) if kind in ("VULKAN", "CPU") and (number or "0").isdecimal() else None


def supports_device(device: str) -> bool:
    try:
        return (index := _index(device)) is not None and index < len(api.devices())
    except Error:
        return False


def is_compatible(model: onnx.ModelProto, device: str = "VULKAN", **kwargs: Any) -> bool:
    """Whether the importer takes the model. It compiles nothing."""
    return door.importing.can_import_onnx(model) and supports_device(device)


def prepare(model: onnx.ModelProto, device: str = "VULKAN", **kwargs: Any) -> base.BackendRep:
    """Compile the model.

    `shapes`, `values` and `precision` are passed on to `vulkan.compile`; other options are ignored.
    """
    if (index := _index(device)) is None:
        raise InputError(f"The device {device!r} is unknown. Use 'VULKAN', or 'VULKAN:1' for the second.")
    options = {name: kwargs[name] for name in ("shapes", "values", "precision") if name in kwargs}
    return _Prepared(
        api.compile(model, device=index, **options), [output.name for output in model.graph.output]
    )


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "VULKAN", **kwargs: Any) -> tuple[Any, ...]:
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any],
    device: str = "VULKAN",
    outputs_info: Any = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Run one node.

    `inputs` has an array for each input that the node names. `opset_version` is by default the newest.
    """
    names = [name for name in node.input if name]
    if len(inputs) != len(names):
        raise InputError(f"The node takes {len(names)} inputs ({', '.join(names)}), but got {len(inputs)}.")
    helper, feeds = onnx.helper, dict(zip(names, map(np.asarray, inputs), strict=True))
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feeds.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opset = helper.make_opsetid(node.domain, kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
    model = helper.make_model(helper.make_graph([node], "node", declared, outputs), opset_imports=[opset])
    return run_model(model, feeds, device, **kwargs)
