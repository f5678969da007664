"""The software-pipelined main loop."""

from __future__ import annotations

from collections.abc import Callable

from tvm import tirx
from tvm.script.ir_builder import tirx as T

from targets.vulkan.compiler.kernels.tir import Expr, barrier, fixed, index, serial


def pipelined(
    count: Expr, stages: int, load: Callable[[Expr, Expr], None], compute: Callable[[Expr, Expr], None]
) -> None:
    """Emit the main loop, of `count` iterations.

    Both callbacks take an iteration and a stage: `load` fills the stage's tiles, and `compute` uses them. The
    next iteration's loads are issued before this one's arithmetic, and wait in registers. With two stages
    (double buffering) they then go to the other tiles, which saves a barrier. Shared memory is free for other
    uses afterwards.
    """
    load(index(0), 0)
    barrier()
    if isinstance(count := fixed(count), int) and count == 1:
        compute(index(0), 0)
        barrier()
        return
    with serial(count) as iteration:
        T.evaluate(tirx.call_extern("int32", "prefetch_from_here"))
        compute(iteration, iteration % stages)
        if stages == 1:
            barrier()
        # The last iteration loads its own tiles again, since drivers would sink the loads into a branch.
        load(tirx.min(iteration + 1, count - 1), (iteration + 1) % stages)
        barrier()
