"""Keeps each dispatch within the buffers that the device binds, where one operator alone needs more.

Tensors that the dispatch only reads are first copied into one temporary, and read from there.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx
from tvm.script.ir_builder import tirx as T

from relax_passes.ir.multi_dispatch import written
from relax_passes.ir.search import find_all
from relax_passes.ir.sizes import ravel
from relax_passes.ir.statements import scratch
from targets.vulkan.compiler.kernels.scenario import SizeHints
from targets.vulkan.compiler.kernels.tir import Buffer, Expr, assign, fixed, index, thread_for_each
from targets.vulkan.device.info import DeviceInfo

_THREADS = 64


def FitBindings(device: DeviceInfo) -> tvm.transform.Pass:
    def fit(statement: tirx.AttrStmt, mutator: Any) -> tirx.Stmt:
        if statement.attr_key == "thread_extent":
            return _within(statement, device.max_storage_buffers)
        return mutator.default_mutate(statement)

    def transform(
        func: tirx.PrimFunc, _mod: tvm.IRModule, _context: tvm.transform.PassContext
    ) -> tirx.PrimFunc:
        if not func.attrs.get("tirx.is_scheduled"):
            return func
        return func.with_body(tvm_ffi.structural_mutate(func.body, (tirx.AttrStmt, fit)))

    return tirx.transform.prim_func_pass(transform, opt_level=0, name="FitBindings")


def _within(dispatch: tirx.Stmt, limit: int) -> tirx.Stmt:
    read = dict.fromkeys(load.source for load in find_all(dispatch, tvm.ir.TensorLoad))
    stored = dict.fromkeys(store.buffer for store in find_all(dispatch, tirx.BufferStore))
    tensors = [buffer for buffer in read | stored if buffer.scope() == "global"]
    excess = len(tensors) - limit
    by_dtype: dict[str, list[Buffer]] = {}
    for buffer in sorted(tensors, key=lambda buffer: SizeHints().of(math.prod(buffer.shape))):
        if buffer not in stored:
            by_dtype.setdefault(str(buffer.dtype), []).append(buffer)
    for buffers in by_dtype.values():
        if excess > 0 and len(chosen := buffers[: excess + 1]) > 1:
            dispatch = _reading_one_copy(dispatch, chosen)
            excess = excess - len(chosen) + 1
    return dispatch


def _reading_one_copy(dispatch: tirx.Stmt, buffers: Sequence[Buffer]) -> tirx.Stmt:
    starts = {}
    total = 0
    for buffer in buffers:
        starts[buffer], total = total, total + math.prod(map(fixed, buffer.shape))

    def position(buffer: Buffer, indices: Sequence[Expr]) -> Expr:
        return index(ravel(indices, list(buffer.shape)) + starts[buffer])

    def write() -> None:
        joined = scratch([total], buffers[0].dtype)
        for buffer in buffers:
            with thread_for_each(list(buffer.shape), _THREADS) as at:
                assign(joined, [position(buffer, at)], tirx.BufferLoad(buffer, at))

        def redirect(load: tvm.ir.TensorLoad) -> Expr:
            return joined[position(load.source, load.indices)] if load.source in starts else load

        T.add_to_parent(tvm_ffi.structural_map(dispatch, (tvm.ir.TensorLoad, redirect)))

    return written(write)
