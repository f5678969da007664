"""Joins matmuls of one input by several weights, such as attention's Q, K and V, into one."""

from __future__ import annotations

from collections.abc import Callable

import tvm
from tvm import relax

from relax_passes.ir import provenance
from relax_passes.ir.exprs import substitute
from relax_passes.ir.rewrite import Graph, Node, function_pass
from targets.vulkan.compiler.graph.ahead_of_time import WeightSource, known_ahead
from targets.vulkan.compiler.kernels.family import has_known_layout
from targets.vulkan.compiler.kernels.tir import LANES, divides
from targets.vulkan.device.info import DeviceInfo

# Each slice's reader needs a kernel of its own. More siblings than these belong to a model's repeated layers,
# which would then share no kernels.
_MAX_JOINED = 4

_Known = Callable[[Node], bool]
# Each concatenation by its block and parts, so that layers which share weights share it too.
_Joined = dict[tuple[object, ...], relax.Expr]


def JoinParallelMatmuls(device: DeviceInfo, lift_params: bool) -> tvm.transform.Pass:
    """The pass that joins them.

    Each result becomes a slice of the joint one, which folds into the kernels that read it.
    """

    def edit(_name: str, graph: Graph) -> None:
        is_known = known_ahead(graph, lift_params)
        siblings: dict[object, list[Node]] = {}
        for node in graph.body.nodes():
            if _is_projection(node, is_known) and not WeightSource.of(graph, node.operands[1]).grouping:
                dtypes = (node.dtype, node.operands[1].dtype)
                key = (node.operands[0].expr, node.block, dtypes, _bias(node, is_known) is None)
                siblings.setdefault(key, []).append(node)
        joined: _Joined = {}
        for matmuls in siblings.values():
            if (
                1 < len(matmuls) <= _MAX_JOINED
                and _weight_bytes(matmuls) <= device.max_storage_buffer_bytes // 2
            ):
                _join(graph, matmuls, is_known, joined)

    return function_pass("JoinParallelMatmuls", edit)


def _is_projection(node: Node, is_known: _Known) -> bool:
    if node.op != "matmul" or is_known(node) or not has_known_layout(node.var):
        return False
    weight = node.operands[1]
    shape = weight.shape or []
    return is_known(weight) and len(shape) == 2 and isinstance(shape[0], int) and divides(LANES, shape[1])


def _weight_bytes(matmuls: list[Node]) -> int:
    shapes = [node.operands[1].shape or [] for node in matmuls]
    return sum(rows * columns for rows, columns in shapes) * tvm.DataType(matmuls[0].dtype).itemsize


def _bias(matmul: Node, is_known: _Known) -> tuple[Node, Node] | None:
    """The addition that is the matmul's only reader, and the vector that it adds."""
    if len(matmul.users) != 1:
        return None
    (user,) = matmul.users
    if user.op != "add" or user.block is not matmul.block:
        return None
    vector = user.operands[1 if user.operands[0] is matmul else 0]
    return (user, vector) if is_known(vector) and vector.shape == (matmul.shape or [])[-1:] else None


def _join(graph: Graph, matmuls: list[Node], is_known: _Known, joined: _Joined) -> None:
    first, biases = matmuls[0], [bias for node in matmuls if (bias := _bias(node, is_known))]

    def concatenated(parts: list[Node]) -> relax.Expr:
        key = (first.block, *(part.expr for part in parts))
        if key not in joined:
            copies = [_copy_before(graph, first, part) for part in parts]
            joined[key] = graph.bind_before(first, relax.op.concat(copies, axis=-1))
        return joined[key]

    weights = concatenated([node.operands[1] for node in matmuls])
    joint = relax.op.matmul(first.operands[0].expr, weights, first.attrs.out_dtype)
    if biases:
        joint = relax.op.add(joint, concatenated([vector for _, vector in biases]))
    joint, start = graph.bind_before(first, joint), 0
    additions = [addition for addition, _ in biases]
    provenance.inherit(joint, *(node.var for node in (*matmuls, *additions)))
    for node in additions or matmuls:
        end = start + (node.shape or [])[-1]
        graph.replace(node, relax.op.strided_slice(joint, [node.ndim - 1], [start], [end]))
        provenance.assign(node.var, ())
        start = end


def _copy_before(graph: Graph, place: Node, value: Node) -> relax.Expr:
    """A weight's transform, repeated where the joint matmul can see it. The original falls out of use."""
    if value.block is not place.block:
        return value.expr
    copies = {read.var: _copy_before(graph, place, read) for read in value.reads}
    return graph.bind_before(place, substitute(value.value, copies))
