import pytest

from benchmarks.networks import NETWORKS
from targets import vulkan
from targets.vulkan.measure import relative_error
from targets.vulkan.reference import run_reference


@pytest.mark.device
@pytest.mark.parametrize("name", ["resnet50", "minilm"])
def test_a_pretrained_network_matches_onnx_runtime(name):
    network = NETWORKS[name]()
    actual = vulkan.compile(network.path, shapes=network.shapes).run(network.feeds)
    expected = run_reference(network.path, network.feeds)
    assert actual.keys() == expected.keys()
    for output, array in expected.items():
        assert relative_error(actual[output], array) <= 1e-4
