"""Gives each parallel loop of a multi-dispatch operator its own dispatch."""

from __future__ import annotations

import tvm
import tvm_ffi
from tvm import tirx
from tvm.script.ir_builder import tirx as T

from relax_passes.ir.exprs import substitute
from relax_passes.ir.multi_dispatch import MULTI_DISPATCH, symbols_of, written
from relax_passes.ir.search import find_all
from relax_passes.ir.statements import TEAM_SIZE, TOGETHER
from targets.vulkan.compiler.kernels.tir import (
    barrier,
    ceil_div,
    fixed,
    launch,
    round_up,
    thread_for_each,
    unrolled,
    when,
)
from targets.vulkan.compiler.workarounds import shield_shifted_divisions

_THREADS = 64


def LaunchMultiDispatch() -> tvm.transform.Pass:
    def transform(
        func: tirx.PrimFunc, _mod: tvm.IRModule, _context: tvm.transform.PassContext
    ) -> tirx.PrimFunc:
        if not func.attrs.get(MULTI_DISPATCH):
            return func
        from_shapes, scalars = symbols_of(func.body, [p for p in func.params if tirx.is_buffer_var(p)])
        body = tvm_ffi.structural_map(func.body, (tirx.For, _launched))
        return func.with_body(shield_shifted_divisions(body, {*from_shapes, *scalars}))

    return tirx.transform.prim_func_pass(transform, opt_level=0, name="LaunchMultiDispatch")


def _launched(loop: tirx.For) -> tirx.Stmt:
    if loop.kind != tirx.ForKind.PARALLEL:
        return loop
    count = fixed(loop.extent)
    if isinstance(count, int) and count == 0:
        return tirx.Evaluate(0)
    if widths := [int(inner.extent) for inner in find_all(loop.body, tirx.For) if _is_shared_out(inner)]:
        return _launched_in_teams(loop, min(round_up(max(widths), 32), TEAM_SIZE))

    def write() -> None:
        with thread_for_each([count], _THREADS) as (flat,):
            T.add_to_parent(substitute(loop.body, {loop.loop_var: flat}))

    return written(write)


def _is_shared_out(loop: tirx.For) -> bool:
    return TOGETHER in loop.annotations


def _launched_in_teams(loop: tirx.For, threads: int) -> tirx.Stmt:
    """A dispatch with one workgroup for each index of the loop, whose threads divide the inner loops."""

    def write() -> None:
        with launch([loop.extent], threads) as ((group,), thread):

            def shared_out(inner: tirx.For) -> tirx.Stmt:
                def write_share() -> None:
                    with unrolled(ceil_div(int(inner.extent), threads)) as iteration:
                        own = iteration * threads + thread
                        with when(own < inner.extent):
                            T.add_to_parent(substitute(inner.body, {inner.loop_var: own}))
                    barrier()

                return written(write_share) if _is_shared_out(inner) else inner

            body = substitute(loop.body, {loop.loop_var: group})
            T.add_to_parent(tvm_ffi.structural_map(body, (tirx.For, shared_out)))

    return written(write)
