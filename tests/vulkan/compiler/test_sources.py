"""What a plan says about each call for reports: the model's own nodes, and the bytes that must move."""

import numpy as np
import onnx
import torch
from tvm.relax import op

from targets.vulkan.compiler.driver import compile_plan
from targets.vulkan.compiler.importing import import_model
from targets.vulkan.device.profiles import PROFILES
from tests.vulkan.graphs import make_module, random

NETWORK = """<ir_version: 8, opset_import: ["": 17]>
g(float[1,8,6,6] x) => (float[1,8,6,8] y) {
    [first_conv] a = Conv<pads=[1,1,1,1]>(x, w)
    [gate] s = Sigmoid(a)
    [silu] b = Mul(a, s)
    [second_conv] c = Conv<pads=[1,1,1,1]>(b, w)
    [query] q = MatMul(c, u)
    [key] k = MatMul(c, v)
    [difference] d = Sub(q, k)
    [norm] y = Softmax(d)
}"""


def sources(model):
    return compile_plan(import_model(model), PROFILES["desktop"])[0].sources


def test_each_onnx_node_is_named_by_the_kernel_that_computes_it():
    model = onnx.parser.parse_model(NETWORK)
    weights = {"w": random(8, 8, 3, 3), "u": random(6, 8), "v": random(6, 8, seed=1)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in weights.items())
    assert [source.nodes for source in sources(model)] == [
        ("first_conv", "gate", "silu"),
        ("second_conv",),
        ("query", "key"),
        ("difference",),
        ("norm",),
    ]


def test_a_pytorch_node_is_named_with_its_module():
    layers = torch.nn.Sequential()
    layers.add_module("projection", torch.nn.Linear(8, 8))
    layers.add_module("norm", torch.nn.LayerNorm(8))
    found = sources(torch.export.export(layers.eval(), (torch.ones(2, 8),)))
    assert [source.nodes for source in found] == [("projection/linear",), ("norm/layer_norm",)]


def test_a_gather_counts_only_the_rows_that_it_reads():
    def moved(function, count):
        (source,) = sources(make_module(function, [((1000, 16), "float32"), ((count,), "int32")]))
        return source.bytes

    def gather(table, ids):
        return op.take(table, ids, 0, mode="clip")

    rows, ids = np.zeros((5, 16), np.float32), np.zeros(5, np.int32)
    assert moved(gather, 5) == 2 * rows.nbytes + ids.nbytes
    assert moved(gather, "n") == 0
    assert moved(lambda table, _: op.exp(table), 5) is None
