"""A warm call of a tiny model beside a bare submit and wait, and the recording of MiniLM for a new length."""

import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from benchmarks.cases import normal, small_case
from benchmarks.networks import minilm
from benchmarks.runtime.programs import numbers_from, output_of
from targets import vulkan

_CALLS, _WARM_UP = 5000, 500
_KEPT_RECORDINGS = 16
_FROM_PYTHON = """
import ctypes, os, sys, time
import numpy as np
from targets import vulkan

bare_call = ctypes.CDLL(os.environ["RELAX_VULKAN_LOADER"]).bare_call
bare_call.restype = ctypes.c_double
model, x, samples = vulkan.load("tiny.rvk"), np.float32([1, 2, 3, 4]), []
for _ in range(int(sys.argv[1])):
    start = time.perf_counter()
    y = model(x)
    samples.append((time.perf_counter() - start, bare_call()))
assert (y == -x).all()
np.savetxt(sys.stdout, samples)
"""
# These two use only public names, so that they run under any release.
_COMPILE = "import sys; from targets import vulkan; vulkan.compile(sys.argv[1]).save(sys.argv[2])"
_RECORD = """
import sys, time
import numpy as np
from targets import vulkan

model = vulkan.load(sys.argv[1])

def seconds(length):
    inputs = [np.ones((1, length), np.int64) for _ in model.inputs]
    start = time.perf_counter()
    model(*inputs)
    return time.perf_counter() - start

seconds(256)  # The arena no longer grows.
for length in range(64, 128):
    print(seconds(length) - seconds(length))
"""


def warm_calls(folder: Path, watching: Mapping[str, str], runs: int) -> dict[str, np.ndarray]:
    """By language, the median seconds of a call and of the bare submits that alternate with the calls."""
    vulkan.compile(small_case("y = Neg (x)", normal({"x": (4,)}), {}).model).save(folder / "tiny.rvk")
    samples: dict[str, list[np.ndarray]] = {"C": [], "Python": []}
    for _ in range(runs):
        text = output_of("./warm_call", "tiny.rvk", _CALLS, folder=folder, environment=watching)
        samples["C"].append(np.loadtxt(text.splitlines())[_WARM_UP:])
        samples["Python"].append(
            numbers_from(_FROM_PYTHON, _CALLS, folder=folder, environment=watching)[_WARM_UP:]
        )
    return {language: np.median(np.concatenate(rows), axis=0) for language, rows in samples.items()}


def recordings(folder: Path, watching: Mapping[str, str], runs: int, other_python: str | None) -> np.ndarray:
    """The median seconds that a new length adds to a call, here and under another release's Python.

    A row has two: for the first lengths, and for those after a model has as many recordings as it keeps.
    The device is given no work, whose time would hide the difference.
    """
    pythons = [sys.executable, *([other_python] if other_python else [])]
    for number, python in enumerate(pythons):
        output_of(python, "-c", _COMPILE, minilm().path, f"minilm{number}.rvk", folder=folder)
    idle = {**watching, "NO_WORK": "1"}
    rounds = [
        [
            numbers_from(_RECORD, f"minilm{number}.rvk", folder=folder, environment=idle, python=python)
            for number, python in enumerate(pythons)
        ]
        for _ in range(runs)
    ]
    parts = np.split(np.array(rounds)[..., 0], [_KEPT_RECORDINGS], axis=-1)
    return np.stack([np.median(part, axis=(0, 2)) for part in parts], axis=-1)
