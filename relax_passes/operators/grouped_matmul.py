"""The matrix products of a mixture of experts, in which each row meets its own expert's matrix."""

from tvm import relax, te, tirx
from tvm.ir import Expr

from relax_passes.ir.compute import Indices, Scalar, compute, dtype, emitted, int64, reduce, sizes, widened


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
    rows = emitted(builder, rows)
    (count, slots), (groups, width, depth) = sizes(chosen), sizes(matrices)
    is_shared = int(sizes(rows)[1]) == 1
    if int(sizes(rows)[2]) != int(depth):
        raise ValueError(f"the experts take rows of {depth} elements, and are given {sizes(rows)[2]}")

    def term(at: Indices, taps: Indices, left: te.Tensor, right: te.Tensor, choice: te.Tensor) -> Scalar:
        token, slot, column = at
        own = tirx.min(int64(choice(token, slot)), groups - 1)
        return left(token, int64(0) if is_shared else slot, taps[0]) * right(own, column, taps[0])

    return reduce(builder, "routed_matmul", [count, slots, width], [depth], term, rows, matrices, chosen)
