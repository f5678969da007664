"""IREE's Vulkan back end."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.peers.workload import Engine, Run, Workload, write_fixed_onnx

# Without these two, convolutions are over ten times slower.
_IM2COL = "--iree-global-opt-use-im2col-for-convs"
_CHANNELS_LAST = (
    "--iree-preprocessing-pass-pipeline=builtin.module(iree-preprocessing-convert-conv-to-channels-last)"
)
_OLDEST_OPSET = 17


def _convert(workload: Workload, folder: Path, flags: list[str]) -> None:
    import onnx
    from iree.compiler.tools import compile_file

    source, mlir = folder / "model.onnx", folder / "model.mlir"
    write_fixed_onnx(workload, source)
    model = onnx.load(source)
    # Its default target has no int64, and its own flag to demote them gives wrong answers.
    for value in model.graph.input:
        if value.type.tensor_type.elem_type == onnx.TensorProto.INT64:
            value.type.tensor_type.elem_type = onnx.TensorProto.INT32
    model.graph.name = "main"
    model.graph.ClearField("value_info")
    if model.opset_import[0].version < _OLDEST_OPSET:
        model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
    onnx.save(model, source)
    subprocess.run([sys.executable, "-m", "iree.compiler.tools.import_onnx", source, "-o", mlir], check=True)
    flags = ["--iree-hal-target-device=vulkan", *flags]
    compile_file(str(mlir), output_file=str(folder / "model.vmfb"), extra_args=flags)
    source.unlink()
    mlir.unlink()


def _load(feeds: dict[str, np.ndarray], folder: Path) -> Run:
    import iree.runtime as iree

    config = iree.Config("vulkan")
    device = config.device
    module = iree.load_vm_module(iree.VmModule.mmap(config.vm_instance, str(folder / "model.vmfb")), config)
    inputs = [x.astype(np.int32) if x.dtype == np.int64 else x for x in feeds.values()]

    def to_host(result: iree.DeviceArray) -> np.ndarray:
        """`DeviceArray.to_host` fails on memory that cannot be mapped."""
        source = result._buffer_view.get_buffer()
        staging = device.allocator.allocate_buffer(
            iree.MemoryType.HOST_LOCAL | iree.MemoryType.DEVICE_VISIBLE,
            iree.BufferUsage.TRANSFER_TARGET | iree.BufferUsage.MAPPING_SCOPED,
            source.byte_length(),
        )
        done = device.create_semaphore(0)
        device.queue_copy(source, staging, iree.HalFence.create_at(done, 0), iree.HalFence.create_at(done, 1))
        iree.HalFence.create_at(done, 1).wait()
        return staging.map().asarray(result.shape, result.dtype).copy()

    def run() -> list[np.ndarray]:
        results = module["main"](*inputs)
        return [to_host(result) for result in (results if isinstance(results, tuple) else [results])]

    return run


def _engine(settings: str, flags: list[str], safer: Engine | None = None) -> Engine:
    packages = ("iree-base-compiler", "iree-base-runtime")
    return Engine(partial(_convert, flags=flags), _load, packages, safer=safer, settings=settings)


ENGINE = _engine(
    "im2col, channels last", [_IM2COL, _CHANNELS_LAST], _engine("im2col", [_IM2COL], _engine("no flags", []))
)
