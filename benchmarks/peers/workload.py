"""What every engine is given, and what an engine is."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Run = Callable[[], list[np.ndarray]]


@dataclass(frozen=True)
class Workload:
    name: str
    path: Path  # an ONNX file
    feeds: dict[str, np.ndarray]
    flops: int = 0
    load_torch: Callable[[], tuple[Any, list[np.ndarray]]] | None = None


@dataclass(frozen=True)
class Engine:
    """`convert` writes into a folder what `load` needs. They run in two processes, so that the memory of
    compiling is not counted as that of running. A run takes host arrays in, and gives host arrays out.
    """

    convert: Callable[[Workload, Path], None]
    load: Callable[[dict[str, np.ndarray], Path], Run]
    # What was converted is cached under their versions. Ours have none, and are compiled every time.
    packages: tuple[str, ...] = ()
    # Peers approximate some functions, such as GELU. Their errors are reported.
    tolerance: float = 1e-2
    # Slower settings, which are tried where these fail, and the words that tell the two apart.
    safer: "Engine | None" = None
    settings: str = ""


def write_fixed_onnx(workload: Workload, path: Path) -> None:
    """The model at the feeds' shapes, with constants and batch norms folded, as a peer's user would do."""
    import onnx
    import onnxruntime

    model = onnx.load(workload.path)
    for value in model.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, workload.feeds[value.name].shape, strict=True):
            dim.dim_value = size
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    model = onnx.load(path)
    for value, array in zip(model.graph.output, session.run(None, workload.feeds), strict=True):
        dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, dtype, array.shape))
    opsets = [entry for entry in model.opset_import if not entry.domain]
    model.ClearField("opset_import")
    model.opset_import.extend(opsets)
    onnx.save(model, path)
