"""Compiles a network and one ten times as deep. It fails if that takes over 15 times the time or memory."""

import argparse
import multiprocessing
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.cases import Case, normal, small_case
from targets.vulkan.device.profiles import PROFILES
from targets.vulkan.tools.cli.display import print_table

_DEEPER, _MAX_RATIO, _WIDTH = 10, 15, 128
# A transformer's block, in which @ is its number.
_BLOCK = """
    n@ = LayerNormalization (x@, scale@)
    q@ = MatMul (n@, query@)  k@ = MatMul (n@, key@)  v@ = MatMul (n@, value@)
    t@ = Transpose <perm = [0, 2, 1]> (k@)  s@ = MatMul (q@, t@)  p@ = Softmax (s@)  a@ = MatMul (p@, v@)
    r@ = Add (x@, a@)  u@ = MatMul (r@, up@)  g@ = Gelu (u@)  d@ = MatMul (g@, down@)
"""


def _network(blocks: int) -> Case:
    nodes = "".join(f"{_BLOCK.replace('@', str(i))} x{i + 1} = Add (r{i}, d{i})" for i in range(blocks))
    shapes = {"scale": [_WIDTH]} | dict.fromkeys(("query", "key", "value", "up", "down"), [_WIDTH] * 2)
    weights = normal({f"{name}{i}": shape for i in range(blocks) for name, shape in shapes.items()})
    return small_case(nodes, normal({"x0": (1, 32, _WIDTH)}), weights)


def _resident(field: str) -> int:
    """Linux only."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _cost(blocks: int) -> tuple[float, int]:
    """CPU seconds, and the bytes that the peak lies above the start. The compiler is warmed first."""
    _network(1).compile(PROFILES["desktop"])
    case, start, before = _network(blocks), time.process_time(), _resident("VmRSS")
    case.compile(PROFILES["desktop"])
    return time.process_time() - start, _resident("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.depth", description=__doc__)
    parser.add_argument("--blocks", type=int, default=12, help="of the shallower transformer")
    blocks = parser.parse_args().blocks
    costs = {}
    for depth in (blocks, _DEEPER * blocks):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            costs[depth] = pool.submit(_cost, depth).result()
    ratios = [deep / max(shallow, 1e-9) for shallow, deep in zip(*costs.values(), strict=True)]
    rows = [(str(depth), f"{seconds:.1f}", f"{size / 2**20:.0f}") for depth, (seconds, size) in costs.items()]
    print_table(["blocks", "CPU s", "added MiB"], [*rows, ("ratio", *(f"{r:.1f}" for r in ratios))])
    if max(ratios) > _MAX_RATIO:
        sys.exit(f"error: a ratio is above {_MAX_RATIO}")


if __name__ == "__main__":
    main()
