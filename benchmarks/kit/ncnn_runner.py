"""Runs a graph with made-up weights on the ncnn that the kit carries."""

import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.kit.peer import Graph, Installation
from benchmarks.kit.recipes import stand_ins
from benchmarks.peers.ncnn_peer import NARROW_OPTIONS, open_net
from benchmarks.peers.workload import Run

ARCHIVE = "ncnn.zip"


def open_graph(
    graph: Graph, feeds: dict[str, np.ndarray], device: int | None, precision: str, scratch: Path
) -> Run:
    """Loads `graph` on one of ncnn's Vulkan devices, or on the CPU for None."""
    inputs = [feeds[name].astype(dtype) for name, dtype in graph["inputs"].items()]
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        (folder / "model.ncnn.param").write_text(graph["param"])
        with (folder / "model.ncnn.bin").open("wb") as file:
            for array in stand_ins(graph["made_up_weights"]).values():
                array.tofile(file)
        switched_off = NARROW_OPTIONS if precision == "fp32" else ()
        return open_net(folder, inputs, graph["batch_axes"], device, switched_off)


@dataclass(frozen=True)
class Ncnn:
    kit: Path
    # The parent process owns this folder, so that a crash leaves no files behind.
    scratch: Path

    on_cpu = False
    settings = {
        "fp32": "fp16 switched off",
        "fp16": "the defaults: fp16 storage and arithmetic, and cooperative matrices where it finds them",
    }

    def probe(self) -> Installation:
        """Unpacks ncnn, which `load` then finds."""
        with zipfile.ZipFile(self.kit / ARCHIVE) as archive:
            archive.extractall(self.scratch / "lib")
        sys.path.insert(0, str(self.scratch / "lib"))
        import ncnn

        devices = [ncnn.get_gpu_info(index).device_name() for index in range(ncnn.get_gpu_count())]
        if not devices:
            raise RuntimeError("ncnn finds no Vulkan device")
        return Installation(ncnn.__version__, devices)

    def load(self, graph: Graph, feeds: dict[str, np.ndarray], device: int, precision: str) -> Run:
        sys.path.insert(0, str(self.scratch / "lib"))
        return open_graph(graph, feeds, device, precision, self.scratch)
