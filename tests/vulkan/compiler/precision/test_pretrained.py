"""Whole networks in float16, and as ONNX Runtime's tool quantizes them."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnxruntime import quantization

from benchmarks.networks import NETWORKS
from targets import vulkan
from targets.vulkan.support.measure import cosine_similarity
from targets.vulkan.tools.inspection.reference import run_reference

pytestmark = [pytest.mark.device, pytest.mark.one_driver]
slow = pytest.mark.slow


def assert_close_and_small(model, network, reference, least_similarity, largest_share):
    """The share is of the float32 weights in the file, which is less than they take when prepared."""
    actual, expected = model.run(network.feeds), run_reference(reference, network.feeds)
    similarity = min(cosine_similarity(actual[name], array) for name, array in expected.items())
    plain = sum(
        onnx.numpy_helper.to_array(tensor).nbytes for tensor in onnx.load(network.path).graph.initializer
    )
    share = model._memory().weights / plain
    print(f"cosine similarity {similarity:.6f}, {share:.1%} of the weights")
    assert similarity >= least_similarity and share <= largest_share


@pytest.mark.parametrize("name", ["minilm", pytest.param("resnet50", marks=slow)])
def test_float16(name):
    network = NETWORKS[name]()
    assert_close_and_small(
        vulkan.compile(network.path, network.shapes, "fp16"), network, network.path, 0.999, 0.55
    )


def test_the_published_dynamically_quantized_minilm():
    network = NETWORKS["minilm"]()
    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    assert_close_and_small(vulkan.compile(path, network.shapes), network, path, 0.99, 0.3)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        rng = np.random.default_rng(1)
        self._feeds = iter(
            [{name: rng.standard_normal(x.shape, np.float32) for name, x in feeds.items()} for _ in range(4)]
        )

    def get_next(self):
        return next(self._feeds, None)


@slow
@pytest.mark.parametrize(("form", "activations"), [("QDQ", "QInt8"), ("QOperator", "QUInt8")])
def test_resnet50_quantized_by_onnx_runtime(form, activations, tmp_path):
    network, folded, path = NETWORKS["resnet50"](), tmp_path / "folded.onnx", tmp_path / "quantized.onnx"
    quantization.quant_pre_process(network.path, folded, skip_symbolic_shape=True)
    quantization.quantize_static(
        folded,
        path,
        Calibration(network.feeds),
        quantization.QuantFormat[form],
        activation_type=quantization.QuantType[activations],
        per_channel=True,
        # Without it ONNX Runtime's own sums saturate on CPUs that lack VNNI.
        reduce_range=True,
    )
    model = vulkan.compile(path, network.shapes)
    assert_close_and_small(model, network, path, 0.99, 0.3)
    products = [source for source in model._plan.sources if {"conv2d", "matmul"} & set(source.operators)]
    assert len(products) == 54 and len(model._plan.sources) < 70
