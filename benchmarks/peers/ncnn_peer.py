"""ncnn's Vulkan back end. It runs on the CPU the layers it has no shader for, such as embeddings."""

import re
import subprocess
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.peers.workload import Engine, Run, Workload, write_fixed_onnx

# With these options switched off, ncnn computes in fp32.
NARROW_OPTIONS = ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_packed", "bf16_storage")
_PNNX_TYPES = {"float32": "f32", "int32": "i32", "int64": "i64"}


def _convert(workload: Workload, folder: Path) -> None:
    if workload.load_torch:  # pnnx fails on the transformers' ONNX files
        import torch

        module, inputs = workload.load_torch()
        source = folder / "model.pt"
        torch.jit.trace(module, tuple(map(torch.from_numpy, inputs))).save(source)
    else:
        source, inputs = folder / "model.onnx", list(workload.feeds.values())
        write_fixed_onnx(workload, source)
    shapes = ",".join(f"[{','.join(map(str, x.shape))}]{_PNNX_TYPES[x.dtype.name]}" for x in inputs)
    package = find_spec("pnnx")
    assert package and package.origin
    pnnx = Path(package.origin).with_name("pnnx")
    subprocess.run([pnnx, source.name, f"inputshape={shapes}", "fp16=0"], cwd=folder, check=True)

    # Which axis of each input is the batch is written only in the sample script that pnnx leaves.
    script = (folder / "model_ncnn.py").read_text()
    batch_axes = re.findall(r"ncnn\.Mat\(in\d+\.numpy\(\), batch_index=(\d+)\)", script)
    (folder / "batch_axes.txt").write_text(" ".join(batch_axes))
    np.savez(folder / "inputs.npz", *(x.astype(np.int32) if x.dtype.kind == "i" else x for x in inputs))
    for file in folder.iterdir():
        if file.name not in ("model.ncnn.param", "model.ncnn.bin", "inputs.npz", "batch_axes.txt"):
            file.unlink()


def read_inputs(folder: Path) -> tuple[list[np.ndarray], list[int]]:
    """The inputs of a converted model, in the types that ncnn takes, and the batch axis of each."""
    batch_axes = [int(axis) for axis in (folder / "batch_axes.txt").read_text().split()]
    return list(np.load(folder / "inputs.npz").values()), batch_axes


def open_net(
    folder: Path,
    inputs: Sequence[np.ndarray],
    batch_axes: Sequence[int],
    device: int | None,
    switched_off: Sequence[str] = NARROW_OPTIONS,
) -> Run:
    """Loads the model in `folder` on the Vulkan device that ncnn numbers `device`, or on the CPU for None."""
    import ncnn

    net = ncnn.Net()
    for option in switched_off:
        if hasattr(net.opt, f"use_{option}"):
            setattr(net.opt, f"use_{option}", False)
    if device is not None:
        if device >= ncnn.get_gpu_count():
            raise RuntimeError("ncnn finds no Vulkan device, and would run on the CPU")
        net.opt.use_vulkan_compute = True
        net.set_vulkan_device(device)
    if net.load_param(str(folder / "model.ncnn.param")) or net.load_model(str(folder / "model.ncnn.bin")):
        raise RuntimeError("ncnn cannot load what pnnx wrote")

    def run() -> list[np.ndarray]:
        with net.create_extractor() as extractor:
            for index, (array, axis) in enumerate(zip(inputs, batch_axes, strict=True)):
                extractor.input(f"in{index}", ncnn.Mat(array, batch_index=axis).clone())
            results = [extractor.extract(name) for name in sorted(net.output_names())]
            if any(status for status, _ in results):
                raise RuntimeError("ncnn failed to run the model")
            return [np.array(result) for _, result in results]

    return run


def _load(_feeds: dict[str, np.ndarray], folder: Path) -> Run:
    return open_net(folder, *read_inputs(folder), device=0)


ENGINE = Engine(_convert, _load, ("ncnn", "pnnx"))
