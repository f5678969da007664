"""The bytes that a kernel must move, where it reads only a part of a tensor, as a gather or a slice does."""

from __future__ import annotations

import math
from collections import Counter

import tvm
from tvm import relax

from relax_passes.ir.sizes import is_fixed
from targets.vulkan.compiler.fusion.grouping import Group
from targets.vulkan.compiler.kernels.family import dtype_of, shape_of


def bytes_moved(group: Group) -> int | None:
    """The bytes read and written; None if those are all the tensors' bytes; or 0 if only a run can tell."""
    result, anchor = group.root.node.var, group.kernel_anchor
    tensors = [result, *(tensor for operator in group.operators for tensor in operator.tensors)]
    if anchor and anchor.typical_integers():
        return 0
    if not all(is_fixed(*shape_of(tensor)) for tensor in tensors):
        return 0 if any(each.applied and each.applied.formula.is_gather for each in group.operators) else None

    # From the result backwards: each element of an operator needs one element for each of its loads.
    needed = Counter({result: _elements(result)})
    for operator in reversed(group.operators):
        count = min(needed[operator.node.var], _elements(operator.node.var))
        for position, tensor in enumerate(operator.inputs):
            applied = operator.applied
            needed[tensor] += count * applied.formula.load_counts[position] if applied else _elements(tensor)
    if all(needed[tensor] >= _elements(tensor) for tensor in group.tensors):
        return None
    return sum(
        min(needed[tensor], _elements(tensor)) * tvm.DataType(dtype_of(tensor)).itemsize
        for tensor in (*group.tensors, result)
    )


def _elements(tensor: relax.Expr) -> int:
    return math.prod(shape_of(tensor))
