"""Seeded graphs of a few operators, with odd sizes, broadcasts and mixed dtypes.

ONNX Runtime evaluates each node as it is drawn, and a node that it refuses is drawn again. There are no false
alarms at discontinuities, because a comparison, rounding, cast or ranking reads only *exact* tensors: those
that every correct implementation computes to the same bits. Inputs are quarters, which gives many ties, and
moves, extremes and small sums and products keep them exact. Division, roots and logarithms get operands away
from zero, and a result beyond ±100 is rejected, so rounding errors cannot grow much.
"""

from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from tests.frontends.onnx.random_graphs import elementwise, layers, moves, reductions
from tests.frontends.onnx.random_graphs.drawing import DTYPES, SIZES, Draw, Unfit

REFUSALS = (
    runtime.Fail,
    runtime.NotImplemented,
    runtime.InvalidGraph,
    runtime.InvalidArgument,
    runtime.RuntimeException,
)
# Each adds to a `Draw`, given one of its tensors. Changing this list changes the graph of every seed.
STEPS = [
    elementwise.activation,
    elementwise.simple_function,
    elementwise.guarded_function,
    *[elementwise.arithmetic] * 3,
    elementwise.division,
    elementwise.comparison,
    elementwise.rounding,
    elementwise.cast,
    reductions.reduction,
    reductions.ranking,
    reductions.along_an_axis,
    reductions.norm,
    moves.transpose,
    moves.reshape,
    moves.slicing,
    moves.joining,
    moves.padding,
    moves.indexing,
    layers.product,
    *[layers.convolution] * 3,
    *[layers.pooling] * 2,
    layers.resizing,
]


def random_graph(seed):
    """A model and its feeds. About a third have symbolic sizes."""
    return draw_graph(Draw(seed), STEPS)


def draw_graph(draw, choices):
    rank = draw.pick([0, 1, 2, 2, 3, 3, 4, 4, 4, 4, 5])
    shape = [draw.pick(SIZES[:7] if rank > 3 and axis != 1 else SIZES) for axis in range(rank)]
    draw.input(shape, draw.pick(DTYPES))
    graph, steps = draw.graph, draw.between(3, 6)
    while steps:
        lists = (graph.nodes, graph.weights, graph.inputs, draw.tensors)
        lengths = list(map(len, lists))
        try:
            draw.pick(choices)(draw, draw.tensors[-1] if draw.chance(0.8) else draw.pick(draw.tensors))
            steps -= 1
        except (Unfit, *REFUSALS):
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
    model = graph.model(also=[tensor.name for tensor in draw.tensors if draw.chance(0.1)])
    return model, {value.name: graph.feeds[value.name] for value in graph.inputs}
