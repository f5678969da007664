"""The two products of flash attention, and where their tiles lie in shared memory."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace

from targets.vulkan.compiler.kernels.attention.config import AttentionConfig
from targets.vulkan.compiler.kernels.gemm.config import GemmConfig
from targets.vulkan.compiler.kernels.gemm.epilogue import exchange_tile
from targets.vulkan.compiler.kernels.gemm.mma import operand_tiles
from targets.vulkan.compiler.kernels.gemm.tiles import Tile
from targets.vulkan.compiler.kernels.operands import Layout
from targets.vulkan.compiler.kernels.tir import LANES, Buffer, round_up


def products(config: AttentionConfig, width: int, value_width: int) -> tuple[GemmConfig, GemmConfig]:
    """The GEMM configs of Q·Kᵀ and P·V. Both head widths are padded so that the workers divide them."""
    mma = config.mma
    workers = (config.workers_m, config.workers_n)
    vector = LANES if mma or value_width >= LANES * config.workers_n else 1
    columns = round_up(value_width, max(LANES, config.workers_n * (mma.n if mma else vector)))
    scores = GemmConfig(
        config.block_q, config.block_k, round_up(width, mma.k if mma else LANES), *workers, width=1
    )
    output = GemmConfig(config.block_q, columns, config.block_k, *workers, width=vector)
    return tuple(replace(each, mma=mma, subgroup_size=config.subgroup_size) for each in (scores, output))  # type: ignore[return-value]


def operand_types(config: AttentionConfig) -> tuple[str, str]:
    return ("float16", "float16") if config.mma else ("float32", "float32")


@dataclass(frozen=True)
class FlashTiles:
    queries: Tile
    keys: Tile
    values: Tile
    # The softmax overwrites the scores with probabilities.
    scores: Tile
    # Each thread's partial maximum or sum of a row, on devices without shuffles.
    partial: Tile
    # The rescale factors and running maxima outlive the main loop, so the epilogue must not overlap them.
    factors: Tile
    maxima: Tile

    @classmethod
    def of(
        cls, config: AttentionConfig, width: int, value_width: int, keys: Layout, values: Layout
    ) -> FlashTiles:
        scores, output = products(config, width, value_width)
        types = operand_types(config)
        statistic = Tile(config.threads_per_row, config.block_q, "float32", None)
        needs_partial = config.subgroup_size is None and config.threads_per_row > 1
        tiles = [
            *operand_tiles(scores, types, keys),
            operand_tiles(output, types, values)[1],
            Tile(config.block_q, config.block_k, "float32"),
            Tile(config.block_q * needs_partial, config.threads_per_row, "float32", None),
            statistic,
            statistic,
        ]
        exchange = exchange_tile(output, "float32")
        end = 0
        for position, tile in enumerate(tiles):
            start = max(end, exchange.words) if exchange and tile is statistic else end
            tiles[position], end = tile.at(None, start), start + tile.words
        return cls(*tiles)

    @property
    def words(self) -> int:
        return self.maxima.start + self.maxima.words

    def within(self, memory: Buffer) -> FlashTiles:
        tiles = (getattr(self, field.name) for field in fields(self))
        return FlashTiles(*(tile.at(memory, tile.start) for tile in tiles))
