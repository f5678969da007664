"""Long sums, sequences, chains and concatenations. Neither error, plan nor code may grow with them."""

import numpy as np
import pytest
from tvm import relax, topi
from tvm.relax import op

from targets import vulkan
from targets.vulkan.device.info import DeviceClass
from tests.frontends.onnx.graphs import Graph, normal, run_reference
from tests.vulkan.graphs import assert_matches, compile_graph, device_as, make_module, random, statistics

pytestmark = pytest.mark.device


def dispatches(model):
    return statistics(model).dispatches


@pytest.mark.one_driver
@pytest.mark.parametrize(
    ("device_class", "length"), [(DeviceClass.CPU, 3_000_000), (DeviceClass.DESKTOP, "n")]
)
def test_long_sums_stay_close_to_float64(device_class, length):
    """Equal terms all round the same way, so that one float32 accumulator would be 3% off."""

    def function(x):
        row = op.expand_dims(x, 0)
        product = op.matmul(row, op.permute_dims(row))
        return relax.Tuple([product, op.matmul(x, x), op.sum(x), op.nn.softmax(x), op.nn.rms_norm(x, x, 0)])

    x = np.full(3_000_000, 1.1, np.float32)
    model = compile_graph(function, [x], device=device_as(device_class), shapes=[[length]])
    for given in (x, x[:700]) if length == "n" else (x,):
        exact = given.astype(float)
        expected = [exact @ exact, exact @ exact, exact.sum(), 1 / len(given), 1.1]
        for actual, wanted in zip(model(given), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=2e-5)


@pytest.mark.one_driver
def test_long_running_sums_and_sums_of_many_rows_stay_close_to_float64():
    g = Graph()
    x = np.full(3_000_000, 1.1, np.float32)
    g.CumSum(g.input(x), 0)
    g.ReduceSum(g.input(np.full((4096, 5000), 1.1, np.float32)), [1])
    running, rows = vulkan.compile(g.model()).run(g.feeds).values()
    np.testing.assert_allclose(running, np.cumsum(x, dtype=float), rtol=1e-5)
    np.testing.assert_allclose(rows, 5000 * float(x[0]), rtol=1e-5)


@pytest.mark.one_driver
def test_no_reduction_loops_on_the_host():
    def function(x):
        whole = [op.std(x), op.variance(x, [0, 2]), op.argmax(x), op.argmin(x, 1), op.prod(x), op.min(x)]
        whole.append(relax.BlockBuilder.current().emit_te(topi.argmin, x))
        channels = [op.ones([3], "float32")] * 4
        norm = relax.BlockBuilder.current().emit(op.nn.batch_norm(x, *channels, axis=1, training=True))
        return relax.Tuple(
            [*whole, op.nn.nll_loss(x, op.ones([2, 500], "int64")), *(norm[i] for i in range(3))]
        )

    x = random(2, 3, 500)
    model = compile_graph(function, [x])
    mean, variance = x.mean((0, 2)), x.var((0, 2))
    normed = (x - mean[:, None]) / np.sqrt(variance[:, None] + 1e-5) + 1
    expected = [x.std(), variance, x.argmax(), x.argmin(1), x.prod(), x.min(), x.argmin()]
    expected += [-x[:, 1].mean(), normed]
    for actual, wanted in zip(model(x), [*expected, 0.9 + mean / 10, 0.9 + variance / 10], strict=True):
        assert_matches(actual, wanted)
    assert dispatches(model) < 50


def recurrent_layers(width):
    g = Graph()
    x = g.input(normal(5, 2, 3), "steps")
    for op_type, gates in (("LSTM", 4), ("GRU", 3)):
        weights = (normal(2, gates * width, n) / (2 * n**0.5) for n in (3, width))
        g.add(op_type, x, *weights, hidden_size=width, direction="bidirectional", outputs=2)
    return g.model()


@pytest.mark.parametrize(
    ("width", "lengths", "most_dispatches"),
    [
        pytest.param(3, [1, 100_000], 200, marks=pytest.mark.one_driver),
        (130, [3, 251], 60),
        pytest.param(260, [3], 40, marks=pytest.mark.one_driver),
    ],
)
def test_a_recurrent_layer_takes_many_steps_in_a_dispatch(width, lengths, most_dispatches):
    source = recurrent_layers(width)
    model = vulkan.compile(source)
    for steps in lengths:
        feeds = {"x0": normal(steps, 2, 3)}
        for actual, expected in zip(
            model.run(feeds).values(), run_reference(source, feeds).values(), strict=True
        ):
            assert_matches(actual, expected)
        assert dispatches(model) <= most_dispatches


@pytest.mark.one_driver
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_chain_that_reads_each_value_twice(dtype):
    """It would not finish if anything copied a value's expression into each of its readers."""
    step, reference = (op.sin, np.sin) if dtype == "float32" else (op.abs, np.abs)

    def function(x):
        for _ in range(70):
            x = relax.BlockBuilder.current().emit(x + step(x))
        return x

    x = expected = (random(4, 8) * 3).astype(dtype)
    for _ in range(70):
        expected = expected + reference(expected)
    assert_matches(compile_graph(function, [x])(x), expected)


@pytest.mark.one_driver
def test_a_concatenation_of_many_tensors_needs_little_code():
    def code_bytes(count):
        parts = [random(2, 3, seed=seed) for seed in range(count)]
        mod = make_module(lambda *tensors: op.concat(tensors, 1), [((2, 3), "float32")] * count)
        model = vulkan.compile(mod)
        np.testing.assert_array_equal(model(*parts), np.concatenate(parts, 1))
        return sum(len(kernel.spirv) for kernel in model._plan.kernels)

    assert code_bytes(200) < 3 * code_bytes(20)


@pytest.mark.one_driver
def test_a_concatenation_without_an_axis_flattens():
    x, y = random(2, 3), random(4)
    model = compile_graph(lambda *parts: op.concat([op.flatten(part) for part in parts], None), [x, y])
    np.testing.assert_array_equal(model(x, y), np.concatenate([x, y], None))
