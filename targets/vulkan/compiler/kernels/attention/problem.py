"""Attention's sizes and operands, as its kernels see them.

The query heads that share a key head are rows of one problem, so they share its loads of keys and values.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tvm import tirx

from relax_passes.operators.attention import Attention
from targets.vulkan.compiler.kernels.attention.config import AttentionConfig
from targets.vulkan.compiler.kernels.operands import Operand, Result
from targets.vulkan.compiler.kernels.tir import Expr, ceil_div, divides, fixed, index, let


@dataclass(frozen=True)
class AttentionShape:
    batch: Expr
    key_heads: Expr
    heads_per_key: Expr
    queries: Expr
    keys: Expr
    width: int
    value_width: int

    @property
    def rows(self) -> Expr:
        return self.queries * self.heads_per_key

    def query_and_head(self, key_head: Expr, row: Expr) -> tuple[Expr, Expr]:
        return row // self.heads_per_key, key_head * self.heads_per_key + row % self.heads_per_key


@dataclass(frozen=True)
class AttentionProblem:
    shape: AttentionShape
    description: Attention
    q: Operand
    k: Operand
    v: Operand
    bias: Operand | None
    positions: Operand | None
    result: Result
    # The type of the scores and accumulators.
    dtype: str

    def store(
        self,
        place: tuple[Expr, Expr, Expr],
        column: Expr,
        accumulator: Callable[[Expr], Expr],
        denominator: Expr,
        width: int,
    ) -> None:
        """Normalize and store one vector of the output. `place` is the batch, the key head and the row."""
        batch, key_head, row = place
        at = [batch, *self.shape.query_and_head(key_head, row), column]
        self.result.store_vector(
            at,
            3,
            lambda lane: self.description.normalized(accumulator(lane), denominator, self.shape.keys),
            width,
        )


class RowBlock:
    """The query rows of one workgroup, and the key blocks that they may see.

    Row indices are relative to the workgroup's first row.
    """

    def __init__(
        self, problem: AttentionProblem, config: AttentionConfig, batch: Expr, key_head: Expr, tile: Expr
    ) -> None:
        self.problem = problem
        self.batch = batch
        self.key_head = key_head
        self.first_row = tile * config.block_q
        shape = problem.shape
        description = problem.description
        self._block_k = config.block_k
        in_cache = let(problem.positions.load_broadcast([batch])) if problem.positions else None
        self._first_position = description.first_position(shape.queries, shape.keys, in_cache)
        self.blocks = ceil_div(shape.keys, config.block_k)
        self.first_block, self.end_block = index(0), index(self.blocks)
        if description.before is not None:
            earliest = self._position(0) - description.before
            self.first_block = tirx.max(earliest, 0) // config.block_k
        if description.after is not None:
            end = self._position(config.block_q - 1) + description.after + 1
            self.end_block = tirx.min(ceil_div(tirx.max(end, 0), config.block_k), self.blocks)
        if description.hides_unfilled:
            filled = tirx.max(self._first_position + shape.queries, 0)
            self.end_block = tirx.min(ceil_div(filled, config.block_k), self.end_block)

    def is_filled(self, key: Expr) -> list[Expr]:
        return self.problem.description.is_filled(self._first_position, self.problem.shape.queries, key)

    def _query_and_head(self, row: Expr) -> tuple[Expr, Expr]:
        """The query and head of a row. Rows past the end repeat the last one, and are never stored."""
        shape = self.problem.shape
        return shape.query_and_head(self.key_head, tirx.min(self.first_row + row, shape.rows - 1))

    def _position(self, row: Expr) -> Expr:
        return self._first_position + self._query_and_head(row)[0]

    def query(self, operand: Operand, row: Expr, column: Expr) -> Expr:
        return operand.load_or_zero([self.batch, *self._query_and_head(row), column], 3)

    def score(self, product: Expr, row: Expr, key: Expr) -> Expr:
        problem = self.problem
        keys = fixed(self.problem.shape.keys)
        query, head = self._query_and_head(row)
        description = problem.description
        bias = None
        if problem.bias:
            bias = problem.bias.load_or_zero([*problem.bias.broadcast([self.batch, head, query, key])], 3)
        is_seen = (
            description.sees(self._position(row), key)
            + self.is_filled(key)
            + ([] if divides(self._block_k, keys) else [key < keys])
        )
        return description.score(
            product * description.factor(problem.shape.width, problem.dtype), bias, is_seen
        )


def exp_of_negative(value: Expr) -> Expr:
    return tirx.call_pure_extern(str(value.ty), "exp_of_negative", value)


def larger(a: Expr, b: Expr) -> Expr:
    """A maximum that ignores NaN, which is cheaper than `max`.

    A NaN score still reaches the result through its exponential.
    """
    return tirx.call_pure_extern(str(a.ty), "larger_number", a, b)
