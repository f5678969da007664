"""Multi-dispatch operators: those whose steps depend on each other, written once for any target.

Such an operator is TIR in which each `for_each` is a parallel loop. LLVM runs it as it stands. A GPU back end
makes a dispatch of each, and leaves what is around them to the host, which must therefore read no tensor.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, s_tir, tirx
from tvm.ir import Expr, Var
from tvm.script.ir_builder import IRBuilder
from tvm.script.ir_builder import tirx as T

from relax_passes.ir.exprs import substitute
from relax_passes.ir.statements import Buffer

# The attribute that marks a multi-dispatch operator's function.
MULTI_DISPATCH = "relax_passes.program"
# The attribute of one whose first loop only carries its first input over to its output, and whose other loops
# update the output without reading that input. The loop can be skipped where the two are one tensor.
CARRIES_OVER = "relax_passes.carries_over"
_OPAQUE_TO_FUSE_OPS = 8


def emit_multi_dispatch(
    builder: relax.BlockBuilder,
    name: str,
    body: Callable[..., None],
    inputs: Sequence[Expr],
    outputs: Sequence[relax.TensorType],
) -> Expr:
    """Emit a multi-dispatch operator.

    `body` takes a buffer for each input and output, and may use the caller's symbolic sizes.
    """
    inputs = [builder.normalize(tensor) for tensor in inputs]
    return builder.emit(multi_dispatch_call(builder, name, body, inputs, outputs), name)


def multi_dispatch_call(
    builder: relax.BlockBuilder,
    name: str,
    body: Callable[..., None],
    inputs: Sequence[Expr],
    outputs: Sequence[relax.TensorType],
    updated: Sequence[int] = (),
    *,
    carries_over: bool = False,
) -> Expr:
    """The unbound call of a multi-dispatch operator.

    The inputs at `updated` are written in place, and come first in the result.
    """
    given = [_declare(f"input{i}", tensor.ty) for i, tensor in enumerate(inputs)]
    results = [_declare(f"output{i}", ty) for i, ty in enumerate(outputs)]
    func, scalars = function_of(written(lambda: body(*given, *results)), given, results)
    types = [*(inputs[i].ty for i in updated), *outputs]
    func = func.with_attr(CARRIES_OVER, True) if carries_over else func
    callee = builder.add_func(func.with_attr(MULTI_DISPATCH, True), name)
    if updated:
        return relax.op.call_tir_inplace(callee, [*inputs, *scalars], [*updated, *[-1] * len(outputs)], types)
    return relax.call_tir(callee, [*inputs, *scalars], types if len(types) > 1 else types[0])


def _declare(name: str, ty: relax.TensorType) -> Buffer:
    return tirx.decl_buffer(list(ty.shape.values), str(ty.dtype), name, layout=None)


def written(write: Callable[[], None]) -> tirx.Stmt:
    """The statements that `write` emits."""
    # TVM's passes are quick on rolled loops, so unrolling is left to the code generator.
    with IRBuilder() as builder, T.prim_func(s_tir=True), T.attr(0, "pragma_unroll_explicit", 0):
        write()
    return tvm_ffi.structural_map(builder.get().body, (tirx.SeqStmt, _keeping_scratch))


def _keeping_scratch(sequence: tirx.SeqStmt) -> tirx.Stmt:
    """Add a dummy use of each temporary at the end of its sequence, to keep its storage alive.

    TVM sees no use through a view, so a temporary that is read through one would be overwritten in place by
    the next. TVM drops the dummy uses later.
    """
    buffers = [statement.buffer for statement in sequence.seq if isinstance(statement, tirx.AllocBuffer)]
    uses = [tirx.call_pure_extern("int32", "keep", b.data) for b in buffers if b.scope() != "local"]
    return tirx.SeqStmt([*sequence.seq, *map(tirx.Evaluate, uses)]) if uses else sequence


def symbols_of(body: tirx.Stmt, buffers: Sequence[Buffer]) -> tuple[list[Var], list[Var]]:
    """The symbolic sizes that can be read off the buffers' shapes, and those that must be passed."""
    sizes = [size for buffer in buffers for size in buffer.shape]
    from_shapes = [size for size in sizes if isinstance(size, Var)]
    # TVM would take a size that is first met in a temporary's shape for defined there.
    tvm_ffi.structural_walk(
        body, (tirx.AllocBuffer, lambda allocation: sizes.extend(allocation.buffer.shape))
    )
    free = tirx.analysis.undefined_vars(tirx.stmt_seq(*sizes, body), from_shapes)
    return from_shapes, [variable for variable in free if tvm.ir.is_prim_var(variable)]


def function_of(
    body: tirx.Stmt, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
) -> tuple[tirx.PrimFunc, list[Expr]]:
    """A function that TVM neither fuses nor schedules, and the scalars between its inputs and outputs."""
    (body, inputs, outputs), meanings = _with_plain_sizes(body, inputs, outputs)
    from_shapes, scalars = symbols_of(body, [*inputs, *outputs])
    root = s_tir.SBlockRealize([], True, s_tir.SBlock([], [], [], "root", body))
    func = tirx.PrimFunc([*inputs, *scalars, *outputs], root, tvm.ir.TupleType([]))
    # A function may not share its symbols with the caller.
    own = {symbol: Var(symbol.name, symbol.ty) for symbol in (*from_shapes, *scalars)}
    attributes = {
        "s_tir": True,
        "tirx.noalias": True,
        "tirx.is_scheduled": True,
        "op_pattern": _OPAQUE_TO_FUSE_OPS,
    }
    func = tvm_ffi.structural_map(func, (Var, lambda symbol: own.get(symbol, symbol)))
    return func.with_attrs(attributes), [meanings.get(scalar, scalar) for scalar in scalars]


def _with_plain_sizes(
    body: tirx.Stmt, inputs: Sequence[Buffer], outputs: Sequence[Buffer]
) -> tuple[Any, dict[Var, Expr]]:
    """Replace each division, min or max of sizes by a scalar that the caller computes.

    TVM's simplifier takes very long over them.
    """
    from_shapes, scalars = symbols_of(body, [*inputs, *outputs])
    sizes, parts = {*from_shapes, *scalars}, [body, list(inputs), list(outputs)]
    names: dict[tvm_ffi.StructuralKey, Var] = {}
    meanings: dict[Var, Expr] = {}

    def name(expr: Expr) -> Expr:
        used = tirx.analysis.undefined_vars(expr)
        if str(expr.ty) != "int64" or not all(symbol in sizes or symbol in meanings for symbol in used):
            return expr
        symbol = names.setdefault(tvm_ffi.StructuralKey(expr), Var("size", "int64"))
        meanings[symbol] = substitute(expr, meanings)
        return symbol

    kinds = (tirx.FloorDiv, tirx.FloorMod, tirx.Min, tirx.Max)
    return (tvm_ffi.structural_map(parts, (kinds, name)) if sizes else parts), meanings
