"""Configs with 16×16×16 fragments or subgroups of 64, which lavapipe cannot run, build under RADV."""

import pytest

from benchmarks.radv import describe
from tests.vulkan.compiler.kernels.problems import CASES, compiled, configs_of, sampled

pytestmark = pytest.mark.radv


def assert_builds(radv, name, precision, config):
    """At these odd sizes a few configs spill, but none that the cost model puts in its better half."""
    configs = configs_of(name, precision, radv.info)
    for kernel in compiled(name, precision, radv.info, config)[0].kernels:
        report = describe(radv, kernel)
        assert not (report["spills"] or report["scratch_bytes"]) or 2 * configs.index(config) > len(
            configs
        ), config


@pytest.mark.parametrize(("name", "precision"), CASES[1::4])
def test_a_seeded_sample(radv, name, precision):
    assert_builds(radv, name, precision, sampled(name, precision, radv.info))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "precision"), CASES)
def test_all(radv, name, precision):
    """The others differ from those that lavapipe runs in nothing but their number of shares."""
    configs = configs_of(name, precision, radv.info)
    for config in {str({**vars(c), "split_k": 1, "split_kv": 1}): c for c in configs}.values():
        assert_builds(radv, name, precision, config)
