"""Powers of integers, which a float's `pow` would round."""

from typing import Any

from tvm import relax, tirx
from tvm.ir import Expr

from relax_passes.ir.compute import dtype, emitted, int64, sizes
from relax_passes.ir.multi_dispatch import emit_multi_dispatch
from relax_passes.ir.sizes import broadcast
from relax_passes.ir.statements import assign, for_each, let, repeat, variable, when


def integer_power(builder: relax.BlockBuilder, base: Expr, exponent: Expr) -> Expr:
    """`base` to the power `exponent`: exact for whole exponents, and truncated otherwise."""
    base, exponent = emitted(builder, base), emitted(builder, exponent)
    shape = broadcast(sizes(base), sizes(exponent))
    own = dtype(base)

    def body(bases: Any, exponents: Any, result: Any) -> None:
        with for_each(result.shape) as at:
            x, n = let(bases[tuple(at)]), let(exponents[tuple(at)])
            bits = let(tirx.abs(int64(n)))
            square = variable(x)
            total = variable(tirx.const(1, own))
            with repeat(63) as bit:
                with when((bits >> bit) & 1 > 0):
                    assign(total, [0], total[0] * square[0])
                assign(square, [0], square[0] * square[0])
            with when(int64(n) < 0, tirx.abs(int64(x)) > 1):
                assign(total, [0], 0)
            if "float" in dtype(exponent):
                with when(tirx.floor(n) < n):
                    assign(total, [0], tirx.pow(x.astype("float32"), n.astype("float32")).astype(own))
            assign(result, at, total[0])

    operands = [builder.emit(relax.op.broadcast_to(operand, shape)) for operand in (base, exponent)]
    return emit_multi_dispatch(builder, "integer_power", body, operands, [relax.TensorType(shape, own)])
