"""An operator that picks elements has none to pick in an empty tensor."""

import numpy as np
import pytest
import torch
from tvm.relax import op

from targets import vulkan
from tests.frontends.onnx.graphs import Graph, normal
from tests.vulkan.graphs import make_module

pytestmark = [pytest.mark.device, pytest.mark.one_driver]

REFUSAL = "would read an element of an empty tensor"
# Each is given an input whose first axis is symbolic.
PICKS = {
    "constant index": lambda g, x: g.Gather(x, [0]),
    "index from data": lambda g, x: g.Gather(x, g.input([0])),
    "GatherND": lambda g, x: g.GatherND(x, g.input([[0]])),
    "GatherElements": lambda g, x: g.GatherElements(x, g.input(np.zeros((1, 8), np.int64))),
    "edge pad": lambda g, x: g.Pad(x, [1, 0, 0, 0], mode="edge"),
    "Resize": lambda g, x: g.Resize(g.Unsqueeze(x, [0, 1]), None, None, [1, 1, 4, 8], mode="linear"),
}


@pytest.mark.parametrize("pick", PICKS.values(), ids=PICKS)
def test_an_empty_source_is_refused_and_a_full_one_is_read(pick):
    graph = Graph()
    pick(graph, graph.input(normal(2, 8), "n"))
    graph.check()
    with pytest.raises(vulkan.InputError, match=f"{REFUSAL}|out of range"):
        vulkan.compile(graph.model()).run(graph.feeds | {"x0": normal(0, 8)})


def test_fixed_sizes_are_refused_too():
    graph = Graph()
    graph.GatherND(graph.input(normal(0, 8)), graph.input([[0]]))
    with pytest.raises(vulkan.InputError, match=REFUSAL):
        vulkan.compile(graph.model()).run(graph.feeds)


def test_what_reads_nothing_of_an_empty_tensor_runs():
    graph = Graph()
    x, indices = graph.input(normal(0, 8), "n"), graph.input(np.zeros(0, np.int64), "k")
    graph.Gather(x, indices)
    graph.Gather(x, [3], axis=1)
    graph.Pad(x, [1, 0, 0, 0])
    graph.ReduceSum(x, [0])
    graph.Concat(x, graph.input(normal(2, 8)), axis=0)
    graph.check({"x0": normal(3, 8), "x1": np.array([2])})


def test_a_module_of_ones_own_is_covered():
    model = vulkan.compile(make_module(op.take, [(["n"], "float32"), ([2], "int64")]))
    assert model([5, 6], [1, 0]).tolist() == [6, 5]
    with pytest.raises(vulkan.InputError, match=REFUSAL):
        model([], [0, 0])


def test_a_pytorch_model_is_covered():
    class FirstPositive(torch.nn.Module):
        def forward(self, x, rows):
            return x[x > 0][rows]

    x, rows = torch.tensor([-1.0, 2.0, 3.0]), torch.tensor([0])
    model = vulkan.compile(torch.export.export(FirstPositive(), (x, rows)))
    assert model(x, rows).tolist() == [2]
    with pytest.raises(vulkan.InputError):
        model(-x.abs(), rows)
