"""Epilogues: from accumulators to the callback that applies the fused operators and stores the result."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import contextmanager

from targets.vulkan.compiler.kernels.gemm.config import GemmConfig
from targets.vulkan.compiler.kernels.gemm.mma import Mma, TensorCoreMma, ThreadMma
from targets.vulkan.compiler.kernels.gemm.problem import StoreVector
from targets.vulkan.compiler.kernels.gemm.tiles import Tile
from targets.vulkan.compiler.kernels.tir import (
    LANES,
    Buffer,
    Expr,
    allocate,
    assign,
    barrier,
    ceil_div,
    combined_by_shuffles,
    divides,
    serial,
    subgroup_barrier,
    unravel,
    unrolled,
    when,
)


def exchange_tile(config: GemmConfig, dtype: str) -> Tile | None:
    """The shared memory through which the epilogue exchanges accumulators between threads.

    It holds a fragment per subgroup, or a tile per slice of K.
    """
    if config.mma:
        return Tile(config.workers * config.mma.m, config.mma.n, dtype, pad_every=None)
    if config.workers_k == 1:
        return None
    return Tile(config.workers_k // config.shuffled_workers * config.block_m, config.block_n, dtype, None)


def store_width(columns: Expr, stored_bits: int) -> int:
    """The columns that fill a store of 16 bytes, where the rows allow that."""
    return 2 * LANES if stored_bits <= 16 and divides(2 * LANES, columns) else LANES


def drain(mma: Mma, memory: Buffer, width: int, store: StoreVector) -> None:
    """Run the epilogue: pass every accumulator to `store`.

    Rows and columns are relative to the tile. The vector `width` applies where values pass through `memory`.
    """
    tile = exchange_tile(mma.config, mma.dtype)
    if isinstance(mma, TensorCoreMma):
        assert tile is not None
        _drain_fragments(mma, tile.at(memory, 0), width, store)
    elif tile:
        _drain_across_k(mma, tile.at(memory, 0), store)
    else:
        with unrolled(mma.rows, mma.vectors) as (i, j):
            store(mma.row(i), mma.column(j), lambda lane: mma.accumulators[i, j, lane], mma.config.width)


def _drain_fragments(mma: TensorCoreMma, tile: Tile, width: int, store: StoreVector) -> None:
    """Drain tensor core accumulators one fragment at a time, so that the fused operators are emitted once."""
    config, shape = mma.config, mma.shape
    synchronize = subgroup_barrier if config.workers_k == 1 else barrier
    corners = config.workers_m * config.workers_n
    own = Tile(shape.m, shape.n, tile.dtype, None).at(
        tile.memory, tile.position(mma.subgroup % corners * shape.m, 0)
    )
    thread = mma.worker_k * config.threads_per_worker + mma.lane
    with serial(mma.down * mma.across) as iteration:
        # Fragments can only be indexed by constants, so each iteration picks its own by a branch.
        with unrolled(mma.down, mma.across) as (i, j), when(iteration.equal(i * mma.across + j)):
            mma.accumulator(i, j).store(tile, mma.subgroup * shape.m, 0)
        synchronize()
        i, j = unravel(iteration, [mma.down, mma.across])
        _store_sums(
            own,
            shares=(config.workers_k, corners * shape.m),
            threads=(thread, config.workers_k * config.threads_per_worker),
            width=min(width, shape.n),
            store=lambda row, column, *vector: store(mma.row(i) + row, mma.column(j) + column, *vector),
        )
        synchronize()


def _drain_across_k(mma: ThreadMma, tile: Tile, store: StoreVector) -> None:
    config = mma.config
    share_along_k(mma, tile)
    barrier()
    own = Tile(config.block_m, config.block_n, tile.dtype, None).at(tile.memory, 0)
    shares = (config.workers_k // config.shuffled_workers, config.block_m)
    _store_sums(own, shares, (mma.thread, config.threads), LANES, store)


def share_along_k(mma: ThreadMma, tile: Tile) -> None:
    """Add the accumulators of threads along K by subgroup shuffles, and write each subgroup's to `tile`."""
    config, shuffled = mma.config, mma.config.shuffled_workers
    stride = config.workers_m * config.workers_n
    with unrolled(mma.rows, mma.vectors, config.width) as cell:
        total = combined_by_shuffles(mma.accumulators[tuple(cell)], operator.add, stride, shuffled)
        assign(mma.accumulators, cell, total)
    with when((mma.worker_k % shuffled).equal(0)):
        mma.write(tile, mma.worker_k // shuffled * config.block_m)


def _store_sums(
    tile: Tile, shares: tuple[int, int], threads: tuple[Expr, int], width: int, store: StoreVector
) -> None:
    """Add up the partial tiles in shared memory, and store the sums.

    `shares` is the number of tiles and the rows from each to the next. `threads` is this thread's index among
    those that divide the work, and their number.
    """
    with each_vector(tile.rows, tile.columns // width, threads) as (row, vector):
        sums = summed_shares(tile, shares, row, vector * width, width)
        store(row, vector * width, lambda lane: sums[lane], width)


@contextmanager
def each_vector(rows: int, vectors: int, threads: tuple[Expr, int]) -> Iterator[list[Expr]]:
    """A loop over this thread's share of a tile's rows, and of the vectors in each."""
    thread, thread_count = threads
    with serial(ceil_div(rows * vectors, thread_count)) as iteration:
        flat = iteration * thread_count + thread
        with when(flat < rows * vectors):
            yield unravel(flat, [rows, vectors])


def summed_shares(tile: Tile, shares: tuple[int, int], row: Expr, column: Expr, width: int) -> Buffer:
    count, distance = shares
    sums = allocate("sums", [width], tile.dtype)
    with unrolled(width) as lane:
        assign(sums, [lane], tile.element(row, column + lane))
    with serial(count - 1) as share, unrolled(width) as lane:
        assign(sums, [lane], sums[lane] + tile.element(row + (share + 1) * distance, column + lane))
    return sums
