"""How long a new process takes to its first answer from a saved ResNet-50, beside ncnn. Caches are warm."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE

import numpy as np

from benchmarks import command
from benchmarks.networks import resnet50
from benchmarks.peers import ncnn_peer
from benchmarks.peers.contest import converted
from benchmarks.peers.workload import Workload
from targets import vulkan
from targets.vulkan.support.measure import TOLERANCE, relative_error
from targets.vulkan.tools.cli.display import print_table
from targets.vulkan.tools.inspection.reference import run_reference

_TIMEOUT = 600
# Each is given the folder of its model, and imports only what it needs. The answer goes to standard output.
_PROGRAM = """
import sys, pathlib, numpy as np
folder = pathlib.Path(sys.argv[1])
{}
print(*answer.flat, flush=True)
"""
_OURS = "from targets import vulkan\nanswer = vulkan.load(folder / 'model.rvk')(np.load(folder / 'x.npy'))"
_NCNN = "from benchmarks.peers.ncnn_peer import ENGINE\nrun = ENGINE.load({}, folder)\nanswer = run()[0]"


def _seconds_to_answer(program: str, folder: Path, expected: np.ndarray) -> float:
    """The seconds from before the process starts until its answer arrives."""
    # An installed package has its bytecode, so a checkout may write its own.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    command, start = [sys.executable, "-c", _PROGRAM.format(program), str(folder)], time.perf_counter()
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True, env=environment) as process:
        assert process.stdout
        line, seconds = process.stdout.readline(), time.perf_counter() - start
        log = process.communicate()[1]
    if (error := relative_error(np.array(line.split(), np.float32), expected.ravel())) > TOLERANCE:
        sys.exit(f"{log}error: an answer that is {error:.1e} off, from\n{program}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.first_answer", description=__doc__)
    parser.add_argument("--runs", type=command.count, default=5)
    runs, network = parser.parse_args().runs, resnet50()
    (expected,) = run_reference(network.path, network.feeds).values()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        vulkan.compile(network.path, network.shapes).save(folder / "model.rvk")
        np.save(folder / "x.npy", network.feeds["input"])
        workload = Workload(network.name, network.path, network.feeds)
        theirs = converted(workload, ncnn_peer.ENGINE, _TIMEOUT, stack)
        contenders = {"relax-vulkan": (_OURS, folder), "ncnn": (_NCNN, theirs)}
        # The first sample warms the caches.
        rounds = [
            [_seconds_to_answer(*each, expected) for each in contenders.values()] for _ in range(runs + 1)
        ]
    samples = dict(zip(contenders, zip(*rounds[1:], strict=True), strict=True))
    rows = [(name, f"{statistics.median(s):.2f} ({min(s):.2f}-{max(s):.2f})") for name, s in samples.items()]
    print_table(["", "median s (range)"], rows)
    ratio = statistics.median(samples["relax-vulkan"]) / statistics.median(samples["ncnn"])
    device = vulkan.devices()[0]
    print(f"{ratio:.2f} of ncnn's time, in {runs} interleaved runs on {device.name}, {device.driver}")


if __name__ == "__main__":
    command.run(main)
