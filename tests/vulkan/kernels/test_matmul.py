import numpy as np
import pytest
import torch
from tvm.relax import op

from targets.vulkan.device import DeviceClass
from tests.vulkan.graphs import assert_matches, check, compile_graph, device_as, each_device_class, random

pytestmark = pytest.mark.device


@each_device_class
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((70, 48), (48, 72)),
        ((13, 7), (7, 5)),
        ((1, 300), (300, 37)),
        ((9,), (2, 9, 6)),
        ((2, 5, 12), (12, 8)),
        ((2, 1, 10, 6), (3, 6, 11)),
        ((10, 2052), (2052, 8)),
    ],
    ids=str,
)
def test_product_of_two_inputs(left, right, device_class):
    inputs = [random(*left), random(*right, seed=1)]
    assert check(op.matmul, torch.matmul, inputs, device=device_as(device_class))[0] == ["matmul"]


@each_device_class
@pytest.mark.parametrize(("rows", "depth", "columns"), [(33, 64, 96), (3, 35, 41)])
def test_linear_layer_is_one_kernel(rows, depth, columns, device_class):
    kernels = check(
        lambda x, w, b: op.nn.gelu(op.linear(x, w, b)),
        lambda x, w, b: torch.nn.functional.gelu(x @ w.T + b),
        [random(rows, depth)],
        [random(columns, depth), random(columns)],
        device=device_as(device_class),
    )
    assert kernels == [["unpack", "matmul", "add", "gelu"]]


@each_device_class
def test_symbolic_sizes(device_class):
    examples = [random(2, 3, 4), random(2, 4, 5)]
    model = compile_graph(op.matmul, examples, device=device_as(device_class), shapes=["bmk", "bkn"])
    for b, m, k, n in [(1, 1, 1, 1), (2, 67, 21, 9), (3, 4, 64, 130)]:
        left, right = random(b, m, k), random(b, k, n)
        assert_matches(model(left, right), left @ right)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_infinity_stays_in_its_own_row_and_column():
    left, right = random(5, 7), random(7, 6)
    left[4, 6], right[6, 5] = np.inf, np.inf
    result = compile_graph(op.matmul, [left, right])(left, right)
    np.testing.assert_array_equal(np.isfinite(result), np.isfinite(left @ right))


def test_integers_are_exact():
    left, right = (np.random.default_rng(seed).integers(-9000, 9000, (9, 9), "int32") for seed in (0, 1))
    np.testing.assert_array_equal(compile_graph(op.matmul, [left, right])(left, right), left @ right)


def test_half_precision_sums_in_single():
    ones = np.ones((4, 4096), "float16")
    assert (compile_graph(op.matmul, [ones, ones.T.copy()])(ones, ones.T.copy()) == 4096).all()


@pytest.mark.parametrize(("m", "k", "n"), [(128, 64, 64), (67, 45, 70)])
def test_half_precision_uses_matrix_units_where_there_are_any(m, k, n):
    device = device_as(DeviceClass.DESKTOP)
    left, right = random(m, k, dtype="float16"), random(k, n, dtype="float16")
    model = compile_graph(lambda x, w: op.nn.relu(op.matmul(x, w)), [left], [right], device)
    assert (model._plan.kernels[0].matrix_shape is not None) == bool(device.matrix_shapes)
    assert_matches(model(left), np.maximum(left.astype("float32") @ right.astype("float32"), 0), 1e-3)
