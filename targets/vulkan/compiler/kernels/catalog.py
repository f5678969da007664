"""Which family takes which Relax operator. A family may decline; the operator is then legalized."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tvm
from tvm import relax

from relax_passes.ir.exprs import op_name
from relax_passes.operators.attention import attention_of
from relax_passes.operators.grouped_matmul import routed_operands
from targets.vulkan.compiler.kernels.attention.anchor import FusedAttention
from targets.vulkan.compiler.kernels.convolution import Convolution, TransposedConvolution
from targets.vulkan.compiler.kernels.family import Anchor, dtype_of, has_known_layout
from targets.vulkan.compiler.kernels.matmul import Matmul
from targets.vulkan.compiler.kernels.norms import GroupNorm, Norm, Softmax
from targets.vulkan.compiler.kernels.routed_matmul import RoutedMatmul
from targets.vulkan.compiler.kernels.winograd import PLACEHOLDER, Winograd

_FAMILIES: dict[str, Callable[[relax.Call], Anchor[Any] | None]] = {
    "matmul": Matmul.match,
    **{f"nn.conv{rank}d": Convolution.match for rank in (1, 2, 3)},
    **{f"nn.conv{rank}d_transpose": TransposedConvolution.match for rank in (1, 2, 3)},
    "nn.softmax": Softmax,
    "nn.log_softmax": Softmax,
    "nn.layer_norm": Norm,
    "nn.rms_norm": Norm,
    "nn.instance_norm": Norm,
    "nn.group_norm": GroupNorm.match,
}
_DTYPES = ("float16", "float32", "float64", "int32", "int64")


def find_anchor(value: relax.Expr, mod: tvm.IRModule | None = None) -> Anchor[Any] | None:
    """The anchor of the family that takes `value`, if any.

    `mod` is needed to recognize an operator that calls a TIR function.
    """
    if op_name(value) == "call_dps_packed":
        return Winograd(value) if getattr(value.args[0], "global_symbol", "") == PLACEHOLDER else None
    if routed := routed_operands(mod, value):
        return RoutedMatmul(value, routed)
    match = _FAMILIES.get(op_name(value))
    attention = attention_of(mod, value)
    if not (match or attention) or not has_known_layout(value) or dtype_of(value) not in _DTYPES:
        return None
    if not all(map(has_known_layout, attention[1] if attention else value.args)):
        return None
    return match(value) if match else FusedAttention.match(value, *attention)  # type: ignore[misc]
