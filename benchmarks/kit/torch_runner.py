"""Runs a graph with made-up weights in eager mode, on the PyTorch that the machine has."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from benchmarks.kit.peer import Graph, Installation
from benchmarks.kit.recipes import stand_ins
from benchmarks.peers.workload import Run
from targets.vulkan.support.measure import interleave

_LAYOUT_TRIALS = 7


def open_graph(
    graph: Graph,
    weights: dict[str, np.ndarray],
    feeds: dict[str, np.ndarray],
    device: str = "cpu",
    precision: str = "fp32",
    channels_last: bool = False,
) -> Run:
    import torch

    from benchmarks.kit.torch_networks import ARCHITECTURES

    dtype = torch.float16 if precision == "fp16" else torch.float32
    layout = torch.channels_last if channels_last else torch.contiguous_format

    def upload(array: np.ndarray) -> Any:
        # The cast follows the copy, because the device casts faster than the host.
        tensor = torch.from_numpy(array).to(device)
        if array.ndim == 4:
            return tensor.to(dtype, memory_format=layout)
        return tensor.to(dtype) if array.dtype.kind == "f" else tensor

    parameters = {name: upload(array) for name, array in weights.items()}
    forward = partial(ARCHITECTURES[graph["architecture"]], parameters, **graph["arguments"])

    @torch.inference_mode()
    def run() -> list[np.ndarray]:
        # The copy to the host waits for the device, so a call's time includes all of its work.
        return [forward({name: upload(array) for name, array in feeds.items()}).float().cpu().numpy()]

    return run


@dataclass(frozen=True)
class Torch:
    on_cpu: bool = False

    settings = {
        "fp32": "eager, inference mode, cudnn.benchmark, SDPA; convolutions may use TF32, as by default",
        "fp16": "eager, inference mode, cudnn.benchmark, SDPA",
    }

    def probe(self) -> Installation:
        import torch

        version = str(torch.__version__)
        if self.on_cpu:
            return Installation(version, ["CPU"])
        if not torch.cuda.is_available():
            raise RuntimeError(f"PyTorch {version} finds no CUDA device")
        return Installation(version, list(map(torch.cuda.get_device_name, range(torch.cuda.device_count()))))

    def load(self, graph: Graph, feeds: dict[str, np.ndarray], device: int, precision: str) -> Run:
        import torch

        torch.backends.cudnn.benchmark = True
        where = "cpu" if self.on_cpu else f"cuda:{device}"
        open_here = partial(open_graph, graph, stand_ins(graph["made_up_weights"]), feeds, where, precision)
        if graph["architecture"] != "convnet":
            return open_here()
        # Which layout is faster depends on the card and the precision.
        layouts = {"NCHW": open_here(), "NHWC": open_here(channels_last=True)}
        timings = interleave(layouts, _LAYOUT_TRIALS)
        return layouts[min(timings, key=lambda layout: timings[layout].median_ms)]
