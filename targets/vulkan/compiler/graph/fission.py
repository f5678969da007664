"""Gives each loop nest its own function where one holds several reductions, so that the families take them.

TVM's fallback schedule would run a reduction to one element on the host, with a dispatch for each term.
"""

from __future__ import annotations

from functools import cache

import tvm
import tvm_ffi
from tvm import relax, te, tirx

from relax_passes.ir.compute import reduce
from relax_passes.ir.exprs import is_one, op_name
from relax_passes.ir.rewrite.calls import call_pass
from targets.vulkan.compiler.kernels.catalog import find_anchor
from targets.vulkan.compiler.kernels.family import has_known_layout
from targets.vulkan.compiler.kernels.formula import (
    Formula,
    Stage,
    is_load_of,
    loads_in,
    read_stages,
    substitute_reads,
)
from targets.vulkan.compiler.kernels.operands import Indices
from targets.vulkan.compiler.kernels.tir import Buffer, Expr, fixed

_COMBINERS = {tirx.Add: "sum", tirx.Mul: "prod", tirx.Max: "max", tirx.Min: "min"}


def SplitReductions() -> tvm.transform.Pass:
    """The pass that splits such functions, for a legalized module."""
    needs_splitting = cache(_needs_splitting)

    def is_wanted(call: relax.Call, mod: tvm.IRModule) -> bool:
        if op_name(call) != "call_tir" or not needs_splitting(mod[call.args[0]]) or find_anchor(call, mod):
            return False
        return all(tvm.ir.is_prim_expr(given) or has_known_layout(given) for given in call.args[1].fields)

    return call_pass("SplitReductions", is_wanted, _split)


def KeepLoopsOnDevice() -> tvm.transform.Pass:
    """The pass that moves serial loops inside the single thread of TVM's fallback schedule.

    It serves the reductions that are still left to that schedule.
    """

    def thread_outside(loop: tirx.For) -> tirx.Stmt:
        inner = loop.body
        is_thread = isinstance(inner, tirx.For) and inner.kind == tirx.ForKind.THREAD_BINDING
        if loop.kind != tirx.ForKind.SERIAL or not is_thread or not is_one(fixed(inner.extent)):
            return loop
        serial = thread_outside(tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, inner.body))
        return tirx.For(inner.loop_var, inner.min, inner.extent, inner.kind, serial, inner.thread_binding)

    def transform(
        func: tirx.PrimFunc, _mod: tvm.IRModule, _context: tvm.transform.PassContext
    ) -> tirx.PrimFunc:
        if "vulkan.operators" in func.attrs:
            return func
        return func.with_body(tvm_ffi.structural_map(func.body, (tirx.For, thread_outside)))

    return tirx.transform.prim_func_pass(transform, opt_level=0, name="KeepLoopsOnDevice")


def _needs_splitting(func: tirx.PrimFunc) -> bool:
    stages = read_stages(func) if isinstance(func, tirx.PrimFunc) else {}
    reductions = {buffer: stage for buffer, stage in stages.items() if stage.initial is not None}
    if len(stages) < 2 or not reductions or Formula.read(func):
        return False
    return all(_is_plain(*reduction) for reduction in reductions.items())


def _is_plain(buffer: Buffer, stage: Stage) -> bool:
    """Whether the reduction starts from its neutral value, and no term depends on the accumulator."""
    value, initial = stage.value, stage.initial
    if type(value) not in _COMBINERS or not isinstance(initial, tirx.IntImm | tirx.FloatImm):
        return False
    dtype = str(buffer.dtype)
    limits = {tirx.Max: tirx.min_value, tirx.Min: tirx.max_value}
    neutral = limits[type(value)](dtype).value if type(value) in limits else int(isinstance(value, tirx.Mul))
    reads_total = any(is_load_of(load, buffer) for load in loads_in(value.b))
    return is_load_of(value.a, buffer) and not reads_total and initial.value == neutral


def _split(builder: relax.BlockBuilder, call: relax.Call, mod: tvm.IRModule) -> relax.Expr:
    func, given = mod[call.args[0]], list(call.args[1].fields)
    outputs = list(func.params)[len(given) :]
    values = dict(zip(func.params, given, strict=False))
    symbols = {param: value for param, value in values.items() if not tirx.is_buffer_var(param)}
    types = [*(value.ty for value in given), *getattr(call.ty, "fields", [call.ty])]
    for param, ty in zip(func.params, types, strict=True):
        if tirx.is_buffer_var(param):
            pairs = zip(param.shape, ty.shape.values, strict=True)
            symbols |= {own: size for own, size in pairs if isinstance(own, tirx.Var)}
    for buffer, stage in read_stages(func).items():
        values[buffer] = _emit_stage(builder, buffer, stage, values, symbols)
    return relax.Tuple([values[out] for out in outputs]) if len(outputs) > 1 else values[outputs[0]]


def _emit_stage(
    builder: relax.BlockBuilder,
    buffer: Buffer,
    stage: Stage,
    values: dict[Buffer, relax.Expr],
    symbols: dict[tirx.Var, Expr],
) -> relax.Expr:
    how, value = (
        ("", stage.value) if stage.initial is None else (_COMBINERS[type(stage.value)], stage.value.b)
    )
    sources = list(dict.fromkeys(load.source for load in loads_in(value)))

    def term(at: Indices, taps: Indices, *operands: te.Tensor) -> Expr:
        axes = dict(zip((*stage.axes, *stage.reduction_axes), (*at, *taps), strict=True))
        tensors = dict(zip(sources, operands, strict=True))
        return substitute_reads(value, symbols | axes, lambda source, place: tensors[source](*place))

    shape, extents = (
        [fixed(substitute_reads(size, symbols, tirx.BufferLoad)) for size in own]
        for own in (buffer.shape, stage.reduction_sizes)
    )
    return reduce(builder, buffer.name, shape, extents, term, *map(values.get, sources), how=how or "sum")
