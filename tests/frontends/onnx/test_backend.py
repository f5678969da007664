import dataclasses
import os

import numpy as np
import pytest
from onnx import helper

from benchmarks.conformance import cases, sweep
from targets import vulkan
from targets.vulkan import onnx_backend
from tests.frontends.onnx.graphs import Graph, normal


@pytest.mark.device
@pytest.mark.one_driver
def test_the_standard_interface():
    x, g = normal(2, 3), Graph()
    name, negated = g.input(x), g.Neg("x0")
    prepared = onnx_backend.prepare(g.model())
    for inputs in ([x], {name: x}, x):
        np.testing.assert_array_equal(prepared.run(inputs)[negated], -x)
    (clipped,) = onnx_backend.run_node(helper.make_node("Clip", ["x", "", "top"], ["y"]), [x, np.float32(0)])
    np.testing.assert_array_equal(clipped, np.minimum(x, 0))
    assert [onnx_backend.supports_device(d) for d in ("VULKAN", "CPU", "VULKAN:9", "CUDA")] == [1, 1, 0, 0]
    assert onnx_backend.is_compatible(g.model())
    g.StringNormalizer(name)
    assert not onnx_backend.is_compatible(g.model())
    with pytest.raises(vulkan.InputError, match="'CUDA' is unknown"):
        onnx_backend.run_model(g.model(), [x], "CUDA")


@pytest.mark.device
@pytest.mark.one_driver
def test_a_slice_of_the_node_tests():
    """`make conformance` runs them all."""
    chosen = cases.counted_cases()[::33]
    verdicts = {case.name: cases.verdict(case) for case in chosen}
    assert not {
        name: verdict for name, verdict in verdicts.items() if verdict[0] not in ("passed", "refused")
    }
    assert sum(status == "passed" for status, _ in verdicts.values()) >= 0.9 * len(chosen)

    case = chosen[0]
    ((inputs, (output,)),) = case.data_sets
    for changed in (output * 1.01, output.astype("float64"), output[None]):
        assert cases.verdict(dataclasses.replace(case, data_sets=[(inputs, [changed])]))[0] == "wrong"


def test_a_sweep_goes_on_after_a_crash(tmp_path):
    jobs = {"a": lambda: ("passed", ""), "b": lambda: os._exit(1), "c": lambda: ("refused", "why")}
    sweep.sweep(jobs, tmp_path / "results", seconds=60)
    statuses = {name: status for name, (status, _) in sweep.read_verdicts(tmp_path / "results").items()}
    assert statuses == {"a": "passed", "b": "crashed", "c": "refused"}
