"""Divides a function's operators into groups, each of which becomes one kernel."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import tvm
from tvm import relax, tirx

from relax_passes.ir.rewrite import Graph, Node
from targets.vulkan.compiler.kernels.attention.anchor import FusedAttention
from targets.vulkan.compiler.kernels.catalog import find_anchor
from targets.vulkan.compiler.kernels.family import Anchor, dtype_of, has_known_layout, shape_of
from targets.vulkan.compiler.kernels.formula import Applied, Formula, operator_name
from targets.vulkan.compiler.kernels.gemm.anchor import GemmAnchor
from targets.vulkan.compiler.kernels.long_reduction import LongReduction
from targets.vulkan.compiler.kernels.scenario import SizeHints
from targets.vulkan.compiler.kernels.single_row import SingleRowMatmul, is_norm_of_one_row
from targets.vulkan.compiler.kernels.tir import ceil_div
from targets.vulkan.compiler.kernels.window import WindowReduction
from targets.vulkan.compiler.spirv.translator.pages import page_bytes
from targets.vulkan.compiler.weights.encodings import ZERO_PADDED_SHAPE
from targets.vulkan.device.info import DeviceInfo

# Index expressions can triple with each map, as a reflect pad's do.
_MAX_MAP_CHAIN_LENGTH = 6
_MAX_INPUTS_PER_MAP = 4
_MAX_MEMBERS = 64
_GATE_SLICES = 2
_WITHOUT_KERNEL = ("param", "tuple_item", "match_cast")
# A longer kernel would lose more by converting in its main loop than a dispatch costs.
_SHORT_KERNEL_FLOPS = 1 << 30


@dataclass(eq=False)
class Operator:
    """A binding that a family can compute: as an anchor, or else by its formula."""

    node: Node
    name: str
    anchor: Anchor[Any] | None = None
    applied: Applied | None = None
    func: tirx.PrimFunc | None = None

    @property
    def inputs(self) -> list[relax.Expr]:
        source = self.anchor or self.applied
        assert source is not None
        return list(source.inputs)

    @property
    def tensors(self) -> list[relax.Expr]:
        return [tensor for tensor in self.inputs if not is_immediate(tensor)]

    @property
    def as_single_row(self) -> SingleRowMatmul | None:
        return SingleRowMatmul.of(self.anchor, self.node.value)

    def reads_pointwise(self, tensor: relax.Var) -> bool:
        if self.applied is None:
            return False
        positions = {i for i, given in enumerate(self.inputs) if given.same_as(tensor)}
        return positions <= self.applied.formula.pointwise_inputs


@dataclass(eq=False)
class Group:
    """At most one anchor, the index maps before it, and the elementwise operators after it."""

    root: Operator
    anchor: Operator | None = None
    # The epilogue: operators computed at the result's own indices, in order of execution.
    members: list[Operator] = field(default_factory=list)
    # The index maps, which are folded into the loads that read them.
    maps: dict[relax.Var, Operator] = field(default_factory=dict)
    # What a single row's matmul takes over: the norm of its row, and the slices of its result that the
    # epilogue combines.
    norm: Operator | None = None
    slices: list[Operator] = field(default_factory=list)
    # What the kernel binds besides its result.
    tensors: dict[relax.Expr, None] = field(default_factory=dict)

    @property
    def kernel_anchor(self) -> Anchor[Any] | None:
        """The anchor, as its kernel family sees it."""
        return self.anchor.anchor if self.anchor else None

    @property
    def operators(self) -> list[Operator]:
        computing = [self.norm, self.anchor, *self.slices, *self.members]
        return [*reversed(self.maps.values()), *filter(None, computing)]


def is_immediate(tensor: relax.Expr) -> bool:
    """Whether the tensor is a constant of one element, which is written into the kernel's code."""
    is_constant = isinstance(tensor, tvm.ir.GenericConst) and str(tensor.ty.dtype) != "bfloat16"
    return is_constant and all(size == 1 for size in shape_of(tensor))


def find_groups(mod: tvm.IRModule, graph: Graph, device: DeviceInfo, hints: SizeHints) -> list[Group]:
    """The groups, in order of execution. Bindings that no family can compute are in none."""
    read_formula = cache(lambda gvar: Formula.read(mod[gvar]))

    def classify(node: Node) -> Operator | None:
        if anchor := find_anchor(node.value, mod):
            is_placeholder = node.op in ("call_dps_packed", "call_tir")
            return Operator(node, anchor.family if is_placeholder else node.op.removeprefix("nn."), anchor)
        if node.op != "call_tir" or not has_known_layout(node.value):
            return None
        gvar, arguments = node.value.args
        if not isinstance(mod[gvar], tirx.PrimFunc) or (formula := read_formula(gvar)) is None:
            return None
        if not all(tvm.ir.is_prim_expr(given) or has_known_layout(given) for given in arguments.fields):
            return None
        applied = Applied.at(node.value, mod[gvar], formula)
        name = operator_name(gvar.name_hint)
        if formula.reduction is None:
            return Operator(node, name, applied=applied, func=mod[gvar])
        window = WindowReduction.match(node.value, applied) or LongReduction.match(node.value, applied)
        return Operator(node, name, window) if window else None

    grouper = _Grouper(device, hints)
    for node in reversed(list(graph.body.nodes())):
        if node.var is not None and node.op != "match_cast" and (operator := classify(node)):
            grouper.place(operator)
    return grouper.groups[::-1]


class _Grouper:
    """Places operators last to first, so that each knows all its readers and a group has one result."""

    def __init__(self, device: DeviceInfo, hints: SizeHints) -> None:
        self.groups: list[Group] = []
        self._device, self._hints = device, hints
        self._pages: dict[relax.Expr, int] = {}
        self._operators: dict[Node, Operator] = {}
        self._member_of: dict[Node, Group] = {}
        self._read_by: dict[relax.Expr, dict[Group, None]] = {}
        self._chain_length: dict[Node, int] = {}
        # The matrix products, and the index maps that are folded into their loads.
        self._in_main_loop: set[Node] = set()

    def place(self, operator: Operator) -> None:
        node = operator.node
        stays_inside = bool(node.users) and all(
            user in self._operators and user.block is node.block and user.region == node.region
            for user in node.users
        )
        readers = list(self._read_by.get(node.var, ()))
        may_vanish = stays_inside and all(self._has_room(group, operator) for group in readers)
        self._operators[node] = operator
        if may_vanish and len(readers) == 1 and self._may_join(readers[0], operator):
            self._join(readers[0], operator)
        elif may_vanish and len(readers) == 1 and (starts := self._slice_starts(readers[0], operator)):
            self._join_by_slices(readers[0], operator, starts)
        elif may_vanish and self._may_absorb_norm(readers, operator):
            for group in readers:
                self._absorb_norm(group, operator)
        elif may_vanish and self._may_inline(operator, readers):
            for group in readers:
                group.maps[node.var] = operator
                self._bind_inputs(group, operator)
        else:
            self.groups.append(Group(operator))
            self._join(self.groups[-1], operator)

    def _has_room(self, group: Group, operator: Operator) -> bool:
        before = sum(map(self._pages_of, group.tensors))
        after = sum(map(self._pages_of, {*group.tensors, *operator.tensors} - {operator.node.var}))
        return after <= max(self._device.max_storage_buffers - self._pages_of(group.root.node.var), before)

    def _pages_of(self, tensor: relax.Expr) -> int:
        """The bindings that a tensor takes at its typical size."""
        if tensor not in self._pages:
            size = math.prod(map(self._hints.of, shape_of(tensor))) * tvm.DataType(dtype_of(tensor)).itemsize
            is_large = size > self._device.max_storage_buffer_bytes
            self._pages[tensor] = ceil_div(size, page_bytes(self._device)) if is_large else 1
        return self._pages[tensor]

    def _may_join(self, group: Group, operator: Operator) -> bool:
        node = operator.node
        if (operator.anchor and group.anchor) or len(group.members) >= _MAX_MEMBERS:
            return False
        return all(
            self._member_of.get(user) is group and self._operators[user].reads_pointwise(node.var)
            for user in node.users
        )

    def _slice_starts(self, group: Group, matmul: Operator) -> dict[Operator, int]:
        """The first column of each slice, if the group reads a single row's product as a gate does."""
        users = matmul.node.users
        if group.anchor or len(users) != _GATE_SLICES or not matmul.as_single_row:
            return {}
        if any(self._member_of.get(user) is not group for user in users):
            return {}
        applied = {member: member.applied for member in group.members if member.node in users}
        starts = {member: each.slice_start() for member, each in applied.items() if each}
        known = {member: start for member, start in starts.items() if start is not None}
        return known if len(known) == len(users) else {}

    def _join_by_slices(self, group: Group, matmul: Operator, starts: dict[Operator, int]) -> None:
        assert matmul.as_single_row is not None
        width = shape_of(group.root.node.var)[-1]
        matmul.anchor = matmul.as_single_row.with_slices(list(starts.values()), width)
        group.slices = list(starts)
        group.members = [member for member in group.members if member not in starts]
        self._join(group, matmul)

    def _may_absorb_norm(self, readers: list[Group], norm: Operator) -> bool:
        node = norm.node
        matmuls = {group.anchor.node for group in readers if group.anchor and group.anchor.as_single_row}
        return is_norm_of_one_row(node.op, node.value) and all(
            user in matmuls and user.operands[1] is not node for user in node.users
        )

    def _absorb_norm(self, group: Group, norm: Operator) -> None:
        assert group.anchor is not None and group.anchor.as_single_row is not None
        group.anchor.anchor = group.anchor.as_single_row.with_norm(norm.node.value)
        group.norm = norm
        self._in_main_loop.add(norm.node)
        self._bind_inputs(group, norm)

    def _may_inline(self, operator: Operator, readers: list[Group]) -> bool:
        node = operator.node
        length = 1 + max(self._chain_length.get(user, 0) for user in node.users)
        if operator.applied is None or operator.func is None:
            return False
        # Unpacking may dequantize. It is still cheaper in the loads than the weight would be in memory.
        is_map = operator.applied.formula.is_index_map or ZERO_PADDED_SHAPE in operator.func.attrs
        is_map = is_map or self._is_lone_cast(operator, readers)
        if not is_map or length > _MAX_MAP_CHAIN_LENGTH or len(operator.tensors) > _MAX_INPUTS_PER_MAP:
            return False
        if any(user in self._in_main_loop for user in node.users):
            # A product loads each element many times, so one pass through memory is far cheaper.
            if operator.applied.formula.divides_by_symbol:
                return False
            self._in_main_loop.add(node)
        # Each load through a concatenation reads all its parts, so those count double.
        self._chain_length[node] = length + 2 * (len(operator.tensors) > 1)
        return True

    def _is_lone_cast(self, operator: Operator, readers: list[Group]) -> bool:
        """Whether this is a cast that no earlier kernel can fuse, and is cheaper in loads than alone."""
        if operator.name != "cast":
            return False
        sources = [read for read in operator.node.reads if read.var is not None]
        has_own_producer = all(read.op not in _WITHOUT_KERNEL and len(read.users) == 1 for read in sources)
        anchors = [group.kernel_anchor for group in readers]
        # Before a convolution, the cast's kernel also packs the channels.
        return not has_own_producer and all(
            anchor and anchor.channel_axis is None and self._hints.of(anchor.flops) <= _SHORT_KERNEL_FLOPS
            for anchor in anchors
        )

    def _join(self, group: Group, operator: Operator) -> None:
        if operator.anchor:
            group.anchor = operator
            if isinstance(operator.anchor, GemmAnchor | FusedAttention):
                self._in_main_loop.add(operator.node)
        else:
            group.members.insert(0, operator)
            self._member_of[operator.node] = group
        self._bind_inputs(group, operator)

    def _bind_inputs(self, group: Group, operator: Operator) -> None:
        group.tensors.pop(operator.node.var, None)
        for tensor in operator.tensors:
            group.tensors[tensor] = None
            self._read_by.setdefault(tensor, {})[group] = None
