"""Runs one model 10 000 times, then loads and drops it 200 times. It fails if memory grows."""

import argparse
import ctypes
import gc
import platform
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

from benchmarks import command
from benchmarks.cases import normal, small_case
from targets import vulkan
from targets.vulkan.runtime import open_device
from targets.vulkan.tools.cli.display import print_table

# The first tenth of the rounds is left out, in which allocators and drivers fill their pools.
_MAX_GROWTH = 2 << 20
_NODES = (
    "c = Conv <pads = [1, 1, 1, 1]> (x, k)  r = Relu (c)  f = Flatten (r)  p = MatMul (f, w)  y = Softmax (p)"
)


def _memory() -> tuple[int, int]:
    """The bytes in use on the host, and on the device."""
    gc.collect()
    # glibc keeps freed memory, in steps of several MiB that would look like growth.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
    return psutil.Process().memory_info().rss, open_device().reserved_bytes


def _soak(call: Callable[[], np.ndarray], rounds: int) -> tuple[np.ndarray, np.ndarray]:
    """The most memory in the second tenth of the rounds, and in the last.

    One sample would not do: under lavapipe some 5 MiB come and go between loads.
    """
    first, tenths = call(), np.zeros((10, 2), np.int64)
    for count in range(rounds):
        if not np.array_equal(call(), first):
            sys.exit(f"error: round {count} gave another answer")
        if (tenth := 10 * count // rounds) in (1, 9) and count % max(1, rounds // 200) == 0:
            tenths[tenth] = np.maximum(tenths[tenth], _memory())
    return tenths[1], tenths[9]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--inferences", type=int, default=10_000)
    parser.add_argument("--loads", type=int, default=200)
    arguments = parser.parse_args()

    weights = normal({"k": (16, 8, 3, 3), "w": (1024, 256)}, 0.05)
    case = small_case(_NODES, normal({"x": (1, 8, 8, 8)}), weights)
    model, x = vulkan.compile(case.model), case.feeds["x"]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.rvk")
        model.save(path)
        results = {
            f"{arguments.inferences} inferences": _soak(lambda: model(x), arguments.inferences),
            f"{arguments.loads} loads": _soak(lambda: vulkan.load(path)(x), arguments.loads),
        }
    rows = [
        (name, *(f"{a / 2**20:.1f} -> {b / 2**20:.1f}" for a, b in zip(before, after, strict=True)))
        for name, (before, after) in results.items()
    ]
    print_table(["", "host MiB", "device MiB"], rows)
    print(f"On {open_device().info.name}, {open_device().info.driver}")
    if any(after[0] - before[0] > _MAX_GROWTH or after[1] > before[1] for before, after in results.values()):
        sys.exit("error: memory grew")


if __name__ == "__main__":
    command.run(main)
