"""Float16 where it saves memory and time, and float32 where range matters.

The operands of matmuls and convolutions are float16, in weights and between kernels. Their sums, and all
other arithmetic, are float32. So norms, softmax, masks and positions neither overflow nor lose digits.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace

import tvm
from tvm import relax

from relax_passes.ir.rewrite import Graph, Node, function_pass
from relax_passes.operators.attention import attention_of, described_call
from targets.vulkan.compiler.graph.ahead_of_time import known_ahead
from targets.vulkan.compiler.graph.products import is_product, is_table_lookup, product_like
from targets.vulkan.compiler.kernels.catalog import find_anchor
from targets.vulkan.compiler.kernels.single_row import is_norm_of_one_row
from targets.vulkan.compiler.weights.weight_range import LARGEST_HALF, check_constants
from targets.vulkan.plan.request import Precision

_NARROW = ("float16", "bfloat16")
_MOVES = {
    *("reshape", "permute_dims", "squeeze", "expand_dims", "flatten", "broadcast_to", "repeat"),
    *("strided_slice", "nn.pad"),
}
# These only select elements of their operands, so rounding commutes with them.
_SELECTIONS = {*_MOVES, "concat", "take", "nn.relu", *(f"nn.max_pool{rank}d" for rank in (1, 2, 3))}
# How far a residual connection is followed, in operators.
_MAX_RESIDUAL_LENGTH = 256
# A matmul with a shorter K is not a layer, and stays float32. Rotary embeddings multiply positions by
# frequencies with one.
_MIN_K = 8


def ChooseHalves(precision: Precision, lift_params: bool) -> tvm.transform.Pass:
    """The pass that gives products float16 operands.

    It applies to those that are float16 already and, if `precision` asks, to the float32 ones too.
    """
    everywhere = precision.multiplies_halves

    def edit(_name: str, graph: Graph) -> None:
        if not everywhere and not any(node.dtype in _NARROW for node in (*graph.params, *graph.body.nodes())):
            return
        is_known = known_ahead(graph, lift_params)
        were_half = _widen(graph, is_known)
        halver = _Halver(graph, is_known)
        # Nothing is lifted out of a branch, so weights there would be cast on every run.
        for node in [node for block in graph.body.blocks for node in block.live_nodes()]:
            is_chosen = (everywhere and node.dtype == "float32") or node in were_half
            if is_chosen and not node.is_removed and not is_known(node):
                halver.rewrite(node)
        if everywhere:
            check_constants(graph, halver.rounded, precision)

    return function_pass("ChooseHalves", edit)


def _widen(graph: Graph, is_known: Callable[[Node], bool]) -> set[Node]:
    """Make every operator compute in float32, and return the products among them that were float16."""
    wide: dict[tuple[relax.Expr, object], relax.Expr] = {}
    products = set()
    # The results that hold more digits than their narrow type would.
    unrounded: set[relax.Expr] = set()

    def widened(place: Node, value: relax.Expr) -> relax.Expr:
        if isinstance(value, relax.Tuple):
            return relax.Tuple([widened(place, field) for field in value.fields])
        if str(getattr(value.ty, "dtype", "")) not in _NARROW or not isinstance(value.ty, relax.TensorType):
            return value
        if (value, place.block) in wide:
            return wide[value, place.block]
        return graph.bind_before(place, relax.op.astype(value, "float32"))

    for node in list(graph.body.nodes()):
        if node.is_removed or not _is_arithmetic(node) or is_known(node):
            continue
        call, multiplies = node.value, is_product(node) or node.op.startswith("nn.attention")
        was_half = multiplies and node.operands[0].dtype == "float16"
        arguments = [widened(node, argument) for argument in call.args]
        if is_product(node) and node.dtype in _NARROW:
            call = product_like(call, arguments[0], arguments[1], "float32")
        else:
            call = relax.Call(call.op, arguments, call.attrs, call.ty_args)
        result = graph.bind_before(node, call)
        if was_half:
            products.add(graph.node_of(result))
        if str(result.ty.dtype) == node.dtype:
            graph.replace(node, result)
        else:
            sources = [wide.get((read.var, node.block)) for read in node.reads]
            is_exact = node.op in _SELECTIONS and unrounded.isdisjoint(sources) and node.op != "nn.pad"
            # All readers must see one value, and some may take the narrow tensor.
            if is_exact or len(node.users) == 1:
                wide[node.var, node.block] = result
            if not is_exact:
                unrounded.add(result)
            graph.replace(node, relax.op.astype(result, node.dtype))
    return products


def _is_arithmetic(node: Node) -> bool:
    """Whether the node computes on narrow floats. An explicit cast to one does not count, and stays."""
    if not isinstance(node.value, relax.Call) or not isinstance(node.var.ty, relax.TensorType) or not node.op:
        return False
    if not node.value.op.get_attr("FLegalize") or node.op.startswith(("builtin.", "memory.", "astype")):
        return False
    return any(read.dtype in _NARROW for read in (*node.operands, *node.reads))


class _Halver:
    def __init__(self, graph: Graph, is_known: Callable[[Node], bool]) -> None:
        self._graph, self._is_known = graph, is_known
        self._halves: dict[tuple[Node, object], relax.Expr] = {}
        self.rounded: list[Node] = []

    def rewrite(self, node: Node) -> None:
        call = node.value
        if _is_layer(node) and all(operand.dtype == "float32" for operand in node.operands):
            rows, weight = node.operands
            # A GEMV multiplies in float32 anyway, and can take over a norm only if no cast lies between.
            is_normed_row = node.op == "matmul" and is_norm_of_one_row(rows.op, rows.value)
            a = rows.expr if is_normed_row else self._half(node, rows)
            self._graph.replace(node, product_like(call, a, self._half(node, weight), "float32"))
        elif is_table_lookup(self._graph, node, self._is_known):
            rows = relax.Call(call.op, [self._half(node, node.operands[0]), call.args[1]], call.attrs)
            self._graph.replace(node, relax.op.astype(rows, "float32"))
        elif self._attention(node) and find_anchor(call, self._graph.builder.get()):
            for operand in self._attention(node)[:3]:
                while self._lets_the_cast_pass(operand):
                    operand = operand.operands[0]
                # The kernel rounds what it loads, so a tensor with other readers can stay as it is.
                if self._is_only_multiplied(operand):
                    self._round_for_all(operand)
            attention, operands = attention_of(self._graph.builder.get(), node.value)  # type: ignore[misc]
            halved = replace(attention, multiplies_halves=True)
            self._graph.replace(node, described_call(self._graph.builder, halved, operands))

    def _attention(self, node: Node) -> list[Node]:
        """The node's operands if it is attention, and otherwise none."""
        is_candidate = node.op == "call_tir" or node.op.startswith("nn.attention")
        found = attention_of(self._graph.builder.get(), node.value) if is_candidate else None
        return list(map(self._graph.node_of, found[1])) if found else []

    def _half(self, place: Node, value: Node) -> relax.Expr:
        """`value` as float16.

        The cast goes before any moves, so that they still fold into the product's loads.
        """
        key = (value, place.block)
        if key not in self._halves:
            if self._lets_the_cast_pass(value) and value.block is place.block:
                call = value.value
                half = relax.Call(call.op, [self._half(place, value.operands[0]), *call.args[1:]], call.attrs)
            else:
                self.rounded.append(value)
                if value.block is place.block and self._may_round_for_all(value):
                    self._round_for_all(value)
                is_widened = _is_widened_half(value) and value.block is place.block
                half = value.operands[0].expr if is_widened else relax.op.astype(value.expr, "float16")
            self._halves[key] = self._graph.bind_before(place, half)
        return self._halves[key]

    def _may_round_for_all(self, value: Node) -> bool:
        """Whether every reader rounds the value anyway, or adds it to a result of the rounded value."""
        others = {user for user in value.users if not self._all_round([(user, value)])}
        if any(user.op != "add" for user in others):
            return False
        pending = deque(user for user in value.users if user not in others)
        seen = set(pending)
        while others and pending and len(seen) < _MAX_RESIDUAL_LENGTH:
            following = [user for user in pending.popleft().users if user not in seen]
            others.difference_update(following)
            seen.update(following)
            pending += following
        return not others

    def _round_for_all(self, value: Node) -> None:
        """Round the value for all its readers, so that it is stored once."""
        is_computed = isinstance(value.value, relax.Call) and value.op != "match_cast" and value.is_pure
        is_own = is_computed and not value.op.endswith("inplace") and not self._is_known(value)
        if is_own and value.dtype == "float32" and not _is_widened_half(value):
            self._graph.replace(value, relax.op.astype(relax.op.astype(value.value, "float16"), "float32"))

    def _lets_the_cast_pass(self, node: Node) -> bool:
        """Whether a cast may move above this node.

        It may not pass a slice whose source has other parts that may need their range, nor a large pad value.
        """
        if node.op == "strided_slice":
            return self._is_only_multiplied(node.operands[0])
        if node.op == "nn.pad":
            return abs(node.attrs.pad_value) <= LARGEST_HALF or math.isinf(node.attrs.pad_value)
        return node.op in _MOVES

    def _is_only_multiplied(self, node: Node) -> bool:
        return _is_widened_half(node) or self._all_round([(user, node) for user in node.users])

    def _all_round(self, reads: list[tuple[Node, Node]]) -> bool:
        """Whether each user rounds its value, or only passes it on to others that do."""
        followed = set()
        while reads:
            user, value = reads.pop()
            if operands := self._attention(user):
                if value in operands[3:]:
                    return False
            elif _is_layer(user) or (user.op == "astype" and user.dtype == "float16") or user in followed:
                continue
            elif user.op in _SELECTIONS or isinstance(user.value, relax.Tuple) and user.op != "result":
                followed.add(user)
                reads += [(reader, user) for reader in user.users]
            else:
                return False
        return True


def _is_layer(node: Node) -> bool:
    if not is_product(node):
        return False
    k_size = (node.operands[0].shape or [0])[-1]
    return node.op != "matmul" or not isinstance(k_size, int) or k_size >= _MIN_K


def _is_widened_half(value: Node) -> bool:
    return value.op == "astype" and value.operands[0].dtype == "float16"
