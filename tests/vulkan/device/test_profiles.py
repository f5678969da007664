"""Networks compile inside every profile's features and limits."""

from itertools import product

import pytest

from benchmarks import models
from benchmarks.cases import Case
from examples import network
from targets.vulkan.device.profiles import PROFILES
from targets.vulkan.runtime import check_fits

CASES = {"demo": lambda: Case(*network.build())} | models.CASES
# The least able, and the vendors' whose limits differ most from those that other tests compile for.
QUICK = [("demo", profile) for profile in ("minimum", "amd", "intel", "mali")]
PAIRS = [
    pytest.param(*pair, marks=[] if pair in QUICK else pytest.mark.slow) for pair in product(CASES, PROFILES)
]


@pytest.mark.parametrize(("name", "profile"), PAIRS)
def test_a_network_fits(name, profile):
    device = PROFILES[profile]
    plan, weights = CASES[name]().compile(device)
    assert plan.kernels
    for kernel in plan.kernels:
        check_fits(kernel, device)
    assert max(array.nbytes for array in weights.values()) <= device.max_storage_buffer_bytes
