"""TVM's lowering of operators to TIR, with our own where TVM's is wrong."""

from collections.abc import Sequence

import tvm
from tvm import relax

from relax_passes.legalize import elementwise, norms, padding

_LOWERINGS = {
    "relax.nn.pad": padding.pad,
    "relax.nn.prelu": elementwise.prelu,
    "relax.nn.softplus": elementwise.softplus,
    "relax.nn.layer_norm": norms.layer_norm,
    "relax.nn.instance_norm": norms.instance_norm,
    "relax.nn.rms_norm": norms.rms_norm,
    "relax.builtin.stop_lift_params": lambda _builder, call: call.args[0],
}


def LegalizeOps(skip_ops: Sequence[str] = ()) -> tvm.transform.Pass:
    """Lowers every operator to `call_tir`, except `skip_ops` (full names, such as "relax.matmul")."""
    lowerings = {name: lower for name, lower in _LOWERINGS.items() if name not in skip_ops}
    return relax.transform.LegalizeOps(lowerings, skip_ops=list(skip_ops))


__all__ = ["LegalizeOps"]
