"""Configs for CPU drivers, where a thread is a SIMD lane and its accumulators fill the vector registers."""

from __future__ import annotations

import itertools

from targets.vulkan.compiler.kernels.family import simd_lanes
from targets.vulkan.compiler.kernels.gemm.config import GemmConfig
from targets.vulkan.compiler.kernels.gemm.cost_model import GemmWorkload
from targets.vulkan.compiler.kernels.gemm.tiles import BYTES_PER_WORD
from targets.vulkan.compiler.kernels.tir import LANES, ceil_div, round_up
from targets.vulkan.device.info import DeviceInfo

# Accumulators take this many of AVX2's sixteen registers. The others hold operands.
_ACCUMULATORS = 12


def cpu_configs(workload: GemmWorkload, device: DeviceInfo) -> list[GemmConfig]:
    """The configs worth timing on a CPU driver, with the default first."""
    choices = itertools.product((2, 3, 4, 1), (8, 16, 4))
    return list(dict.fromkeys(_config(workload, simd_lanes(device), *choice) for choice in choices))


def _config(workload: GemmWorkload, lanes: int, columns: int, k_vectors: int) -> GemmConfig:
    """One config for a CPU driver.

    `block_k` is large because the driver masks every accumulator at the end of each K iteration.
    """
    across = ceil_div(round_up(workload.n, LANES), lanes)
    rows = ceil_div(workload.m, ceil_div(workload.m, _ACCUMULATORS // min(columns, across)))
    vectors = min(columns if rows > 2 else 2 * columns, across)
    # The driver expands each packed dot product to scalar ones, and is very slow to compile many of them.
    packing = BYTES_PER_WORD if workload.multiplies_bytes else 1
    block_k = _exact_fit(ceil_div(workload.channels, LANES * packing), workload.taps, k_vectors // packing)
    block_k = round_up(block_k * LANES * packing, 32 // workload.b.bits or 1)
    return GemmConfig(rows, vectors * lanes, block_k, workers_m=1, workers_n=lanes, width=1)


def _exact_fit(per_tap: int, taps: int, limit: int) -> int:
    """The most vectors per K iteration that leave no remainder: a divisor of a filter tap, or whole taps."""
    within = max(n for n in range(1, limit + 1) if per_tap % n == 0)
    whole = [n for n in range(per_tap, limit + 2, per_tap) if per_tap * taps % n == 0]
    best = max([within, *whole])
    return best if 3 * best > limit or per_tap * taps < 4 * limit else limit
