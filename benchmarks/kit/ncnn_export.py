"""Writes ncnn, and its form of a model, for the kit."""

import ctypes
import tempfile
import zipfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.kit.ncnn_runner import ARCHIVE, open_graph
from benchmarks.kit.peer import Graph
from benchmarks.kit.recipes import recipe_of
from benchmarks.kit.wheels import install_wheels
from benchmarks.peers import ncnn_peer
from benchmarks.peers.contest import converted
from benchmarks.peers.workload import Workload

_CONVERSION_SECONDS = 600


def write_archive(kit: Path, python_version: str) -> None:
    """Packs ncnn's wheel with LZMA, which takes it to under a third of its installed size."""
    with tempfile.TemporaryDirectory() as folder:
        install_wheels(Path(folder), ["ncnn"], python_version)
        with zipfile.ZipFile(kit / ARCHIVE, "w", zipfile.ZIP_LZMA) as archive:
            for path in sorted(Path(folder).rglob("*")):
                archive.write(path, path.relative_to(folder))


def export(workload: Workload, feeds: dict[str, np.ndarray]) -> tuple[Graph, list[np.ndarray]]:
    """The graph that pnnx makes, and ncnn's answer to `feeds` on the CPU with the made-up weights."""
    with ExitStack() as stack:
        folder = converted(workload, ncnn_peer.ENGINE, _CONVERSION_SECONDS, stack)
        inputs, batch_axes = ncnn_peer.read_inputs(folder)
        graph = {
            "param": (folder / "model.ncnn.param").read_text(),
            "inputs": {name: array.dtype.name for name, array in zip(workload.feeds, inputs, strict=True)},
            "batch_axes": batch_axes,
            "made_up_weights": _weight_recipes(folder),
        }
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        return graph, open_graph(graph, feeds, None, "fp32", scratch)()


def _weight_recipes(folder: Path) -> dict[str, Any]:
    """A recipe for each part of the weight file, by its offset.

    The file has no index, so its parts are found by watching ncnn read it. The tag before an fp32 weight is a
    part too: it is a zero, which its recipe gives back exactly.
    """
    import ncnn

    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address_of = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    recipes: dict[str, Any] = {}

    class Reader(ncnn.DataReader):
        def read(self, destination: object, size: int) -> int:
            offset = file.tell()
            content = file.read(size)
            ctypes.memmove(address_of(destination, None), content, len(content))
            recipes[str(offset)] = recipe_of(np.frombuffer(content, np.float32))
            return len(content)

    net = ncnn.Net()
    with (folder / "model.ncnn.bin").open("rb") as file:
        if net.load_param(str(folder / "model.ncnn.param")) or net.load_model(Reader()) or file.read(1):
            raise RuntimeError("ncnn cannot load what pnnx wrote")
    return recipes
