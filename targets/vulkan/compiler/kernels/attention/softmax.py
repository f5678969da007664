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
        self._rows = rows
        self._config = config
        self._tiles = tiles
        self._row, self._part = unravel(thread, [config.block_q, config.threads_per_row])
        self.probabilities = tiles.scores.as_type("float16") if config.mma else tiles.scores
        self._running_max = allocate("running_max", [1], "float32")
        # Covers only this thread's keys, until `finish` sums it over the row.
        self._denominator = allocate("denominator", [1], "float32")
        fill(self._running_max, float(np.finfo("float32").min))
        fill(self._denominator, 0)

    def update(self, first_key: Expr) -> None:
        """Turn the scores into unnormalized probabilities, and publish each row's rescale factor."""
        config, row = self._config, self._row
        count = config.block_k // config.threads_per_row
        first = self._part * count
        scores = allocate("scores", [count], "float32")
        new_max = allocate("new_max", [1], "float32")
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
            # The float16 probabilities overwrite scores that other threads read.
            subgroup_barrier()
        step = per_word(self.probabilities.dtype)
        words = min(LANES, count // step)

        def word(i: Expr) -> Expr:
            if step == 1:
                return scores[i]
            return tirx.call_pure_extern(
                "uint32", "word_of", *(scores[i + j].astype("float16") for j in (0, 1))
            )

        with unrolled(count // step // words) as vector:
            start = vector * words * step
            self.probabilities.store(row, first + start, words, lambda i: word(start + i * step))
        self._publish(self._tiles.factors, rescale)

    def finish(self) -> None:
        """Write each row's denominator to `tiles.factors`, and its running max to `tiles.maxima`."""
        self._publish(self._tiles.factors, let(self._over_row(self._denominator[0], operator.add)))
        self._publish(self._tiles.maxima, self._running_max[0])
        barrier()

    def _publish(self, statistic: Tile, value: Expr) -> None:
        """Write a row statistic to shared memory.

        Every thread stores, though only the first line is read: drivers would sink prefetched loads past a
        branch here.
        """
        statistic.store(self._part, self._row, 1, lambda _: value)

    def _over_row(self, value: Expr, combine: Callable[[Expr, Expr], Expr]) -> Expr:
        """Reduce `value` over the threads of a row. All of them get the same bits."""
        threads_per_row, partial = self._config.threads_per_row, self._tiles.partial
        if not partial.rows:
            return combined_by_shuffles(value, combine, 1, threads_per_row)
        partial.store(self._row, self._part, 1, lambda _: value)
        barrier()
        total = allocate("total", [1], "float32")
        assign(total, [0], partial.element(self._row, 0))
        with unrolled(threads_per_row - 1) as other:
            assign(total, [0], combine(total[0], partial.element(self._row, other + 1)))
        return total[0]
