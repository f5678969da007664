import pytest

from tests.frontends.onnx.graphs import assert_matches, differences, run_reference, with_weights
from tests.frontends.onnx.random_graphs import random_graph

TOLERANCE = 1e-4
# Those after the first nineteen have each found a fault.
QUICK = {*range(19), 81, 421, 539, 600, 1582}
QUICK_AS_WEIGHTS = {*range(4), 305, 527}


def each_seed(count, quick):
    seeds = [pytest.param(seed, marks=() if seed in quick else pytest.mark.slow) for seed in range(count)]
    return pytest.mark.parametrize("seed", seeds)


@pytest.mark.device
@pytest.mark.one_driver
@each_seed(2000, QUICK)
def test_a_random_graph_matches_onnx_runtime(seed):
    assert_matches(*random_graph(seed), tolerance=TOLERANCE)


@pytest.mark.device
@pytest.mark.one_driver
@each_seed(1000, QUICK_AS_WEIGHTS)
def test_a_random_graph_of_weights_matches_onnx_runtime(seed):
    assert_matches(with_weights(*random_graph(seed)), {}, tolerance=TOLERANCE)


def test_a_seed_decides_the_graph():
    assert random_graph(5)[0] == random_graph(5)[0] != random_graph(6)[0]


def test_the_comparison_sees_one_changed_element():
    for seed in range(10):
        expected = run_reference(*random_graph(seed))
        name, changed = next((name, array.copy()) for name, array in expected.items())
        changed.flat[-1] = not changed.flat[-1] if changed.dtype == bool else changed.flat[-1] + 1
        assert len(list(differences({**expected, name: changed}, expected, TOLERANCE))) == 1
