"""Adds the barrier that TVM's scan kernels leave out.

They update shared memory in place, `if c: s[i] += s[i - d]`, trusting 32 threads to read before any of
them writes. Vulkan promises no such lockstep.
"""

from __future__ import annotations

from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from relax_passes.ir.exprs import op_name
from relax_passes.ir.search import find_all
from targets.vulkan.compiler.spirv.translator.interface import element_type


def separate_reads_from_writes(func: tirx.PrimFunc) -> tirx.PrimFunc:
    def visit_sequence(sequence: tirx.SeqStmt, mutator: Any) -> tirx.Stmt:
        statements: list[tirx.Stmt] = []
        for statement in sequence.seq:
            # Following a barrier shows that all threads get here.
            if statements and _is_barrier(statements[-1]) and _reads_a_neighbour(statement):
                store, condition = statement.then_case, statement.condition
                value = tirx.Var("before_barrier", store.value.ty)
                zero = tirx.const(0, element_type(value.ty)[0]).astype(str(value.ty))
                read = tirx.if_then_else(condition, store.value, zero)
                write = tirx.IfThenElse(condition, tirx.BufferStore(store.buffer, value, store.indices), None)
                statements += [tirx.Bind(value, read), statements[-1], write]
            else:
                statements.append(mutator.mutate(statement))
        return tirx.SeqStmt(statements)

    def visit_attribute(attribute: tirx.AttrStmt, mutator: Any) -> tirx.Stmt:
        # In TVM's tree reductions, no thread reads what another writes in the same round.
        return attribute if attribute.attr_key == "reduce_scope" else mutator.default_mutate(attribute)

    visitors = [(tirx.SeqStmt, visit_sequence), (tirx.AttrStmt, visit_attribute)]
    return func.with_body(tvm_ffi.structural_mutate(func.body, visitors))


def _is_barrier(statement: tirx.Stmt) -> bool:
    return isinstance(statement, tirx.Evaluate) and op_name(statement.value) == "tirx.tvm_storage_sync"


def _reads_a_neighbour(statement: tirx.Stmt) -> bool:
    if not isinstance(statement, tirx.IfThenElse) or statement.else_case is not None:
        return False
    store = statement.then_case
    if not isinstance(store, tirx.BufferStore) or not store.buffer.scope().startswith("shared"):
        return False
    return any(
        load.source.same_as(store.buffer) and not tvm_ffi.structural_equal(load.indices, store.indices)
        for load in find_all(store.value, tvm.ir.TensorLoad)
    )
