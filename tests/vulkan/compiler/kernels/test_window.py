import numpy as np
import pytest
import torch.nn.functional as F
from tvm import relax
from tvm.relax import op

from tests.vulkan.graphs import (
    assert_matches,
    check,
    compile_graph,
    device_for,
    dispatched,
    each_device_class,
    random,
)

pytestmark = pytest.mark.device

POOLS = {
    "max": (lambda x: op.nn.max_pool2d(x, 3, 2, 1), lambda x: F.max_pool2d(x, 3, 2, 1)),
    "average": (
        lambda x: op.nn.avg_pool2d(x, 3, 1, 1),
        lambda x: F.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
    ),
    "global": (lambda x: op.nn.adaptive_avg_pool2d(x, 1), lambda x: F.adaptive_avg_pool2d(x, 1)),
    "over channels": (lambda x: op.max(x, 1), lambda x: x.amax(1)),
}


@each_device_class
@pytest.mark.parametrize("name", POOLS)
def test_pooling_of_packed_negative_channels(name, device_class):
    """All values are negative, so a zero leaking from the padding would win."""
    pool, reference = POOLS[name]
    kernels = check(
        lambda x, w: pool(op.nn.conv2d(x, w)),
        lambda x, w: reference(F.conv2d(x, w)),
        [-abs(random(2, 3, 9, 10))],
        [abs(random(5, 3, 1, 1))],
        device=device_for(device_class),
    )
    assert len(kernels) == 2
    assert all(kernels)


@pytest.mark.parametrize("shape", [(), (7,), (3, 8), (2, 1, 3, 1, 5)], ids=str)
def test_elementwise_tree_is_one_kernel_but_for_what_is_broadcast(shape):
    kernels = check(
        lambda a, b: op.exp(a) * op.sigmoid(b) + op.abs(a - relax.const(2.0)),
        lambda a, b: a.exp() * b.sigmoid() + (a - 2).abs(),
        [random(*shape), random(*shape[-1:], seed=1)],
    )
    assert len(kernels) == 1 + (len(shape) > 1)


def test_relu_and_maximum_keep_nan():
    a, b = np.float32([np.nan, 1, -2, -np.inf]), np.float32([1, np.nan, 3, -np.inf])
    relu, higher = compile_graph(lambda a, b: (op.nn.relu(a), op.maximum(a, b)), [a, b])(a, b)
    np.testing.assert_array_equal(relu, np.maximum(a, 0))
    np.testing.assert_array_equal(higher, np.maximum(a, b))


def test_embedding_lookup_fuses_with_its_addition():
    kernels = check(
        lambda ids, table, offset: op.take(table, ids, axis=0) + offset,
        lambda ids, table, offset: table[ids] + offset,
        [np.int64([[3, 0, 9]])],
        [random(10, 24), random(24)],
    )
    assert kernels == [[], ["take", "add"]]


@pytest.mark.parametrize("shape", [(1, 3, 10, 20), (1, 3, 112, 112)], ids=str)
def test_half_precision_mean_does_not_overflow(shape):
    x = np.full(shape, 400, "float16")
    assert (compile_graph(lambda x: op.nn.adaptive_avg_pool2d(x, 1), [x])(x) == 400).all()


def test_adaptive_pooling_with_uneven_windows():
    check(
        lambda x: op.nn.adaptive_avg_pool2d(x, (3, 2)),
        lambda x: F.adaptive_avg_pool2d(x, (3, 2)),
        [random(1, 3, 7, 5)],
    )


def test_empty_result():
    x = random(0, 4)
    assert compile_graph(lambda x, w: op.nn.softmax(op.matmul(x, w)), [x], [random(4, 4)])(x).shape == (0, 4)


@pytest.mark.parametrize("shape", [(3, 7001), (3, "n")], ids=["fixed", "symbolic"])
def test_long_reductions_with_few_results(shape):
    def function(x):
        near_one = op.add(op.multiply(x, relax.const(1e-3)), relax.const(1.0))
        extremes = [op.max(x, 1), op.exp(op.min(x, 1, keepdims=True))]
        return relax.Tuple([op.mean(op.abs(x)), op.sum(x, 1), *extremes, op.prod(near_one, 1)])

    x = random(3, 7001)
    model = compile_graph(function, [x], shapes=[shape])
    expected = [
        np.abs(x).mean(),
        x.sum(1),
        x.max(1),
        np.exp(x.min(1, keepdims=True)),
        (1 + x.astype(float) / 1e3).prod(1),
    ]
    for actual, wanted in zip(model(x), expected, strict=True):
        assert_matches(actual, wanted, 1e-4)
    assert all(source.operators for source in model._plan.sources)


@pytest.mark.one_driver
@pytest.mark.parametrize("shape", [(1, 3, 224, 224), (1, 3, "h", "w")], ids=str)
def test_the_deviation_of_a_whole_image_takes_few_dispatches(shape):
    x = random(1, 3, 224, 224) + 100
    model = compile_graph(
        lambda x: relax.Tuple([op.std(x), op.variance(x, [2, 3], True)]), [x], shapes=[shape]
    )
    deviation, variances = model(x)
    assert_matches(deviation, x.astype(float).std())
    assert_matches(variances, x.astype(float).var((2, 3), keepdims=True))
    assert len(dispatched(model, x)) <= 10
