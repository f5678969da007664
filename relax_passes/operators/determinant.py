"""Determinants, by Gaussian elimination with row pivoting."""

from typing import Any

from tvm import relax, tirx
from tvm.ir import Expr

from relax_passes.ir.compute import converted, dtype, emitted, int64, sizes, wide_type
from relax_passes.ir.multi_dispatch import emit_multi_dispatch
from relax_passes.ir.statements import assign, for_each, let, repeat, scratch, variable, when


def determinant(builder: relax.BlockBuilder, data: Expr) -> Expr:
    """The determinants of the square matrices on the last two axes."""
    data = emitted(builder, data)
    batch = sizes(data)[:-2]
    real = wide_type(dtype(data))

    def body(source: Any, result: Any) -> None:
        size, matrix = source.shape[-1], scratch(source.shape, real)
        with for_each(source.shape) as at:
            assign(matrix, at, source[tuple(at)].astype(real))
        with for_each(result.shape) as at:
            assign(result, at, tirx.const(1, real))
        with repeat(size) as k:
            with for_each(result.shape) as at:
                best = variable(int64(k))
                with repeat(size) as row, when(row > k):
                    is_larger = tirx.abs(matrix[(*at, row, k)]) > tirx.abs(matrix[(*at, best[0], k)])
                    assign(best, [0], tirx.Select(is_larger, row, best[0]))
                with repeat(size) as column:
                    displaced = let(matrix[(*at, k, column)])
                    assign(matrix, [*at, k, column], matrix[(*at, best[0], column)])
                    assign(matrix, [*at, best[0], column], displaced)
                value = result[tuple(at)] * matrix[(*at, k, k)]
                assign(result, at, tirx.Select(best[0] > k, -value, value))
            with for_each(source.shape) as (*at, row, column), when(tirx.all(row > k, column > k)):
                pivot = let(matrix[(*at, k, k)])
                with when(tirx.abs(pivot) > 0):
                    change = matrix[(*at, row, k)] / pivot * matrix[(*at, k, column)]
                    assign(matrix, [*at, row, column], matrix[(*at, row, column)] - change)

    result = emit_multi_dispatch(builder, "determinant", body, [data], [relax.TensorType(batch, real)])
    return converted(builder, result, dtype(data))
