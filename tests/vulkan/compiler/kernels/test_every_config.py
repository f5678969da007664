"""The configs meant for GPUs give right answers, in every precision, at odd and symbolic sizes."""

import pytest

from targets.vulkan.api.model import open_model
from targets.vulkan.device.info import DeviceClass
from tests.vulkan.compiler.kernels.problems import CASES, compiled, configs_of, examples, sampled
from tests.vulkan.graphs import assert_matches, device_as

pytestmark = [pytest.mark.device, pytest.mark.one_driver]


def assert_right(name, precision, device, config):
    model = open_model(*compiled(name, precision, device, config), 0)
    # On tensor cores, attention's probabilities are rounded to float16. Nothing else here is inexact in it.
    tolerance = 1e-3 if config.mma and "attention" in name else 1e-5
    for inputs, expected in examples(name):
        try:
            assert_matches(model(*inputs), expected, tolerance)
        except AssertionError as error:
            raise AssertionError(f"{config} is wrong for {[x.shape for x in inputs]}") from error


@pytest.mark.parametrize(("name", "precision"), CASES[::2])
def test_a_seeded_sample(name, precision):
    device = device_as(DeviceClass.DESKTOP)
    assert_right(name, precision, device, sampled(name, precision, device))


@pytest.mark.slow
@pytest.mark.parametrize("device_class", [DeviceClass.DESKTOP, DeviceClass.CPU], ids=lambda kind: kind.value)
@pytest.mark.parametrize(("name", "precision"), CASES)
def test_all(name, precision, device_class):
    """Mobile devices are offered the same configs as desktop ones, in another order."""
    device = device_as(device_class)
    for config in configs_of(name, precision, device):
        assert_right(name, precision, device, config)
