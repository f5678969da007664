"""The matrix products of a mixture of experts, in which each row meets its own expert's matrix."""

from collections.abc import Sequence

import tvm
from tvm import relax, te, tirx
from tvm.ir import Call, Expr

from relax_passes.ir.compute import (
    Indices,
    Scalar,
    clamped,
    compute,
    dtype,
    emitted,
    int64,
    reduce,
    sizes,
    widened,
)
from relax_passes.ir.exprs import op_name

_ROUTED = "relax_passes.routed_matmul"


def grouped_matmul(builder: relax.BlockBuilder, rows: Expr, matrices: Expr, ends: Expr) -> Expr:
    """`rows[ends[g - 1] : ends[g]] @ matrices[g]` for each group `g`. Rows past the last end give zeros.

    Only the matrices of groups that have rows are read.
    """
    (count, depth), (groups, _, width) = sizes(rows), sizes(matrices)

    def has_ended(at: Indices, taps: Indices, limits: te.Tensor) -> Scalar:
        return (int64(limits(taps[0])) <= at[0]).astype("int32")

    def term(at: Indices, taps: Indices, left: te.Tensor, right: te.Tensor, group: te.Tensor) -> Scalar:
        own = tirx.min(int64(group(at[0])), groups - 1)
        return widened(left(at[0], taps[0])) * widened(right(own, taps[0], at[1]))

    def result(at: Indices, total: te.Tensor, group: te.Tensor) -> Scalar:
        return tirx.Select(group(at[0]) < groups, total(*at).astype(dtype(rows)), tirx.const(0, dtype(rows)))

    group_of_row = reduce(builder, "group_of_row", [count], [groups], has_ended, ends)
    totals = reduce(builder, "grouped_matmul", [count, width], [depth], term, rows, matrices, group_of_row)
    return compute(builder, "grouped_rows", [count, width], result, totals, group_of_row)


def routed_matmul(builder: relax.BlockBuilder, rows: Expr, matrices: Expr, chosen: Expr) -> Expr:
    """`matrices[chosen[token, slot]] @ rows[token, slot]`. A token with one row gives it to every slot.

    The rows need no sorting, and only the chosen matrices are read.
    """
    operands = [emitted(builder, tensor) for tensor in (rows, matrices, chosen)]
    given, depth = (int(sizes(tensor)[2]) for tensor in operands[:2])
    if given != depth:
        raise ValueError(f"the experts take rows of {depth} elements, and are given {given}")
    return builder.emit(routed_call(builder, operands))


def routed_call(builder: relax.BlockBuilder, operands: Sequence[Expr]) -> Call:
    """`routed_matmul` as a call of plain loops. A back end can find their `routed_operands`."""

    def loops(rows: te.Tensor, matrices: te.Tensor, chosen: te.Tensor) -> te.Tensor:
        experts, width, depth = matrices.shape
        k = te.reduce_axis((int64(0), depth), "k")

        def element(token: Scalar, slot: Scalar, column: Scalar) -> Scalar:
            expert = clamped(int64(chosen(token, slot)), 0, experts - 1)
            row = rows(token, int64(0) if int(rows.shape[1]) == 1 else slot, k)
            return te.sum(row * matrices(expert, column, k), k)

        return te.compute([*chosen.shape, width], element, "routed_matmul")

    return builder.call_te(
        loops, *operands, primfunc_name_hint="routed_matmul", primfunc_attrs={_ROUTED: True}
    )


def routed_operands(mod: tvm.IRModule | None, value: Expr) -> list[Expr] | None:
    """The rows, the matrices and the choices, if `value` is a `routed_call`. `mod` holds its function."""
    if op_name(value) != "call_tir" or mod is None or _ROUTED not in mod[value.args[0]].attrs:
        return None
    return list(value.args[1].fields[:3])
