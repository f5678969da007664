"""TVM's lowering of operators to TIR, with our own where TVM's is wrong."""

from collections.abc import Callable

import tvm
import tvm_ffi
from tvm import relax
from tvm.ir import Call, Expr, Op

from relax_passes.ir.rewrite.repeats import RepeatedCalls
from relax_passes.legalize import (
    attention,
    convolution,
    elementwise,
    indexing,
    norms,
    padding,
    pooling,
    reductions,
    reshape,
)

_LOWERINGS = {
    "relax.nn.pad": padding.pad,
    **{f"relax.nn.adaptive_avg_pool{rank}d": pooling.adaptive_avg_pool for rank in (1, 2, 3)},
    **{f"relax.nn.conv{rank}d_transpose": convolution.conv_transpose for rank in (1, 2, 3)},
    "relax.nn.attention": attention.attention,
    "relax.nn.attention_bias": attention.attention,
    "relax.mean": reductions.mean,
    "relax.variance": reductions.variance,
    "relax.std": reductions.variance,
    "relax.max": reductions.extreme,
    "relax.min": reductions.extreme,
    "relax.argmax": reductions.position_of_extreme,
    "relax.argmin": reductions.position_of_extreme,
    "relax.reshape": reshape.reshape,
    "relax.concat": indexing.concat,
    **{f"relax.{name}": elementwise.ordering for name in elementwise.ON_BOOLS},
    **{f"relax.{name}": elementwise.division for name in ("divide", "floor_divide", "mod", "floor_mod")},
    "relax.full": elementwise.full,
    "relax.full_like": elementwise.full,
    "relax.nn.prelu": elementwise.prelu,
    "relax.nn.softplus": elementwise.softplus,
    "relax.nn.layer_norm": norms.layer_norm,
    "relax.nn.instance_norm": norms.instance_norm,
    "relax.nn.rms_norm": norms.rms_norm,
    "relax.take": indexing.take,
    "relax.gather_elements": indexing.gather_elements,
    "relax.gather_nd": indexing.gather_nd,
    "relax.index_tensor": indexing.index_tensor,
    "relax.scatter_elements": indexing.scatter_elements,
    "relax.scatter_nd": indexing.scatter_nd,
    "relax.index_put": indexing.index_put,
    "relax.nn.nll_loss": indexing.nll_loss,
    "relax.builtin.stop_lift_params": lambda _builder, call: call.args[0],
}


def LegalizeOps(keep: Callable[[Call], bool] = lambda _call: False) -> tvm.transform.Pass:
    """Lowers every operator to `call_tir`, except the calls for which `keep` is true."""

    names = [name for name in Op.list_op_names() if name in _LOWERINGS or Op.get(name).get_attr("FLegalize")]

    def run(mod: tvm.IRModule, _context: tvm.transform.PassContext) -> tvm.IRModule:
        repeated = RepeatedCalls()

        def lower(builder: relax.BlockBuilder, call: Call) -> Expr:
            if keep(call):
                return call
            lowering = _LOWERINGS.get(call.op.name) or call.op.get_attr("FLegalize")
            settings = call.op.name, tvm_ffi.StructuralKey([call.attrs, call.ty])
            return repeated.call(settings, list(call.args), lambda: lowering(builder, call))

        return relax.transform.LegalizeOps(dict.fromkeys(names, lower))(mod)

    return tvm.transform.module_pass(run, opt_level=0, name="LegalizeOps")


__all__ = ["LegalizeOps"]
