"""The MMAs: how a workgroup's workers hold their accumulators, and add the product of two tiles to them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tvm import tirx

from targets.vulkan.compiler.kernels.gemm.config import GemmConfig
from targets.vulkan.compiler.kernels.gemm.fragments import Fragment
from targets.vulkan.compiler.kernels.gemm.tiles import Tile, per_word
from targets.vulkan.compiler.kernels.operands import Layout
from targets.vulkan.compiler.kernels.tir import (
    LANES,
    Expr,
    allocate,
    assign,
    fill,
    let,
    serial,
    unravel,
    unrolled,
)

BYTE_TYPES = ("int8", "uint8")
# The limit on a thread's multiply-adds in one unrolled segment. More would only lengthen compiling.
_MAX_UNROLLED = 1024
# The limit on its shared memory reads there. AMD's compiler issues them all at once, and then spills.
_MAX_READS = 256


def operand_tiles(config: GemmConfig, types: tuple[str, str], b: Layout) -> tuple[Tile, Tile]:
    """The tiles of A and B, as this config's MMA reads them.

    Without tensor cores, float16 is widened before it is stored.
    """
    a_type, b_type = ("float32" if dtype == "float16" and not config.mma else dtype for dtype in types)
    a_tile = Tile(config.block_m, config.block_k, a_type)
    if not config.mma and per_word(b_type) == 1 and not b.is_k_major and config.block_n % LANES == 0:
        return a_tile, Tile(config.block_n, config.block_k, b_type, pad_every=None, is_transposed=True)
    return a_tile, Tile(config.block_n, config.block_k, b_type, pad_every=1 if config.mma else config.width)


class ThreadMma:
    """The MMA without tensor cores: each thread uses FMAs, or for bytes four-way integer dot products."""

    def __init__(self, config: GemmConfig, types: tuple[str, str], dtype: str, thread: Expr) -> None:
        self.config = config
        self.dtype = dtype
        self.thread = thread
        self.rows, columns, self.k_share = config.worker_tile
        self.vectors = columns // config.width
        self.worker_k, self._worker_m, self._worker_n = unravel(
            thread, [config.workers_k, config.workers_m, config.workers_n]
        )
        self.accumulators = allocate("accumulators", [self.rows, self.vectors, config.width], dtype)
        self._signs = (
            [tirx.const(name == "int8", "bool") for name in types] if types[0] in BYTE_TYPES else None
        )
        # The elements of K that one multiply instruction covers.
        self.k_step = per_word(types[0]) if self._signs else 1

    # A thread's rows and vectors are interleaved with its neighbours', so that accesses coalesce.
    def row(self, i: Expr) -> Expr:
        return i * self.config.workers_m + self._worker_m

    def column(self, j: Expr) -> Expr:
        return (j * self.config.workers_n + self._worker_n) * self.config.width

    def clear(self) -> None:
        fill(self.accumulators, 0)

    def add(self, i: Expr, j: Expr, lane: Expr, a: Expr, b: Expr) -> None:
        product = tirx.call_pure_extern("int32", "dot_of_bytes", a, b, *self._signs) if self._signs else a * b
        assign(self.accumulators, [i, j, lane], self.accumulators[i, j, lane] + product)

    def multiply_outer(
        self, a: Callable[[Expr, Expr], Expr], b: Callable[[Expr, Expr], Expr], count: int
    ) -> None:
        """Add `count` outer products. `a` takes a row and a k, and `b` a column and a k."""
        columns = [self.vectors, self.config.width]
        b_registers = allocate("b_registers", columns, "uint32" if self._signs else self.dtype)
        with unrolled(count) as step:
            with unrolled(*columns) as (j, lane):
                assign(b_registers, [j, lane], b(self.column(j) + lane, step * self.k_step))
            with unrolled(self.rows) as i:
                factor = let(a(self.row(i), step * self.k_step))
                with unrolled(*columns) as (j, lane):
                    self.add(i, j, lane, factor, b_registers[j, lane])

    def multiply(self, a: Tile, b: Tile) -> None:
        read_a, read_b = (tile.word if self._signs else tile.element for tile in (a, b))
        steps, columns = self.k_share // self.k_step, self.vectors * self.config.width
        max_steps = min(_MAX_UNROLLED // (self.rows * columns), _MAX_READS // (self.rows + columns))
        count = max(
            (n for n in range(LANES, max_steps + 1, LANES) if steps % n == 0), default=min(steps, LANES)
        )
        with serial(steps // count) as segment:
            first = self.worker_k * self.k_share + segment * count * self.k_step
            if b.is_transposed:
                self.multiply_outer(
                    lambda m, k: read_a(m, first + k), lambda n, k: read_b(n, first + k), count
                )
                return
            # One of B's vectors at a time, so that only A's stay in registers.
            with unrolled(count // LANES, self.vectors, self.config.width, LANES) as (vector, j, lane, step):
                k = first + (vector * LANES + step) * self.k_step
                factor = let(read_b(self.column(j) + lane, k))
                with unrolled(self.rows) as i:
                    self.add(i, j, lane, read_a(self.row(i), k), factor)

    def scale_rows(self, factors: Tile) -> None:
        with unrolled(self.rows) as i:
            factor = let(factors.element(0, self.row(i)))
            with unrolled(self.vectors, self.config.width) as (j, lane):
                assign(self.accumulators, [i, j, lane], self.accumulators[i, j, lane] * factor)

    def write(self, tile: Tile, first_row: Expr = 0) -> None:
        with unrolled(self.rows, self.vectors) as (i, j):
            row = first_row + self.row(i)
            width = self.config.width
            tile.store(row, self.column(j), width, lambda lane: self.accumulators[i, j, lane])


class TensorCoreMma:
    """The MMA on tensor cores: each subgroup multiplies fragments (cooperative matrices)."""

    def __init__(self, config: GemmConfig, thread: Expr, name: str) -> None:
        assert config.mma is not None
        self.config = config
        self.shape = config.mma
        self.thread = thread
        self._name = name
        self.dtype = config.mma.accumulator
        self.subgroup, self.lane = unravel(thread, [config.workers, config.threads_per_worker])
        self.worker_k, self._worker_m, self._worker_n = unravel(
            self.subgroup, [config.workers_k, config.workers_m, config.workers_n]
        )
        self.down, self.across, self._steps = map(operator.floordiv, config.worker_tile, self.shape[:3])

    def row(self, i: Expr) -> Expr:
        return (self._worker_m * self.down + i) * self.shape.m

    def column(self, j: Expr) -> Expr:
        return (self._worker_n * self.across + j) * self.shape.n

    def accumulator(self, i: Expr, j: Expr) -> Fragment:
        return Fragment(self.shape, "Accumulator", self._name, i * self.across + j)

    @contextmanager
    def _each(self) -> Iterator[tuple[Fragment, Expr, Expr]]:
        with unrolled(self.down, self.across) as (i, j):
            yield self.accumulator(i, j), self.row(i), self.column(j)

    def clear(self) -> None:
        with self._each() as (fragment, _, _):
            fragment.fill(0)

    def multiply(self, a: Tile, b: Tile) -> None:
        shape = self.shape
        with unrolled(self._steps) as step:
            k = (self.worker_k * self._steps + step) * shape.k
            with unrolled(self.down) as i:
                Fragment(shape, "A", "a", i).load(a, self.row(i), k)
            with unrolled(self.across) as j:
                Fragment(shape, "B", "b").load(b, self.column(j), k)
                with unrolled(self.down) as i:
                    self.accumulator(i, j).mma(Fragment(shape, "A", "a", i), Fragment(shape, "B", "b"))

    def scale_rows(self, factors: Tile) -> None:
        spread = Fragment(self.shape, "Accumulator", "factors")
        with unrolled(self.down) as i:
            spread.load_column(factors, self.row(i))
            with unrolled(self.across) as j:
                self.accumulator(i, j).map(operator.mul, spread)

    def write(self, tile: Tile) -> None:
        with self._each() as (fragment, row, column):
            fragment.store(tile, row, column)


Mma = ThreadMma | TensorCoreMma


def make_mma(
    config: GemmConfig, types: tuple[str, str], dtype: str, thread: Expr, name: str = "result"
) -> Mma:
    return TensorCoreMma(config, thread, name) if config.mma else ThreadMma(config, types, dtype, thread)
