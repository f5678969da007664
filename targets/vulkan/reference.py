"""The answers of ONNX Runtime on the CPU, against which ours are checked."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from targets.vulkan.errors import Error, ModelError


def run_reference(model: Any, feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """`model` is an ONNX path or `ModelProto`."""
    try:
        import onnxruntime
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
