"""The configs that attention may take on a GPU, and the cycles that each is estimated to take."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from targets.vulkan.compiler.kernels.attention.config import AttentionConfig
from targets.vulkan.compiler.kernels.attention.tiles import FlashTiles, operand_types, products
from targets.vulkan.compiler.kernels.gemm.cost_model import (
    accumulator_registers,
    loading,
    multiplying,
    operand_registers,
)
from targets.vulkan.compiler.kernels.gemm.search_space import tensor_core_shape
from targets.vulkan.compiler.kernels.gemm.tiles import BYTES_PER_WORD, WORD_BITS
from targets.vulkan.compiler.kernels.machine import BARRIER, Demand, Machine, overlapped
from targets.vulkan.compiler.kernels.operands import Layout
from targets.vulkan.compiler.kernels.tir import ceil_div
from targets.vulkan.device.info import DeviceInfo

_FMA_TILES = (
    AttentionConfig(64, 64, workers_m=16, workers_n=16),
    AttentionConfig(64, 32, workers_m=16, workers_n=8),
    AttentionConfig(32, 64, workers_m=8, workers_n=16),
    AttentionConfig(32, 32, workers_m=8, workers_n=8),
    AttentionConfig(16, 64, workers_m=8, workers_n=16),
    AttentionConfig(16, 32, workers_m=8, workers_n=16),
    AttentionConfig(16, 16, workers_m=8, workers_n=8),
    AttentionConfig(8, 32, workers_m=8, workers_n=16),
    AttentionConfig(8, 8, workers_m=8, workers_n=8),
    AttentionConfig(4, 64, workers_m=4, workers_n=32),
    AttentionConfig(4, 32, workers_m=4, workers_n=32),
    AttentionConfig(4, 16, workers_m=4, workers_n=16),
    AttentionConfig(1, 64, workers_m=1, workers_n=64),
    AttentionConfig(1, 32, workers_m=1, workers_n=32),
)
# Each entry is (subgroups along M, subgroups along N, fragments along the keys). A subgroup has one square
# fragment of query rows.
_TENSOR_CORE_TILES = (
    (8, 1, 4),
    (4, 1, 4),
    (4, 1, 2),
    (2, 1, 4),
    (2, 1, 2),
    (2, 2, 4),
    (1, 2, 4),
    (1, 4, 4),
    (1, 1, 2),
)
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
# Split-KV helps only while each core has fewer workgroups than this.
_BUSY_WORKGROUPS = 4
# Instructions per score in the softmax, and per output element in the epilogue.
_SOFTMAX_OPERATIONS = 14
_EPILOGUE_OPERATIONS = 12
# Instructions per thread and iteration, most of them to reduce its row's maximum.
_LOOP_OPERATIONS = 80


@dataclass(frozen=True)
class AttentionWorkload:
    """Attention at fixed sizes. `problems` counts the key heads of all sequences."""

    problems: int
    rows: int
    keys: int
    width: int
    value_width: int
    key_layout: Layout
    value_layout: Layout
    multiplies_halves: bool

    @property
    def multiply_adds(self) -> int:
        return self.problems * self.rows * self.keys * (self.width + self.value_width)

    @property
    def words_per_key(self) -> float:
        return (self.width * self.key_layout.bits + self.value_width * self.value_layout.bits) / WORD_BITS

    @property
    def key_and_value_bytes(self) -> float:
        return BYTES_PER_WORD * self.problems * self.keys * self.words_per_key


def tiles(workload: AttentionWorkload, machine: Machine) -> Iterator[AttentionConfig]:
    """Every staged config that can compute the workload, without `split_kv`. Some may not fit the device."""
    size = machine.subgroup_size
    for config in _FMA_TILES:
        shuffles = size is not None and config.threads_per_row <= size <= config.threads
        yield replace(config, subgroup_size=size if shuffles else None)
    shape = tensor_core_shape(machine.device, ("float16", "float16"), "float32")
    if workload.multiplies_halves and shape and size:
        side = max(shape[:3])
        for workers_m, workers_n, fragments in _TENSOR_CORE_TILES:
            config = AttentionConfig(
                workers_m * side, fragments * side, workers_m, workers_n, mma=shape, subgroup_size=size
            )
            # A row's threads must lie in one subgroup, and each must have a whole word of probabilities.
            if 1 <= config.threads_per_row <= min(size, config.block_k // 2):
                yield config


def demand(workload: AttentionWorkload, config: AttentionConfig, machine: Machine) -> Demand:
    sizes = workload.width, workload.value_width
    both = products(config, *sizes)
    placed = FlashTiles.of(config, *sizes, workload.key_layout, workload.value_layout)
    first, second = (multiplying(each, operand_types(config)[0], machine) for each in both)
    arithmetic, read = first[0] + second[0], first[1] + second[1]
    scores, loaded_words = config.block_q * config.block_k, config.block_k * workload.words_per_key
    arithmetic += scores * _SOFTMAX_OPERATIONS / machine.multiply_adds + loading(loaded_words, machine)
    arithmetic += (
        config.block_q * both[1].block_n + _LOOP_OPERATIONS * config.threads
    ) / machine.multiply_adds
    moved = read + BYTES_PER_WORD * (placed.keys.words + placed.values.words + 3 * scores)
    # The scores are held once as accumulators, and once by the softmax.
    registers = sum(map(accumulator_registers, (*both, both[0]))) + max(map(operand_registers, both))
    return Demand(
        workgroups=workload.problems * ceil_div(workload.rows, config.block_q) * config.split_kv,
        threads=config.threads,
        registers=registers + round(loaded_words / config.threads),
        shared_bytes=BYTES_PER_WORD * placed.words,
        iterations=ceil_div(workload.keys, config.block_k * config.split_kv),
        busy=overlapped(
            arithmetic, moved / machine.shared_rate, BYTES_PER_WORD * loaded_words / machine.far_cache_rate
        ),
        stalled=6 * BARRIER,
        prefetches=True,
        epilogue=config.block_q * sum(sizes) * _EPILOGUE_OPERATIONS / machine.multiply_adds,
    )


def estimate(workload: AttentionWorkload, config: AttentionConfig, device: DeviceInfo) -> float:
    machine = Machine.of(device)
    results = BYTES_PER_WORD * workload.problems * workload.rows * workload.value_width * config.split_kv
    total = machine.cycles(demand(workload, config, machine), workload.key_and_value_bytes + results)
    return total + (machine.cycles_to_stream(results) if config.split_kv > 1 else 0)


@lru_cache(maxsize=256)
def ranked(workload: AttentionWorkload, device: DeviceInfo) -> list[AttentionConfig]:
    """The staged configs that fit the device, best first."""
    machine = Machine.of(device)
    ranks = {}
    for tile in tiles(workload, machine):
        whole = demand(workload, tile, machine)
        for split in _SPLITS if machine.fits(whole) else ():
            if split > whole.iterations or whole.workgroups * (split - 1) >= _BUSY_WORKGROUPS * machine.cores:
                break
            config, needs = replace(tile, split_kv=split), replace(whole, workgroups=whole.workgroups * split)
            is_idle = machine.leaves_cores_idle(needs, workload.multiply_adds, workload.key_and_value_bytes)
            ranks[config] = is_idle, estimate(workload, config, device)
    return sorted(ranks, key=ranks.__getitem__)
