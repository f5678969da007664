import pytest

from benchmarks.networks import NETWORKS
from benchmarks.pretrained.cases import FORMATS, measure
from benchmarks.pretrained.models import MODELS
from targets import vulkan
from targets.vulkan.support.measure import relative_error
from targets.vulkan.tools.inspection.reference import run_reference


@pytest.mark.device
@pytest.mark.one_driver
@pytest.mark.parametrize("name", ["resnet50", "minilm"])
def test_a_pretrained_network_matches_onnx_runtime(name):
    network = NETWORKS[name]()
    actual = vulkan.compile(network.path, shapes=network.shapes).run(network.feeds)
    expected = run_reference(network.path, network.feeds)
    assert actual.keys() == expected.keys()
    for output, array in expected.items():
        assert relative_error(actual[output], array) <= 1e-4


IN_CI = [("dinov2_small", "pt2")]


@pytest.mark.device
@pytest.mark.one_driver
@pytest.mark.parametrize(
    ("name", "form"),
    [
        pytest.param(name, form, marks=() if (name, form) in IN_CI else pytest.mark.slow)
        for name in MODELS
        for form in FORMATS
    ],
)
def test_an_exported_checkpoint_matches_eager_pytorch(name, form):
    assert measure(name, form)["error"] <= 1e-4
