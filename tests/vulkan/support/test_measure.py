import numpy as np
import pytest
from numpy import inf, nan

from targets.vulkan.support.measure import interleave, relative_error


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([1.0, -8.0], [2.0, -8.0], 0.125),
        ([0.5], [0.0], 0.5),
        ([nan, inf, 1.0], [nan, inf, 2.0], 0.5),
        ([], [], 0),
        ([nan], [1.0], inf),
        ([1.0], [nan], inf),
        ([-inf], [inf], inf),
        ([2**60], [2**60 + 1], inf),
        ([1], [1.0], inf),
        ([[1.0]], [1.0], inf),
    ],
)
def test_relative_error(actual, expected, error):
    assert relative_error(np.array(actual), np.array(expected)) == error


def test_contenders_take_turns():
    order = []
    timings = interleave({name: lambda name=name: order.append(name) for name in "ab"}, runs=3)
    assert "".join(order) == "ababab"
    assert [timing.runs for timing in timings.values()] == [3, 3]
