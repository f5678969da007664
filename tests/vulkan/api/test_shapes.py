"""One compile for every size, and tensors at the edges: empty, of rank 0, and of rank 8."""

import numpy as np
import onnx.parser
import pytest
from tvm import relax
from tvm.relax import op

from targets import vulkan
from targets.vulkan.runtime import open_device
from tests.vulkan.graphs import assert_matches, compile_graph, random, softmax

pytestmark = pytest.mark.device


@pytest.mark.one_driver
def test_five_hundred_lengths_leave_memory_bounded():
    w = random(16, 16) / 4
    model = compile_graph(
        lambda x, w: op.nn.softmax(op.matmul(x, w)), [random(1, 16)], [w], shapes=[("n", 16)]
    )
    model(random(500, 16))
    reserved = open_device(0).reserved_bytes
    for length in np.random.default_rng(0).permutation(500) + 1:
        assert_matches(model(random(length, 16)), softmax(random(length, 16) @ w))
    assert open_device(0).reserved_bytes <= reserved


def test_any_size_may_be_zero():
    def function(a, b):
        product = op.matmul(a, b)
        return relax.Tuple([product, op.sum(a, 1), op.concat([a, a], 0), op.nn.softmax(product), op.sum(b)])

    model = compile_graph(function, [random(1, 1), random(1, 1)], shapes=[("m", "k"), ("k", "n")])
    for m, k, n in ((0, 3, 2), (3, 0, 2), (3, 2, 0), (0, 0, 0), (2, 3, 5)):
        a, b = random(m, k), random(k, n)
        expected = [a @ b, a.sum(1), np.concatenate([a, a]), softmax(a @ b), b.sum()]
        for actual, wanted in zip(model(a, b), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, atol=1e-5, strict=True)


def test_ranks_zero_and_eight():
    x, y, scalar = random(2, 1, 3, 2, 1, 2, 3, 5), random(2, 1, 1, 3, 1, 5, 2), np.float32(1.5).reshape(())
    order = [7, 0, 5, 2, 1, 6, 4, 3]

    def function(x, y, scalar):
        product = op.permute_dims(op.matmul(op.multiply(x, scalar), y), order)
        return relax.Tuple([product, op.max(x, [0, 3, 6]), op.exp(scalar), op.sum(x)])

    expected = [((x * scalar) @ y).transpose(order), x.max((0, 3, 6)), np.exp(scalar), x.sum()]
    for actual, wanted in zip(compile_graph(function, [x, y, scalar])(x, y, scalar), expected, strict=True):
        assert_matches(actual, wanted)


@pytest.mark.one_driver
def test_a_model_whose_axes_are_an_input_is_compiled_for_each(tmp_path):
    proto = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 18]> g (float[2, n] x, int64[1] axes) => (float[?] y) {
        y = ReduceSum <keepdims = 0> (x, axes) }"""
    )
    onnx.save(proto, tmp_path / "model.onnx")
    model, x = vulkan.compile(tmp_path / "model.onnx"), random(2, 3)
    (tmp_path / "model.onnx").unlink()
    assert [port.name for port in model.inputs] == ["x", "axes"]
    for axis in (0, 1, 0):
        assert_matches(model(x, [axis]), x.sum(axis))
    with pytest.raises(vulkan.ModelError, match="depends on what 'axes' hold. Compile it with `values`"):
        model.save(tmp_path / "model.rvk")
    vulkan.compile(proto, values={"axes": [1]}).save(tmp_path / "model.rvk")
    assert_matches(vulkan.load(tmp_path / "model.rvk")(x), x.sum(1))
    with pytest.raises(vulkan.InputError, match="'axis', which is no input"):
        vulkan.compile(proto, values={"axis": [1]})


@pytest.mark.one_driver
def test_compound_sizes_keep_their_kernels():
    def function(x):
        longer = op.concat([op.tile(x, [2, 1]), x, x], 0)
        halved = op.strided_slice(longer, [0], [1], [2**40], [2])
        return relax.Tuple([op.tile(x, [2, 3]), op.sum(op.matmul(halved, op.permute_dims(longer)), 1)])

    model = compile_graph(function, [random(1, 3)], shapes=[("n", 3)])
    for x in (random(1, 3), random(6, 3)):
        tiled, sums = model(x)
        np.testing.assert_array_equal(tiled, np.tile(x, [2, 3]))
        assert_matches(sums, (np.tile(x, [4, 1])[1::2] @ np.tile(x, [4, 1]).T).sum(1))


@pytest.mark.one_driver
def test_a_size_of_zero_beside_a_symbolic_one():
    def function(x, w):
        joined = op.concat([x, op.sum(x, 1, True)], 1)
        return relax.Tuple([op.exp(x) + x, op.sum(x, 1), op.matmul(x, w), joined, op.mean(x, 1), op.std(w)])

    x, w = np.zeros((3, 0), np.float32), np.zeros((0, 4), np.float32)
    model = compile_graph(function, [x, w], shapes=[("n", 0), w.shape])
    expected = [x, x.sum(1), x @ w, np.zeros((3, 1)), np.full(3, np.nan), np.nan]
    for actual, wanted in zip(model(x, w), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)
