import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tvm.relax import op

from tests.vulkan.graphs import (
    assert_matches,
    check,
    compile_graph,
    device_for,
    each_device_class,
    random,
)

pytestmark = pytest.mark.device


@each_device_class
@pytest.mark.parametrize(
    ("shape", "axis"), [((70, 64), -1), ((3, 1001), 1), ((2, 9, 6), 1), ((1,), 0)], ids=str
)
def test_softmax(shape, axis, device_class):
    x = random(*shape) * 30 - 500
    kernels = check(
        lambda x: op.nn.softmax(x, axis), lambda x: F.softmax(x, axis), [x], device=device_for(device_class)
    )
    assert kernels == [["softmax"]]


def test_log_softmax():
    check(op.nn.log_softmax, lambda x: F.log_softmax(x, -1), [random(5, 11) * 50])


def test_softmax_of_masked_rows():
    x = random(3, 7)
    x[0, :5], x[1] = -np.inf, np.finfo("float32").min
    check(op.nn.softmax, lambda x: F.softmax(x, -1), [x])


@each_device_class
@pytest.mark.parametrize("normalized", [(384,), (3, 5)], ids=str)
def test_layer_norm_far_from_zero(normalized, device_class):
    kernels = check(
        lambda x, g, b: op.nn.layer_norm(x, g, b, list(range(-len(normalized), 0))),
        lambda x, g, b: F.layer_norm(x, normalized, g, b),
        [random(9, *normalized) + 100],
        [random(*normalized), random(*normalized, seed=1)],
        device=device_for(device_class),
        tolerance=5e-5,
    )
    assert kernels == [["layer_norm"]]


def test_rms_norm():
    check(op.nn.rms_norm, lambda x, g: F.rms_norm(x, (22,), g, 1e-5), [random(4, 22)], [random(22)])


@each_device_class
@pytest.mark.parametrize(("channels", "groups"), [(6, None), (8, 2), (6, 2)])
def test_norms_between_convolutions(channels, groups, device_class):
    def network(x, first, g, b, second):
        x = op.nn.conv2d(x, first)
        x = (
            op.nn.group_norm(x, g, b, groups, 1, [2, 3])
            if groups
            else op.nn.instance_norm(x, g, b, 1, [2, 3])
        )
        return op.nn.conv2d(op.nn.relu(x), second)

    def reference(x, first, g, b, second):
        return F.conv2d(F.relu(F.group_norm(F.conv2d(x, first), groups or channels, g, b)), second)

    weights = [
        random(channels, 3, 1, 1),
        random(channels),
        random(channels, seed=1),
        random(2, channels, 1, 1),
    ]
    assert len(check(network, reference, [random(2, 3, 9, 7)], weights, device=device_for(device_class))) == 3


@each_device_class
def test_symbolic_row_length(device_class):
    model = compile_graph(op.nn.softmax, [random(2, 3)], device=device_for(device_class), shapes=["mn"])
    for shape in [(1, 1), (9, 515)]:
        assert_matches(model(random(*shape)), F.softmax(torch.from_numpy(random(*shape)), -1))
