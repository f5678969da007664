"""A pass of your own, written with TVM's pattern language, in a row with ours."""

from collections.abc import Mapping

import numpy as np
import tvm
from tvm import relax
from tvm.relax import dpl

import relax_passes as rp
from targets import vulkan


@relax.transform.function_pass(opt_level=0, name="SquareByMultiplying")
def square_by_multiplying(function: relax.Function, *_: object) -> relax.Function:
    """`power(x, 2)` becomes `x * x`, which needs no logarithm."""
    base, exponent = dpl.wildcard(), dpl.is_const()

    def rewrite(call: relax.Call, matched: Mapping[dpl.DFPattern, relax.Expr]) -> relax.Expr:
        value = matched[exponent].value.numpy()
        return relax.op.multiply(matched[base], matched[base]) if value.ndim == 0 and value == 2 else call

    return dpl.rewrite_call(dpl.is_op("relax.power")(base, exponent), rewrite, function)


def squared_silu() -> tvm.IRModule:
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType([4], "float32"))
    with builder.function("main", [x]):
        with builder.dataflow():
            silu = relax.op.multiply(x, relax.op.sigmoid(x))
            result = builder.emit_output(relax.op.power(silu, relax.const(2.0)))
        builder.emit_func_output(result)
    return builder.get()


def main() -> np.ndarray:
    mod = tvm.transform.Sequential([rp.FuseActivations(), square_by_multiplying])(squared_silu())
    print(mod.script())
    return vulkan.compile(mod)([-1, 0, 1, 2])


if __name__ == "__main__":
    print(main())
