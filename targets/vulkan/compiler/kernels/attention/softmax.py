"""The online softmax between flash attention's two products. A few threads share each row of scores."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np
from tvm import tirx

from targets.vulkan.compiler.kernels.attention.config import AttentionConfig
from targets.vulkan.compiler.kernels.attention.problem import RowBlock, exp_of_negative, larger
from targets.vulkan.compiler.kernels.attention.tiles import FlashTiles
from targets.vulkan.compiler.kernels.gemm.tiles import Tile, per_word
from targets.vulkan.compiler.kernels.tir import (
    LANES,
    Expr,
    allocate,
    assign,
    barrier,
    combined_by_shuffles,
    fill,
    let,
    subgroup_barrier,
    unravel,
    unrolled,
)


class OnlineSoftmax:
    def __init__(self, rows: RowBlock, config: AttentionConfig, tiles: FlashTiles, thread: Expr) -> None:
        self._rows, self._config, self._tiles = rows, config, tiles
        self._row, self._part = unravel(thread, [config.block_q, config.threads_per_row])
        self.weights = tiles.scores.as_type("float16") if config.mma else tiles.scores
        self._running_max = allocate("running_max", [1], "float32")
        # Of this thread's keys alone, until the end.
        self._denominator = allocate("denominator", [1], "float32")
        fill(self._running_max, float(np.finfo("float32").min))
        fill(self._denominator, 0)

    def update(self, first_key: Expr) -> None:
        """Turn the scores into weights, and give each row the factor that rescales its earlier sums."""
        config, row = self._config, self._row
        count = config.block_k // config.threads_per_row
        first = self._part * count
        scores, new_max = allocate("scores", [count], "float32"), allocate("new_max", [1], "float32")
        assign(new_max, [0], self._running_max[0])
        with unrolled(count) as i:
            product = self._tiles.scores.element(row, first + i)
            assign(scores, [i], self._rows.score(product, row, first_key + first + i))
            assign(new_max, [0], larger(new_max[0], scores[i]))
        assign(new_max, [0], self._over_row(new_max[0], larger))
        rescale = let(exp_of_negative(self._running_max[0] - new_max[0]))
        assign(self._running_max, [0], new_max[0])
        assign(self._denominator, [0], self._denominator[0] * rescale)
        with unrolled(count) as i:
            assign(scores, [i], exp_of_negative(scores[i] - new_max[0]))
            assign(self._denominator, [0], self._denominator[0] + scores[i])
        if config.mma:
            # Halves take the places of other threads' scores.
            subgroup_barrier()
        step = per_word(self.weights.dtype)
        words = min(LANES, count // step)

        def word(i: Expr) -> Expr:
            if step == 1:
                return scores[i]
            return tirx.call_pure_extern(
                "uint32", "word_of", *(scores[i + j].astype("float16") for j in (0, 1))
            )

        with unrolled(count // step // words) as vector:
            start = vector * words * step
            self.weights.store(row, first + start, words, lambda i: word(start + i * step))
        self._publish(self._tiles.factors, rescale)

    def finish(self) -> None:
        """Leave each row's denominator among the factors, and its maximum beside them."""
        self._publish(self._tiles.factors, let(self._over_row(self._denominator[0], operator.add)))
        self._publish(self._tiles.maxima, self._running_max[0])
        barrier()

    def _publish(self, statistic: Tile, value: Expr) -> None:
        """Only the first line is read, but drivers would sink prefetched loads past a branch here."""
        statistic.store(self._part, self._row, 1, lambda _: value)

    def _over_row(self, value: Expr, combine: Callable[[Expr, Expr], Expr]) -> Expr:
        """All of the row's threads get the same bits."""
        sharing, partial = self._config.threads_per_row, self._tiles.partial
        if not partial.rows:
            return combined_by_shuffles(value, combine, 1, sharing)
        partial.store(self._row, self._part, 1, lambda _: value)
        barrier()
        total = allocate("total", [1], "float32")
        assign(total, [0], partial.element(self._row, 0))
        with unrolled(sharing - 1) as other:
            assign(total, [0], combine(total[0], partial.element(self._row, other + 1)))
        return total[0]
