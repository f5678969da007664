from dataclasses import replace

import numpy as np
import pytest
import torch
from tvm.relax import op

from targets import vulkan
from targets.vulkan.device.info import DeviceClass, MmaShape
from targets.vulkan.device.profiles import PROFILES
from tests.vulkan.graphs import (
    assert_matches,
    check,
    compile_graph,
    device_as,
    device_for,
    each_device_class,
    random,
)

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
    assert check(op.matmul, torch.matmul, inputs, device=device_for(device_class))[0] == ["matmul"]


@each_device_class
@pytest.mark.parametrize(("rows", "k_size", "columns"), [(33, 64, 96), (3, 35, 41)])
def test_linear_layer_is_one_kernel(rows, k_size, columns, device_class):
    kernels = check(
        lambda x, w, b: op.nn.gelu(op.linear(x, w, b)),
        lambda x, w, b: torch.nn.functional.gelu(x @ w.T + b),
        [random(rows, k_size)],
        [random(columns, k_size), random(columns)],
        device=device_for(device_class),
    )
    assert kernels == [["unpack", "matmul", "add", "gelu"]]


@each_device_class
def test_symbolic_sizes(device_class):
    examples = [random(2, 3, 4), random(2, 4, 5)]
    model = compile_graph(op.matmul, examples, device=device_for(device_class), shapes=["bmk", "bkn"])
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


@pytest.mark.one_driver
def test_half_precision_uses_tensor_cores_where_there_are_any():
    device = device_as(DeviceClass.DESKTOP)
    left, right = random(19, 450, dtype="float16"), random(450, 70, dtype="float16")
    model = compile_graph(lambda x, w: op.nn.relu(op.matmul(x, w)), [left], [right], device)
    assert (model._plan.kernels[0].matrix_shape is not None) == bool(device.matrix_shapes)
    assert_matches(model(left), np.maximum(left.astype("float32") @ right.astype("float32"), 0), 1e-3)


@pytest.mark.one_driver
def test_a_model_for_a_profile_takes_tensor_cores_only_where_the_device_has_them(tmp_path):
    local, weight = device_as(DeviceClass.DESKTOP), random(256, 200, dtype="float16")
    shapes = (MmaShape(16, 16, 16), MmaShape(*local.matrix_shapes[0]))
    profile = replace(PROFILES["desktop"], subgroup_size=local.subgroup_size, optional_mma_shapes=shapes)
    x = random(250, 256, dtype="float16")
    compile_graph(op.matmul, [x], [weight], profile).save(tmp_path / "model.rvk")
    model = vulkan.load(tmp_path / "model.rvk")

    def taken(device):
        return {model._plan.kernels[each.kernel].matrix_shape for each in model._file.trace([x], device)} - {
            None
        }

    assert taken(local) == {local.matrix_shapes[0]}
    assert taken(replace(local, mma_shapes=shapes)) == {(16, 16, 16)}
    assert taken(replace(local, mma_shapes=())) == set()
    assert_matches(model(x), x.astype("float32") @ weight.astype("float32"), 1e-3)


@pytest.mark.one_driver
def test_a_recording_takes_the_config_for_its_size():
    device, weight = replace(device_as(DeviceClass.DESKTOP), cores=16), random(1024, 64)
    model = compile_graph(op.matmul, [random(1, 1024)], [weight], device, shapes=[("m", 1024)])
    kernels = []
    for rows in (1, 128, 1500):
        x = random(rows, 1024)
        assert_matches(model(x), x @ weight)
        kernels.append([time.kernel for time in model._dispatch_times({"x0": x})])
    # Partial results grow with the rows, so the config for the largest sizes never splits K.
    assert len({names[0] for names in kernels}) == 3 and len(kernels[-1]) == 1
