"""The configs that a matrix product may take on a GPU, ranked by the cost model."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from targets.vulkan.compiler.kernels.gemm import cost_model
from targets.vulkan.compiler.kernels.gemm.config import GemmConfig
from targets.vulkan.compiler.kernels.gemm.cost_model import GemmWorkload
from targets.vulkan.compiler.kernels.gemm.mma import BYTE_TYPES
from targets.vulkan.compiler.kernels.gemm.tiles import per_word
from targets.vulkan.compiler.kernels.machine import Machine
from targets.vulkan.compiler.kernels.tir import LANES, ceil_div
from targets.vulkan.device.info import DeviceInfo, Feature, MmaShape

# FMA configs with tiles in shared memory. For 8-bit operands, `block_k` counts words.
_FMA_TILES = (
    GemmConfig(128, 128, 16, workers_m=16, workers_n=16),
    GemmConfig(128, 64, 16, workers_m=16, workers_n=8),
    GemmConfig(64, 128, 16, workers_m=8, workers_n=16),
    GemmConfig(256, 32, 16, workers_m=32, workers_n=4),
    GemmConfig(64, 64, 16, workers_m=8, workers_n=16),
    GemmConfig(128, 32, 16, workers_m=16, workers_n=8),
    GemmConfig(128, 16, 16, workers_m=32, workers_n=4),
    GemmConfig(64, 32, 16, workers_m=8, workers_n=8),
    GemmConfig(32, 32, 32, workers_m=8, workers_n=8),
    GemmConfig(64, 64, 32, workers_m=8, workers_n=16, workers_k=2),
    GemmConfig(32, 64, 32, workers_m=4, workers_n=16, workers_k=4),
    GemmConfig(32, 32, 32, workers_m=4, workers_n=8, workers_k=4),
    GemmConfig(16, 32, 64, workers_m=4, workers_n=8, workers_k=8),
    GemmConfig(16, 16, 64, workers_m=4, workers_n=4, workers_k=8),
)
# Each entry is the subgroups along (M, N, K), then each subgroup's square fragments along (M, N, K).
_TENSOR_CORE_TILES = (
    ((4, 2, 1), (4, 4, 2)),
    ((4, 2, 1), (4, 4, 4)),
    ((2, 4, 1), (4, 4, 2)),
    ((2, 2, 1), (4, 4, 2)),
    ((2, 2, 1), (4, 4, 4)),
    ((2, 4, 1), (4, 2, 4)),
    ((2, 2, 1), (4, 2, 2)),
    ((2, 2, 1), (4, 2, 4)),
    ((2, 2, 1), (2, 4, 4)),
    ((2, 2, 1), (2, 2, 2)),
    ((2, 2, 1), (2, 2, 4)),
    ((4, 1, 1), (2, 2, 2)),
    ((4, 1, 1), (2, 1, 2)),
    ((2, 2, 2), (2, 2, 2)),
    ((1, 2, 2), (2, 2, 2)),
    ((2, 1, 2), (2, 2, 2)),
    ((1, 1, 4), (2, 2, 2)),
    ((1, 2, 2), (1, 2, 4)),
    ((1, 1, 4), (1, 2, 2)),
    ((1, 1, 4), (1, 1, 2)),
)
# Configs for the direct loop, without shared memory. `block_k` grows to at least a word of weights.
_DIRECT_TILES = (
    GemmConfig(32, 64, LANES, workers_m=4, workers_n=16),
    GemmConfig(32, 32, LANES, workers_m=8, workers_n=8),
    GemmConfig(64, 16, LANES, workers_m=16, workers_n=4),
)
_MAX_GEMV_ROWS = 8
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16)
# The shortest split of K, and the workgroups per core from which split-K no longer helps.
_MIN_K_PER_SPLIT = 128
_BUSY_WORKGROUPS = 4


def tensor_core_shape(device: DeviceInfo, types: tuple[str, str], dtype: str) -> MmaShape | None:
    """The largest tensor core instruction that the device has for these types."""
    needed = {Feature.COOPERATIVE_MATRIX, Feature.INT8 if types[0] in BYTE_TYPES else Feature.FLOAT16}
    if not needed <= device.features or per_word(types[0]) < 2:
        return None
    # Fragments are read and stored in vectors of at least two words.
    shapes = (s for s in device.mma_shapes if s[3:] == (*types, dtype) and min(s[:3]) >= 2 * LANES)
    return max(shapes, key=lambda shape: (shape.m * shape.n * shape.k, shape.m), default=None)


def tiles(workload: GemmWorkload, machine: Machine) -> Iterator[GemmConfig]:
    """Every config that can compute the product, without `split_k`. Some may not fit the device."""
    per_product = per_word(workload.operand_types[0]) if workload.multiplies_bytes else 1
    for config in _DIRECT_TILES:
        yield replace(
            config,
            block_k=max(config.block_k * per_product, min(8, workload.b.k_per_load), 32 // workload.b.bits),
        )
    if workload.dtype not in ("float32", "int32"):
        # Shared memory holds words.
        yield GemmConfig(1, 32 * LANES, LANES, workers_m=1, workers_n=32)
        return
    if workload.m <= 2 * _MAX_GEMV_ROWS:
        yield from _gemv_tiles(workload, machine)
    for stages in (1, 2):
        for config in _FMA_TILES:
            yield replace(config, block_k=config.block_k * per_product, stages=stages)
        if shape := tensor_core_shape(machine.device, workload.operand_types, workload.dtype):
            side = max(shape.m, shape.n)
            for workers, fragments in _TENSOR_CORE_TILES:
                m, n, k = map(math.prod, zip(workers, fragments, (side, side, shape.k), strict=True))
                yield GemmConfig(m, n, k, *workers, stages, mma=shape, subgroup_size=machine.subgroup_size)


def _gemv_tiles(workload: GemmWorkload, machine: Machine) -> Iterator[GemmConfig]:
    """The GEMV configs: each thread reads 16 bytes of weights at a time, and most threads lie along K."""
    b = workload.b
    rows = ceil_div(workload.m, ceil_div(workload.m, _MAX_GEMV_ROWS))
    # Threads along N, the columns of each, and how many of those are neighbours.
    shapes = (
        ((4, 1, 1), (8, 1, 1), (8, 2, 1), (8, 4, 1)) if b.is_k_major else ((n, 4, 4) for n in (2, 4, 8, 16))
    )
    for (workers_n, columns, width), threads in itertools.product(shapes, (64, 128, 256)):
        # A thread with one column of wide weights takes two vectors, to keep enough loads in flight.
        k_share = max(LANES, b.k_per_load * (2 if columns == 1 and b.bits >= 16 else 1))
        workers_k = threads // workers_n
        size = machine.subgroup_size
        shuffles = size is not None and workers_n < size <= threads
        yield GemmConfig(
            rows,
            workers_n * columns,
            workers_k * k_share,
            workers_m=1,
            workers_n=workers_n,
            workers_k=workers_k,
            width=width,
            subgroup_size=size if shuffles else None,
        )


def _is_mostly_padding(config: GemmConfig, workload: GemmWorkload) -> bool:
    """Whether a tile of half the size would cover the problem, and the search space has one."""
    is_too_tall = config.block_m >= max(2 * workload.m, 64)
    return is_too_tall or (config.stages > 0 and config.block_n >= max(2 * workload.n, 64))


@lru_cache(maxsize=1024)
def ranked(workload: GemmWorkload, device: DeviceInfo) -> dict[GemmConfig, float]:
    """The configs that fit the device, best first, with their estimated cycles."""
    machine = Machine.of(device)
    ranks = {}
    for tile in tiles(workload, machine):
        whole = cost_model.demand(workload, tile, machine)
        if not machine.fits(whole) or _is_mostly_padding(tile, workload):
            continue
        for split in _SPLITS:
            is_needed = whole.workgroups * (split - 1) < _BUSY_WORKGROUPS * machine.cores
            if split > 1 and not (
                is_needed and split <= min(whole.iterations, workload.k // _MIN_K_PER_SPLIT)
            ):
                break
            config = replace(tile, split_k=split)
            iterations = ceil_div(whole.iterations, split)
            if iterations * (split - 1) >= whole.iterations:
                continue
            needs = cost_model.demand(workload, config, machine) if split > 1 else whole
            is_idle = machine.leaves_cores_idle(needs, workload.multiply_adds, workload.b_bytes)
            ranks[config] = is_idle, cost_model.cycles(workload, config, needs, machine)
    return {config: ranks[config][1] for config in sorted(ranks, key=ranks.__getitem__)}


def estimate(workload: GemmWorkload, config: GemmConfig, device: DeviceInfo) -> float:
    machine = Machine.of(device)
    return cost_model.cycles(workload, config, cost_model.demand(workload, config, machine), machine)
