"""A session on the provider is ONNX Runtime's own, with all the ways to run it."""

import gc
import queue
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from targets import vulkan
from targets.vulkan import onnxruntime_provider
from targets.vulkan.runtime import native
from tests.frontends.onnx.graphs import integers, normal
from tests.vulkan.onnxruntime_provider.support import (
    DENSE,
    SPLIT,
    V,
    W,
    X,
    assert_agrees,
    only_vulkan,
    open_session,
    options_with,
    parse,
    placed,
)

pytestmark = pytest.mark.device
one_driver = pytest.mark.one_driver
EXPECTED = np.maximum(X @ W, 0)


@pytest.fixture(scope="module")
def dense():
    model = parse(DENSE)
    onnx.helper.set_model_props(model, {"labels": "cat,dog"})
    return open_session(model, only_vulkan())


def test_threads_run_it_at_any_size(dense):
    def is_right(rows):
        x = integers(-3, 4, rows % 7, 32, seed=rows, dtype="float32")
        return np.array_equal(dense.run(["y"], {"x": x})[0], np.maximum(x @ W, 0))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(60)))


def test_it_describes_the_model_as_it_was(dense):
    assert type(dense) is onnxruntime.InferenceSession
    assert dense.get_providers()[0] == onnxruntime_provider.get_ep_name() == "VulkanExecutionProvider"
    ports = [(port.name, port.type, port.shape) for port in (*dense.get_inputs(), *dense.get_outputs())]
    assert ports == [("x", "tensor(float)", ["n", 32]), ("y", "tensor(float)", ["n", 32])]
    assert dense.get_modelmeta().custom_metadata_map["labels"] == "cat,dog"


def test_io_binding(dense):
    binding, output = dense.io_binding(), np.zeros_like(X)
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    dense.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], EXPECTED)
    binding.bind_ortvalue_output("y", onnxruntime.OrtValue.ortvalue_from_numpy(output))
    dense.run_with_iobinding(binding)
    np.testing.assert_array_equal(output, EXPECTED)


def test_run_async(dense):
    answers = queue.Queue()
    dense.run_async(None, {"x": X}, lambda outputs, _, error: answers.put((outputs[0].copy(), error)), None)
    output, error = answers.get(timeout=60)
    assert not error and np.array_equal(output, EXPECTED)


@one_driver
def test_a_string_operator_between_two_matmuls():
    options = options_with(session__record_ep_graph_assignment_info=1)
    with pytest.warns(UserWarning, match=r"(?s)3 of the model's nodes stay on the CPU.*for StringConcat"):
        session = onnxruntime_provider.InferenceSession(
            parse(SPLIT).SerializeToString(), options, min_partition_work=0
        )
    providers = [part.ep_name for part in session.get_provider_graph_assignment_info()]
    assert providers.count("VulkanExecutionProvider") == 2
    assert placed(session) == (2, ["text", "tenfold", "numbers"])
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], X @ W * 10 @ V)


@one_driver
def test_a_forbidden_fallback_names_the_nodes_and_the_remedy():
    with pytest.raises(vulkan.UnsupportedError, match=r"(?s)'product' \(MatMul\).*min_partition_work"):
        open_session(parse(DENSE), only_vulkan(), min_partition_work=1e7)


@one_driver
def test_a_bad_input_fails_one_call():
    session = open_session(parse("g (int64[n] ids) => (float[n, 32] y) { y = Gather(w, ids) }"))
    with pytest.raises(InvalidArgument, match="out of range"):
        session.run(None, {"ids": np.int64([32])})
    np.testing.assert_array_equal(session.run(None, {"ids": np.int64([31])})[0], W[31:])


@one_driver
def test_the_loose_plan_takes_sizes_that_broadcast():
    model = parse("g (float[n, 32] a, float[n, 32] b) => (float[n, 32] y) { y = Add(a, b) }")
    assert_agrees(open_session(model, only_vulkan()), model, {"a": X, "b": X}, {"a": X, "b": X[:1]})


@one_driver
def test_options_reach_the_compiler():
    model = parse(DENSE, w=(weight := normal(32, 32)))
    session = open_session(model, only_vulkan(), precision="fp16", shapes={"x": (5, 32)})
    assert session.get_inputs()[0].shape == [5, 32]
    assert 1e-5 < np.abs(session.run(None, {"x": X})[0] - np.maximum(X @ weight, 0)).max() < 0.1


@one_driver
def test_random_numbers_follow_the_seed_and_differ_between_calls_and_partitions():
    model = parse("""g () => (float[64] a, float[64] b) {
        a = RandomUniform<shape = [64]>()
        text = Cast<to = 8>(a)  again = Cast<to = 1>(text)
        b = RandomUniformLike(again)
    }""")
    first, same, other = (open_session(model, seed=seed) for seed in (5, 5, 9))
    assert placed(first) == (2, ["text", "again"])
    draws = [*first.run(None, {}), *first.run(None, {}), *other.run(None, {})]
    assert len({draw.tobytes() for draw in draws}) == 6
    np.testing.assert_array_equal(same.run(None, {}), draws[:2])


@one_driver
def test_session_options_serve_many_sessions():
    model, ours = parse(DENSE), options_with()
    ours.add_provider_for_devices([onnxruntime_provider.library.ep_device()], {"device": "0"})
    holding_another = options_with()
    holding_another.add_provider("CPUExecutionProvider", {})
    for options in (options_with(), ours, holding_another):
        for _ in range(2):
            session = open_session(model, options, shapes={"x": X.shape})
            np.testing.assert_array_equal(session.run(None, {"x": X})[0], EXPECTED)


@one_driver
def test_temporary_files_last_as_long_as_the_session(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    session = open_session(parse(DENSE), min_partition_work=1e9, providers=["CPUExecutionProvider"])
    session.set_providers(["CPUExecutionProvider"])
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], EXPECTED)
    del session
    gc.collect()
    assert not list(tmp_path.iterdir())


@one_driver
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": 3}, "path or bytes"),
        ({"model": "missing.onnx"}, "Cannot read missing.onnx: No such file"),
        ({"model": b"\xff" * 99}, "not an ONNX model"),
        ({"model": parse("g (float[2] x) => (float[2] y) { y = Add(x, z) }")}, "uses 'z'"),
        ({"model": parse("g (float[2] x) => (float[2] y) { y = Neg(x) y = Abs(x) }")}, "'y' twice"),
        ({"device": 99}, "device"),
        ({"device": "mobile"}, "Give an index"),
        ({"precision": "fp8"}, "Use one of"),
        ({"min_partition_work": -1}, "0 or more"),
        ({"typical": {"batch": 2}}, "Those are: n"),
        ({"providers": "CPUExecutionProvider"}, "must be a list"),
        ({"providers": [3]}, "Give its name"),
        ({"providers": [("VulkanExecutionProvider", {"device": 1})]}, "arguments of their own"),
        ({"options": ["CPUExecutionProvider"]}, "`sess_options` is a list"),
        ({"precison": "fp16"}, "no option `precison`"),
        ({"model": b"\x14\0\0\0ORTM"}, "in the ORT format"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(vulkan.Error, match=message):
        open_session(**{"model": parse(DENSE)} | arguments)


@one_driver
def test_an_install_without_the_provider_says_how_to_get_it(tmp_path, monkeypatch):
    assert native.functions()
    monkeypatch.setenv("RELAX_VULKAN_LIBRARIES", str(tmp_path))
    with pytest.raises(vulkan.UnsupportedError, match="ONNXRUNTIME_ROOT"):
        onnxruntime_provider.get_library_path()
