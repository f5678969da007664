"""An `If` whose branches give different ranks, as exporters write `squeeze` of a symbolic size.

A tensor has one rank, so the nodes that follow move into both branches, up to where the ranks agree again.
"""

from collections import ChainMap
from collections.abc import Callable, Iterator, MutableMapping, Sequence

import numpy as np
import onnx
from onnx import helper
from tvm import tirx
from tvm.ir import Expr

from relax_passes.errors import Error, InternalError
from relax_passes.frontends import NeedsShapes, NeedsValues
from relax_passes.frontends.building import discarding
from relax_passes.frontends.onnx.context import Context
from relax_passes.frontends.onnx.model import node_name
from relax_passes.frontends.onnx.values import OnnxValue, is_same_array, shape_of_value
from relax_passes.ir.compute import elementwise
from relax_passes.ir.run_time import refuse_any

_Values = MutableMapping[str, OnnxValue]
# It converts the first of some nodes, or more, into the values, and gives how many.
Step = Callable[[Sequence[onnx.NodeProto], _Values], int]


def convert_until_ranks_agree(
    context: Context, step: Step, nodes: Sequence[onnx.NodeProto], values: _Values, outputs: Sequence[str]
) -> int:
    """Convert the `If` that `nodes` start with, and as many of the others as it takes. It gives the count."""
    branch, condition = nodes[0], values[nodes[0].input[0]]
    last_read = {name: index for index, node in enumerate(nodes) for name in _names_read(node)}
    last_read |= dict.fromkeys(outputs, len(nodes))

    def live(count: int) -> list[str]:
        return [
            name for node in nodes[:count] for name in node.output if last_read.get(name, 0) >= count and name
        ]

    def take(holds: bool, into: _Values) -> None:
        decided: _Values = {branch.input[0]: np.array(holds)}
        step([branch], ChainMap(decided, into))
        into.update({name: decided[name] for name in branch.output})

    # A trial follows both sides in step.
    sides: list[_Values] = [ChainMap({}, values), ChainMap({}, values)]
    counts, failure = [1, 1], None
    with discarding(context.builder), context.only_if(context.tensor(np.array(True))):
        take(True, sides[0])
        take(False, sides[1])
        while counts[0] != counts[1] or not _agree(sides, live(counts[0]), counts[0] == len(nodes)):
            behind = int(counts[1] < counts[0])
            if counts[behind] == len(nodes):
                context.ask_for(condition)
                context.ask_for_shapes()
                raise Error(
                    f"the branches of the node '{node_name(branch)}' (If) give outputs of different ranks, "
                    "and data chooses between them. Reshape them to one rank"
                )
            try:
                counts[behind] += step(nodes[counts[behind] :], sides[behind])
            except (InternalError, NeedsShapes, NeedsValues):
                raise
            except Error as error:
                failure = behind, error
                break
    if failure:
        # The model fails on that side, so the other is the only one to compile.
        holds = failure[0] == 1
        flag = context.tensor(condition)
        is_other = elementwise(context.builder, "check", tirx.Not if holds else lambda x: x, flag)
        message = f"These inputs take a branch of the node '{node_name(branch)}' after which we {failure[1]}"
        refuse_any(context.builder, is_other, message)
        take(holds, values)
        return 1
    step([_extended(branch, nodes[1 : counts[0]], live(counts[0]))], values)
    return counts[0]


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        yield from (output.name for output in attribute.g.output)
        for inner in attribute.g.node:
            yield from _names_read(inner)


def _agree(sides: Sequence[_Values], names: Sequence[str], is_end: bool) -> bool:
    """Whether the sides can be joined. What is known at import must not differ, if later nodes read it."""

    def agree(a: OnnxValue, b: OnnxValue) -> bool:
        kinds = (np.ndarray, Expr) if is_end else Expr
        if isinstance(a, kinds) and isinstance(b, kinds):
            return len(shape_of_value(a)) == len(shape_of_value(b))
        return is_same_array(a, b)

    return all(agree(sides[0][name], sides[1][name]) for name in names)


def _extended(
    branch: onnx.NodeProto, following: Sequence[onnx.NodeProto], names: list[str]
) -> onnx.NodeProto:
    """An `If` on the same condition, whose branches also hold the `following` nodes and give `names`."""

    def side(holds: bool) -> onnx.GraphProto:
        decided = onnx.NodeProto()
        decided.CopyFrom(branch)
        decided.input[0] = f"{branch.input[0]} is {holds}"
        known = onnx.numpy_helper.from_array(np.array(holds), decided.input[0])
        results = list(map(helper.make_empty_tensor_value_info, names))
        return helper.make_graph([decided, *following], str(holds), [], results, [known])

    return helper.make_node(
        "If", branch.input, names, node_name(branch), then_branch=side(True), else_branch=side(False)
    )
