"""`If`, which branches at run time where it must."""

from collections.abc import Sequence

import numpy as np
from tvm import relax
from tvm.ir import Expr, Var

from relax_passes.errors import Error
from relax_passes.frontends.building import build_body
from relax_passes.frontends.onnx.context import NeedsBranches, RanksDiffer
from relax_passes.frontends.onnx.converters.registry import Result, converts
from relax_passes.frontends.onnx.node import Node
from relax_passes.frontends.onnx.values import OnnxValue, dtype_of_value, is_same_array, shape_of_value
from relax_passes.ir.exprs import Size, same_size, shape_of


@converts("If")
def _if(node: Node) -> Result:
    graphs = [node.attrs["then_branch"], node.attrs["else_branch"]]
    builder, context = node.builder, node.context
    if node.is_known(0):
        return node.call_graph(graphs[0 if node.value(0) else 1], [])
    if not context.allows_branches:
        raise NeedsBranches
    condition = node.scalar(0)
    sides: list[list[OnnxValue]] = []

    def branch(holds: Expr) -> Expr:
        def emit_graph() -> Expr:
            sides.append(node.call_graph(graphs[len(sides)], []))
            if not all(isinstance(result, np.ndarray | Expr) for result in sides[-1]):
                context.ask_for(node.input(0))
            return relax.Tuple([context.tensor(result) for result in sides[-1]])

        with context.only_if(holds):
            return build_body(builder, emit_graph, is_dataflow=False)

    bodies = [branch(condition), branch(builder.emit(relax.op.logical_not(condition)))]
    if list(map(dtype_of_value, sides[0])) != list(map(dtype_of_value, sides[1])):
        raise Error("its branches give results of different types")
    pairs = list(zip(*sides, strict=True))
    if any(len(shape_of_value(a)) != len(shape_of_value(b)) for a, b in pairs):
        raise RanksDiffer
    result = builder.emit(relax.If(condition, *bodies))

    def joined(index: int, a: OnnxValue, b: OnnxValue) -> OnnxValue:
        # A size that both sides agree on cannot be one that is defined within either.
        common = [x if same_size(x, y) else None for x, y in zip(*map(shape_of_value, (a, b)), strict=True)]
        return a if is_same_array(a, b) else with_sizes(builder, result[index], common)

    return [joined(index, *pair) for index, pair in enumerate(pairs)]


def with_sizes(builder: relax.BlockBuilder, result: Expr, known: Sequence[Size | None]) -> Expr:
    """A branch's result with the `known` sizes, and a new symbol for each of the others.

    Relax forgets all sizes of a result whose sides differ in one.
    """
    result = builder.emit(result)
    if shape_of(result.ty) is not None:
        return result
    shape = [Var(builder.get_unique_name("size"), "int64") if size is None else size for size in known]
    return builder.match_cast(result, relax.TensorType(shape, result.ty.dtype))
