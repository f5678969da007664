"""A new process with a saved ResNet-50: its time to the first answer beside ncnn's, and its peak memory."""

import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE

import numpy as np

from benchmarks.networks import resnet50
from benchmarks.peers import ncnn_peer
from benchmarks.peers.contest import converted
from benchmarks.peers.workload import Workload
from benchmarks.runtime.programs import PREFIX, numbers_from
from targets import vulkan
from targets.vulkan.support.measure import TOLERANCE, relative_error
from targets.vulkan.tools.inspection.reference import run_reference

_TIMEOUT = 600
# Each is given the folder of its model, and imports only what it needs. It prints a line when it is done.
_PROGRAM = """
import sys, pathlib, numpy as np
folder = pathlib.Path(sys.argv[1])
{}
np.save(folder / "answer" / "answer.npy", answer)
print(flush=True)
"""
_OURS = "from targets import vulkan\nanswer = vulkan.load(folder / 'model.rvk')(np.load(folder / 'x.npy'))"
_NCNN = "from benchmarks.peers.ncnn_peer import ENGINE\nrun = ENGINE.load({}, folder)\nanswer = run()[0]"
_LOAD = """
import pathlib, re
from targets import vulkan
from targets.vulkan.runtime import open_device

def resident(field):
    return 1024 * int(re.search(field + r":\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])

open_device()
pathlib.Path("/proc/self/clear_refs").write_text("5")
before = resident("VmRSS")
model = vulkan.load("model.rvk")
print(resident("VmHWM") - before, model._memory().weights)
"""


def _seconds_to_answer(command: list[object], folder: Path, expected: np.ndarray) -> float:
    """The seconds from before the process starts until it says that it has answered."""
    (folder / "answer").mkdir(exist_ok=True)
    # An installed package has its bytecode, so a checkout may write its own.
    environment, start = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}, time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)), stdout=PIPE, stderr=PIPE, text=True, env=environment
    ) as process:
        assert process.stdout
        process.stdout.readline()
        seconds, log = time.perf_counter() - start, process.communicate()[1]
    answers = list((folder / "answer").iterdir())
    if not answers or relative_error(np.load(answers[0]).ravel(), expected.ravel()) > TOLERANCE:
        raise vulkan.Error(f"No right answer came from {command}.\n{log}")
    answers[0].unlink()
    return seconds


def first_answers(folder: Path, runs: int) -> dict[str, float]:
    """The median seconds of each contender, with warm caches. It leaves the model in `folder`."""
    network = resnet50()
    (expected,) = run_reference(network.path, network.feeds).values()
    vulkan.compile(network.path, network.shapes).save(folder / "model.rvk")
    np.save(folder / "x.npy", network.feeds["input"])
    arguments = [
        folder / "model.rvk",
        "-i",
        folder / "x.npy",
        "-o",
        folder / "answer",
        "--cache",
        folder / "cache",
    ]
    with ExitStack() as stack:
        theirs = converted(
            Workload(network.name, network.path, network.feeds), ncnn_peer.ENGINE, _TIMEOUT, stack
        )
        contenders: dict[str, tuple[list[object], Path]] = {
            "rvk-run": ([PREFIX / "bin" / "rvk-run", *arguments], folder),
            "Python": ([sys.executable, "-c", _PROGRAM.format(_OURS), folder], folder),
            "ncnn": ([sys.executable, "-c", _PROGRAM.format(_NCNN), theirs], theirs),
        }
        # The first round warms the caches.
        rounds = [
            [_seconds_to_answer(*each, expected) for each in contenders.values()] for _ in range(runs + 1)
        ]
    return dict(zip(contenders, map(statistics.median, zip(*rounds[1:], strict=True)), strict=True))


def loading_peak(folder: Path) -> tuple[float, float]:
    """The bytes by which loading raises a process's resident memory at most, and the bytes of the weights."""
    ((peak, weights),) = numbers_from(_LOAD, folder=folder)
    return peak, weights
