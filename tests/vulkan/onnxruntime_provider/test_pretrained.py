"""Published models wholly on the provider, and inside their own packages, which need the extra `bench`."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download

from benchmarks.dynamic import sentences
from benchmarks.networks import NETWORKS
from examples import speak
from targets.vulkan import onnxruntime_provider
from targets.vulkan.support.measure import relative_error
from tests.vulkan.onnxruntime_provider.support import assert_agrees, only_vulkan, placed

pytestmark = [pytest.mark.device, pytest.mark.slow]
MINILM = "Xenova/all-MiniLM-L6-v2"
TEXTS = ["The quick brown fox jumps over the lazy dog.", "Hello.", "Vulkan runs on nearly every GPU."]


def test_resnet50():
    network = NETWORKS["resnet50"]()
    assert_agrees(
        onnxruntime_provider.InferenceSession(network.path, only_vulkan()), network.path, network.feeds
    )


def test_minilm_cut_in_each_layer():
    model = onnx.load(NETWORKS["minilm"]().path)
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    for softmax in [node for node in model.graph.node if node.op_type == "Softmax"]:
        result, softmax.output[0] = softmax.output[0], f"{softmax.output[0]}_before"
        # It replaces a value that never occurs.
        attributes = {"imputed_value_floats": [0.0], "replaced_value_float": 7.0, "domain": "ai.onnx.ml"}
        model.graph.node.append(onnx.helper.make_node("Imputer", softmax.output, [result], **attributes))
    session = onnxruntime_provider.InferenceSession(model.SerializeToString(), min_partition_work=0)
    partitions, on_cpu = placed(session)
    assert (partitions, len(on_cpu)) == (7, 6)
    assert_agrees(session, model, sentences(1, 9), sentences(3, 40), tolerance=1e-4)


def test_the_piper_package():
    from piper import PiperConfig, PiperVoice, SynthesisConfig

    path, settings = (hf_hub_download(speak.VOICES, speak.VOICE + suffix) for suffix in ("", ".json"))
    config = PiperConfig.from_dict(json.loads(Path(settings).read_text("utf-8")))
    ours = PiperVoice(session=onnxruntime_provider.InferenceSession(path, only_vulkan()), config=config)
    stock = PiperVoice.load(path, settings)

    def sound(voice, text, config=None):
        return np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text, config)])

    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    for text in TEXTS[:2]:
        assert relative_error(sound(ours, text, without_noise), sound(stock, text, without_noise)) < 1e-3
    first, second = sound(ours, TEXTS[0]), sound(ours, TEXTS[0])
    assert 1.5 < len(first) / config.sample_rate < 6 and not np.array_equal(first, second)


def test_the_fastembed_package(tmp_path):
    from fastembed import TextEmbedding

    for name in (
        "onnx/model.onnx",
        "config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
    ):
        shutil.copy(hf_hub_download(MINILM, name), tmp_path)
    embedding = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=str(tmp_path))
    expected = np.stack(list(embedding.embed(TEXTS)))
    embedding.model.model = session = onnxruntime_provider.InferenceSession(
        tmp_path / "model.onnx", only_vulkan()
    )
    for batch_size in (1, 3):
        assert relative_error(np.stack(list(embedding.embed(TEXTS, batch_size))), expected) < 1e-4
    shapes = [(1, 1), (2, 7), (8, 33), (1, 512)]
    assert_agrees(session, tmp_path / "model.onnx", *(sentences(*shape) for shape in shapes), tolerance=1e-4)
