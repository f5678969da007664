"""Chooses the tensors between kernels that are stored with channels last, padded to whole vectors.

Only the storage changes. Operators keep their own axis order and true channel count, so none needs a
layout rule, and none can read the padding by mistake.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tvm import relax

from targets.vulkan.compiler.fusion.grouping import Group
from targets.vulkan.compiler.kernels.family import shape_of


def choose_packed(groups: Sequence[Group]) -> dict[relax.Var, int]:
    """The channel axis of each tensor to pack: those that convolutions write or read, and what follows."""
    wanted = {tensor: axis for group in groups for tensor, axis in _convolution_inputs(group)}
    inside = {operator.node for group in groups for operator in group.operators}
    packed: dict[relax.Var, int] = {}
    for group in groups:
        node = group.root.node
        anchor = group.kernel_anchor
        inherited = (
            packed[t] for t in group.tensors if t in packed and _same_channels(t, node.var, packed[t])
        )
        wishes = [anchor.channel_axis if anchor else None, wanted.get(node.var), *inherited]
        axis = next((wish for wish in wishes if wish is not None), None)
        if axis is None or not isinstance(shape_of(node.var)[axis], int) or not inside.issuperset(node.users):
            continue
        if any(user.block is not node.block for user in node.users):  # the packed form is local to its block
            continue
        if anchor is None or anchor.can_pack(axis):
            packed[node.var] = axis
    return packed


def _same_channels(a: relax.Expr, b: relax.Expr, axis: int) -> bool:
    shape_a, shape_b = shape_of(a), shape_of(b)
    return len(shape_a) == len(shape_b) and str(shape_a[axis]) == str(shape_b[axis])


def _convolution_inputs(group: Group) -> Iterator[tuple[relax.Expr, int]]:
    anchor = group.kernel_anchor
    if anchor is None or anchor.channel_axis is None:
        return
    pending = anchor.inputs[:1]
    while pending:
        tensor = pending.pop()
        if tensor not in group.maps:
            yield tensor, anchor.channel_axis
            continue
        parts = group.maps[tensor].tensors
        is_join = len(parts) > 1 and all(len(shape_of(part)) == len(anchor.shape) for part in parts)
        pending += [part for part in parts if is_join or _same_channels(part, tensor, anchor.channel_axis)]
