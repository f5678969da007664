import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tvm.relax import op

from targets import vulkan
from targets.vulkan.compiler.graph import convolutions
from targets.vulkan.compiler.kernels import winograd
from targets.vulkan.device.info import DeviceClass
from targets.vulkan.plan.steps import all_steps
from tests.vulkan.graphs import (
    assert_matches,
    check,
    compile_graph,
    device_as,
    device_for,
    dispatched,
    each_device_class,
    make_module,
    random,
)

pytestmark = pytest.mark.device

# Input shape, weight shape, stride, padding, dilation, groups.
CASES = {
    "stem": ((1, 3, 17, 15), (10, 3, 7, 7), 2, 3, 1, 1),
    "pointwise": ((2, 32, 5, 6), (40, 32, 1, 1), 1, 0, 1, 1),
    "dilated": ((1, 16, 9, 9), (5, 16, 3, 3), 1, 2, 2, 1),
    "grouped": ((1, 6, 6, 6), (8, 3, 3, 3), 1, 1, 1, 2),
    "narrow groups": ((1, 6, 6, 6), (9, 2, 3, 3), 1, 1, 1, 3),
    "depthwise": ((1, 10, 9, 11), (10, 1, 3, 3), 2, 1, 1, 10),
    "deep": ((1, 256, 4, 4), (8, 256, 3, 3), 1, 1, 1, 1),
    "1-D": ((2, 5, 19), (7, 5, 4), 3, 1, 1, 1),
    "3-D": ((1, 2, 4, 5, 6), (3, 2, 2, 3, 2), 1, 1, 1, 1),
}


@each_device_class
@pytest.mark.parametrize("case", CASES)
def test_convolution(case, device_class):
    data, weight, stride, padding, dilation, groups = CASES[case]
    name = f"conv{len(data) - 2}d"
    kernels = check(
        lambda x, w: op.nn.relu(getattr(op.nn, name)(x, w, stride, padding, dilation, groups)),
        lambda x, w: F.relu(getattr(F, name)(x, w, None, stride, padding, dilation, groups)),
        [random(*data)],
        [random(*weight)],
        device=device_for(device_class),
    )
    assert kernels[0] == ["unpack", name, "relu"]


@each_device_class
@pytest.mark.parametrize(
    ("channels", "window", "stride", "dilation", "groups"),
    [(7, 3, 2, 1, 1), (8, 4, 2, 1, 2), (3, 2, 3, 2, 1)],
)
def test_transposed_convolution(channels, window, stride, dilation, groups, device_class):
    check(
        lambda x, w: op.nn.conv2d_transpose(x, w, stride, 1, 1, dilation, groups),
        lambda x, w: F.conv_transpose2d(x, w, None, stride, 1, 1, groups, dilation),
        [random(1, channels, 4, 5)],
        [random(channels, 4 if groups > 1 else 5, window, window)],
        device=device_for(device_class),
    )


@each_device_class
@pytest.mark.parametrize(("size", "tile"), [((25, 22), 4), ((11, 13), 2)], ids=["4x4 tiles", "2x2 tiles"])
def test_winograd(size, tile, device_class, monkeypatch):
    monkeypatch.setattr(convolutions, "choose_algorithm", lambda *_: tile)
    kernels = check(
        lambda x, w: op.nn.relu(op.nn.conv2d(x, w, padding=1)),
        lambda x, w: F.relu(F.conv2d(x, w, padding=1)),
        [random(1, 66, *size)],
        [random(65, 66, 3, 3)],
        device=device_for(device_class),
        tolerance=2e-5,
    )
    assert kernels == [["unpack", "winograd", "relu"]] * 3


@pytest.mark.one_driver
@pytest.mark.parametrize("batch", [3, "n"])
def test_winograd_takes_its_tiles_in_chunks_that_fit_a_binding(batch, monkeypatch):
    monkeypatch.setattr(convolutions, "choose_algorithm", lambda *_: 2)
    monkeypatch.setattr(winograd, "MAX_SCRATCH_BYTES", 7 * 16 * 32 * 4)
    x, weight = random(3, 32, 5, 7), random(32, 32, 3, 3)
    model = compile_graph(op.nn.conv2d, [x], [weight], shapes=[(batch, 32, 5, 7)])
    for given in [x] if batch == 3 else [x, x[:1], x[:0], random(5, 32, 5, 7)]:
        expected = torch.conv2d(torch.from_numpy(given), torch.from_numpy(weight)).numpy()
        np.testing.assert_allclose(model(given), expected, atol=1e-4)
    assert len(dispatched(model, x)) == 3 * 3


@pytest.mark.one_driver
def test_without_winograd_a_nan_stays_in_its_window(monkeypatch):
    monkeypatch.setattr(convolutions, "choose_algorithm", lambda *_: 4)
    x, weight = random(1, 32, 10, 10), random(32, 32, 3, 3)
    x[0, 0, 3, 3] = np.nan
    mod = make_module(op.nn.conv2d, [(x.shape, "float32"), (weight.shape, "float32")], num_input=1)
    spread, direct = (vulkan.compile(mod, weights=[weight], winograd=flag)(x) for flag in (True, False))
    assert_matches(direct, torch.conv2d(torch.from_numpy(x), torch.from_numpy(weight)))
    assert np.isnan(spread).sum() > np.isnan(direct).sum() == 32 * 9


@pytest.mark.one_driver
def test_input_channels_of_a_symbolic_count():
    x, weight = random(1, 40, 5, 5).round(), random(32, 40, 3, 3).round()
    device, shapes = device_as(DeviceClass.DESKTOP), [(1, "c", 5, 5)]
    for precision in ("fp32", "fp16"):
        model = compile_graph(op.nn.conv2d, [x], [weight], device, shapes, precision)
        assert_matches(model(x), torch.conv2d(torch.from_numpy(x), torch.from_numpy(weight)))


def test_channels_last_with_the_weight_as_an_input():
    check(
        lambda x, w: op.nn.conv2d(x, w, padding=(0, 1, 2, 0), data_layout="NHWC", kernel_layout="HWIO"),
        lambda x, w: F.conv2d(F.pad(x.permute(0, 3, 1, 2), (1, 0, 0, 2)), w.permute(3, 2, 0, 1)).permute(
            0, 2, 3, 1
        ),
        [random(1, 6, 7, 5), random(3, 2, 5, 6)],
    )


def test_symbolic_batch_and_image_size():
    filters = [random(6, 3, 3, 3), random(5, 6, 1, 1)]
    model = compile_graph(
        lambda x, a, b: op.nn.conv2d(op.nn.conv2d(x, a, 2, 1), b),
        [random(1, 3, 4, 4)],
        filters,
        shapes=[("n", 3, "h", "w")],
    )
    for shape in [(1, 3, 1, 1), (3, 3, 10, 7)]:
        x, (a, b) = random(*shape), map(torch.from_numpy, filters)
        assert_matches(model(x), F.conv2d(F.conv2d(torch.from_numpy(x), a, None, 2, 1), b))


@pytest.mark.one_driver
@pytest.mark.parametrize("batch", [1, "n"])
def test_winograds_temporaries_have_memory_of_their_own(batch):
    """If they shared it, the answer would depend on the order in which a driver runs workgroups."""
    x, weight = random(1, 64, 26, 26), random(64, 64, 3, 3)
    model = compile_graph(op.nn.conv2d, [x], [weight], shapes=[(batch, 64, 26, 26)])
    dispatches = [step for step in all_steps(model._plan.steps) if step.kind == "dispatch"]
    assert [len(set(step.buffers)) for step in dispatches] == [2, 3, 2]
    assert_matches(model(x), torch.conv2d(torch.from_numpy(x), torch.from_numpy(weight)), 1e-4)
