"""Networks compile inside every profile's features and limits."""

import pytest

from benchmarks import models
from benchmarks.cases import Case
from examples import network
from targets.vulkan.profiles import PROFILES

CASES = {"demo": lambda: Case(*network.build())} | models.CASES
NAMES = [pytest.param(name, marks=[] if name == "demo" else pytest.mark.slow) for name in CASES]


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("name", NAMES)
def test_a_network_fits(name, profile):
    device = PROFILES[profile]
    plan, weights = CASES[name]().compile(device)
    assert plan.kernels
    for kernel in plan.kernels:
        kernel.check_fits(device)
    assert max(array.nbytes for array in weights.values()) <= device.max_storage_buffer_bytes
