"""A message speaks of the user's model, and a fault of ours does not pose as a refusal."""

import numpy as np
import pytest
import tvm
from tvm.relax import op

import relax_passes as rp
from relax_passes.frontends.onnx import import_onnx
from relax_passes.frontends.onnx.converters import CONVERTERS
from targets import vulkan
from targets.vulkan.compiler import pipeline
from tests.frontends.onnx.graphs import Graph, normal
from tests.vulkan.graphs import make_module


@pytest.mark.device
@pytest.mark.one_driver
def test_an_input_longer_than_the_table_of_positions():
    g, table = Graph(), normal(12, 4)
    x = g.input(normal(3, 4), "tokens")
    g.Add(x, g.Slice(table, [0], g.Shape(x, end=1), [0]))
    model = vulkan.compile(g.model())
    np.testing.assert_array_equal(model(table), table * 2)
    with pytest.raises(vulkan.InputError, match=r"\(Add\).* tokens must be at most 12\..* tokens is 13"):
        model(normal(13, 4))


def test_a_converters_own_fault_is_internal(monkeypatch, internal_errors):
    g = Graph()
    g.Relu(g.input(normal(3)))
    monkeypatch.setitem(CONVERTERS, "Relu", lambda node: node.inputs[7])
    with pytest.raises(rp.Error, match=r"\(Relu\).*please report it") as caught:
        import_onnx(g.model())
    assert internal_errors.pop() is caught.value


def test_an_invalid_node_is_the_models_fault():
    g = Graph()
    g.MatMul(g.input(normal(3, 4)), normal(5, 6))
    with pytest.raises(rp.Error, match=r"\(MatMul\)") as caught:
        import_onnx(g.model())
    assert "report" not in str(caught.value)


def test_a_fault_in_the_compiler_is_internal(monkeypatch, internal_errors):
    monkeypatch.setattr(pipeline, "find_anchor", lambda *_: {}["missing"])
    with pytest.raises(vulkan.UnsupportedError, match="a fault of ours") as caught:
        vulkan.compile(make_module(op.exp, [([3], "float32")]), device="mobile")
    assert internal_errors.pop() is caught.value


def test_a_module_keeps_its_checks_when_printed_and_parsed():
    g = Graph()
    x = g.input(normal(5, 3), "n")
    g.Gather(x, g.input([1, 2])), g.Gather(x, 4)
    module = import_onnx(g.model()).module
    assert "is out of range" in module.script()
    tvm.ir.assert_structural_equal(tvm.script.from_source(module.script()), module)
