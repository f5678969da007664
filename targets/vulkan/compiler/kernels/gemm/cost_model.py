"""Estimates the cycles that a matrix product takes under a config."""

from __future__ import annotations

from dataclasses import dataclass

from targets.vulkan.compiler.kernels.gemm.config import GemmConfig
from targets.vulkan.compiler.kernels.gemm.kernel import shared_words
from targets.vulkan.compiler.kernels.gemm.mma import BYTE_TYPES
from targets.vulkan.compiler.kernels.gemm.problem import KAxis
from targets.vulkan.compiler.kernels.gemm.tiles import BYTES_PER_WORD, WORD_BITS, per_word
from targets.vulkan.compiler.kernels.machine import BARRIER, Demand, Machine, overlapped
from targets.vulkan.compiler.kernels.operands import Layout
from targets.vulkan.compiler.kernels.tir import LANES, ceil_div

# Instructions per result in the epilogue, and per vector that a loader addresses and copies.
_EPILOGUE_OPERATIONS = 8
_LOADER_OPERATIONS = 8
# Loop overhead, in instructions per thread and K iteration.
_LOOP_OPERATIONS = 16
# Device memory is read in bursts of this many bytes.
_BURST = 64
# Registers per operand fragment. AMD holds each of A's and B's elements up to four times.
_FRAGMENT_REGISTERS = 8


@dataclass(frozen=True)
class GemmWorkload:
    """A GEMM at fixed sizes."""

    batch: int
    m: int
    n: int
    channels: int
    taps: int
    a: Layout
    b: Layout
    operand_types: tuple[str, str]
    dtype: str

    @property
    def k(self) -> int:
        return self.channels * self.taps

    @property
    def multiply_adds(self) -> int:
        return self.batch * self.m * self.n * self.k

    @property
    def b_bytes(self) -> float:
        return self.batch * self.n * self.k * self.b.bits / 8

    @property
    def multiplies_bytes(self) -> bool:
        return self.operand_types[0] in BYTE_TYPES

    def blocks(self, config: GemmConfig) -> int:
        """The K iterations of the main loop, summed over all splits of K."""
        if config.stages:
            return KAxis.of(self.channels, self.taps, config.block_k, self.a, self.b).blocks
        axis = KAxis.of(self.channels, self.taps, config.worker_tile[2], self.a, self.b)
        return ceil_div(axis.blocks, config.workers_k)


def multiplying(config: GemmConfig, dtype: str, machine: Machine) -> tuple[float, float]:
    """The cycles of arithmetic for the product of two tiles of `dtype`, and the bytes that it reads."""
    rows, columns, _ = config.worker_tile
    packing = per_word(dtype) if config.mma or dtype in BYTE_TYPES else 1
    rate = machine.tensor_multiply_adds * packing / 2 if config.mma else machine.multiply_adds * packing
    words = (rows + columns) * config.block_k / packing * config.workers_m * config.workers_n
    # Neighbouring threads read many of the same words, which are broadcast.
    read = BYTES_PER_WORD * words / (1 if config.mma else 2)
    # Each read of shared memory, and each wait for one, takes an FMA's issue slot.
    issued = 0 if config.mma else 2 * words / LANES / machine.multiply_adds
    return config.block_m * config.block_n * config.block_k / rate + issued, read


def accumulator_registers(config: GemmConfig) -> int:
    return config.block_m * config.block_n * config.workers_k // config.threads


def operand_registers(config: GemmConfig) -> int:
    rows, columns, _ = config.worker_tile
    return _FRAGMENT_REGISTERS * (rows // config.mma.m + 1) if config.mma else LANES * rows + columns


def loading(words: float, machine: Machine) -> float:
    """The cycles of arithmetic that a loader spends to copy `words` words of a tile."""
    return words / LANES * _LOADER_OPERATIONS / machine.multiply_adds


def demand(workload: GemmWorkload, config: GemmConfig, machine: Machine) -> Demand:
    a = workload.a
    b = workload.b
    dtype = workload.operand_types[0]
    loaded_words = (config.block_m * a.bits + config.block_n * b.bits) * config.block_k / WORD_BITS
    arithmetic, read = multiplying(config, dtype, machine)
    # Narrow weights are unpacked by each worker that reads them, or once on their way into a tile.
    unpacked = config.block_n * config.block_k * (1 if config.stages else config.workers_m)
    if not workload.multiplies_bytes and b.bits < (16 if config.mma else 32):
        arithmetic += (1 if b.bits == 16 else 2) * unpacked / machine.multiply_adds
    registers = accumulator_registers(config) + operand_registers(config)
    if config.stages:
        tile_words = shared_words(config, workload.operand_types, b, workload.dtype) / config.stages
        # Splits of K that reach past its end must predicate each load.
        is_ragged = workload.blocks(config) % config.split_k != 0
        arithmetic += loading(loaded_words * (1 + is_ragged), machine)
        arithmetic += _LOOP_OPERATIONS * config.threads / machine.multiply_adds
        near = (read + BYTES_PER_WORD * tile_words) / machine.shared_rate
        registers += round(loaded_words / config.threads)
    else:
        rows, columns, k_share = config.worker_tile
        words = (rows * a.bits + columns * b.bits) * k_share / WORD_BITS
        near = BYTES_PER_WORD * words * config.threads / 2 / machine.near_cache_rate
        registers += round(words / 2)
    tiles = ceil_div(workload.m, config.block_m) * ceil_div(workload.n, config.block_n)
    shares = config.workers_k // config.shuffled_workers + (
        config.workers_k if config.shuffled_workers > 1 else 0
    )
    return Demand(
        workgroups=workload.batch * tiles * config.split_k,
        threads=config.threads,
        registers=registers,
        shared_bytes=BYTES_PER_WORD * shared_words(config, workload.operand_types, b, workload.dtype),
        iterations=ceil_div(workload.blocks(config), config.split_k),
        busy=overlapped(arithmetic, near, BYTES_PER_WORD * loaded_words / machine.far_cache_rate),
        stalled=BARRIER * (0, 2, 1)[config.stages],
        prefetches=config.stages > 0,
        epilogue=config.block_m
        * config.block_n
        * (_EPILOGUE_OPERATIONS + 2 * shares)
        / machine.multiply_adds,
    )


def cycles(workload: GemmWorkload, config: GemmConfig, needs: Demand, machine: Machine) -> float:
    b = workload.b
    results = workload.batch * workload.m * workload.n
    side_by_side = config.block_n * b.bits * b.k_per_load / 8 if b.has_adjacent_rows else _BURST
    weights = workload.b_bytes * max(1, _BURST / side_by_side)
    moved = weights + workload.batch * workload.m * workload.channels * workload.a.bits / 8
    total = machine.cycles(needs, moved + BYTES_PER_WORD * results * config.split_k / 2)
    if config.split_k > 1:
        total += machine.cycles_to_stream(BYTES_PER_WORD * results * (config.split_k + 1) / 2)
    return total
