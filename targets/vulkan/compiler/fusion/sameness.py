"""Tells which groups have one kernel, as a model's repeated layers do, before any is built."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import tvm
import tvm_ffi
from tvm import relax

from targets.vulkan.compiler.fusion.assembly import GroupKernel


def kernel_key(kernel: GroupKernel) -> Hashable:
    """A key that is equal for groups with the same operators, wiring, types and layouts."""
    group = kernel.group
    tensors = [*kernel.tensors, *(operator.node.var for operator in group.operators)]
    positions = {tensor: position for position, tensor in enumerate(tensors)}

    def described(argument: tvm.ir.Expr) -> Any:
        if isinstance(argument, relax.Tuple):
            return [described(field) for field in argument.fields]
        if isinstance(argument, tvm.ir.GlobalVar):
            return argument.name_hint
        return positions.get(argument, argument)

    calls = [operator.node.value for operator in group.operators]
    return tvm_ffi.StructuralKey(
        [
            len(group.maps),
            [[tensor.ty, kernel.packed_axis_of(tensor)] for tensor in tensors],
            [[call.op, call.attrs, [described(argument) for argument in call.args]] for call in calls],
        ]
    )
