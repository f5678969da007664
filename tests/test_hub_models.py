"""Models as they are downloaded, with their sizes left open, against ONNX Runtime or transformers."""

import numpy as np
import onnx
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download

from benchmarks.networks import torch_module
from benchmarks.pretrained.models import MODELS
from examples import seq2seq, speak, transcribe, wav
from targets import vulkan
from targets.vulkan.support.measure import largest_error, relative_error
from targets.vulkan.tools.inspection.reference import run_reference

pytestmark = [pytest.mark.device, pytest.mark.slow]
SENTENCE = "The quick brown fox jumps over the lazy dog."
DYNAMIC = torch.export.Dim.DYNAMIC


def test_a_piper_voice_without_its_noise():
    path = hf_hub_download(speak.VOICES, speak.VOICE)
    model = vulkan.compile(path, seed=0)
    for length in (31, 8):
        ids = np.random.default_rng(length).integers(3, 100, (1, length))
        feeds = {"input": ids, "input_lengths": np.array([length]), "scales": np.float32([0, 1, 0])}
        error = largest_error(model.run(feeds), run_reference(path, feeds))
        print(f"piper: {error:.1e}")
        assert error < 1e-3


def test_whisper_hears_what_piper_says(tmp_path):
    speak.speak(SENTENCE, tmp_path / "sentence.wav")
    samples = wav.read(tmp_path / "sentence.wav", transcribe.RATE)
    processor = transformers.WhisperProcessor.from_pretrained(transcribe.CHECKPOINT)
    reference = transformers.WhisperForConditionalGeneration.from_pretrained(transcribe.CHECKPOINT)
    features = processor(samples, sampling_rate=transcribe.RATE, return_tensors="pt").input_features
    (tokens,) = reference.generate(features, language="en", task="transcribe")
    heard = transcribe.transcribe(samples)
    print(heard)
    assert heard == processor.decode(tokens, skip_special_tokens=True).strip()
    assert heard.lower().rstrip(".") == SENTENCE.lower().rstrip(".")


def test_flan_t5_generates():
    tokenizer = transformers.AutoTokenizer.from_pretrained("google/flan-t5-small")
    model = transformers.T5ForConditionalGeneration.from_pretrained("google/flan-t5-small").eval()
    prompts = [f"Translate to German: {SENTENCE}", "What color is the sky?"]
    inputs = [tokenizer(prompt, return_tensors="pt").input_ids for prompt in prompts]
    expected = [model.generate(ids, max_new_tokens=30)[0].tolist() for ids in inputs]
    module = torch_module(model.encoder, lambda ids: model.encoder(ids).last_hidden_state)
    encoder = vulkan.compile(torch.export.export(module, (inputs[0],), dynamic_shapes=(({1: DYNAMIC},),)))
    decoder = seq2seq.Decoder(model, 32)
    for ids, (start, *tokens, end) in zip(inputs, expected, strict=True):
        assert end == tokenizer.eos_token_id and decoder.generate(encoder(ids), [start], end) == tokens


@pytest.mark.parametrize(
    ("name", "axes", "shapes"),
    [
        ("wav2vec2_base", [1], [(1, 16_000), (1, 7_777)]),
        ("detr", [2, 3], [(1, 3, 320, 416), (1, 3, 250, 187)]),
    ],
)
@torch.no_grad()
def test_one_compile_serves_every_size(name, axes, shapes):
    model, outputs = MODELS[name].load().eval(), MODELS[name].outputs
    module = torch_module(model, lambda x: {key: value for key, value in model(x).items() if key in outputs})
    inputs = [torch.randn(shape, generator=torch.Generator().manual_seed(0)) for shape in shapes]
    sizes = ((dict.fromkeys(axes, DYNAMIC),),)
    compiled = vulkan.compile(torch.export.export(module, (inputs[0],), dynamic_shapes=sizes))
    for x in inputs:
        expected = {key: value.numpy() for key, value in module(x).items()}
        error = largest_error(compiled.run({compiled.inputs[0].name: x}), expected)
        print(f"{name}: {error:.1e}")
        assert error < 1e-4


@pytest.mark.parametrize("file", ["model", "model_quantized"])
def test_kokoro(file):
    """It is compared in stages, each of which starts from the reference's values.

    The phase of a bin that is next to zero may be anything. In the quantized file, one byte that is rounded
    the other way changes the sound entirely, also in ONNX Runtime.
    """
    path = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", f"onnx/{file}.onnx")
    feeds = {
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]),
        "style": np.random.default_rng(0).normal(0, 0.02, (1, 256)).astype("f4"),
        "speed": np.float32([1]),
    }
    model = onnx.load(path)
    nodes = list(model.graph.node)
    (spectrum,) = (node.output[0] for node in nodes if node.op_type == "STFT")
    (phase,) = (name for node in nodes for name in node.output if name.endswith("generator/Where_1_output_0"))
    rounded = {node.input[0] for node in nodes if node.op_type == "DynamicQuantizeLinear"} - feeds.keys()
    cuts = [phase, *sorted(rounded)]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, [spectrum, *cuts]))
    expected = run_reference(model, feeds)

    # A change of 1e-6 in the style moves the reference's own loudness by a quarter, so this is loose.
    whole, reference = vulkan.compile(path)(*feeds.values()), expected["waveform"]
    assert whole.size == pytest.approx(reference.size, rel=0.1)
    assert 1 / 4 < whole.std() / reference.std() < 4

    given = {f"{name} given": expected[name] for name in cuts}
    for node in nodes:
        node.input[:] = [f"{name} given" if name in cuts else name for name in node.input]
    for name, array in given.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, array.shape))
    actual = vulkan.compile(model, {"input_ids": feeds["input_ids"].shape}).run(feeds | given)
    errors = {name: relative_error(actual[name], expected[name]) for name in expected.keys() - {phase}}
    print(f"Kokoro {file}: {len(errors)} tensors, the largest error {max(errors.values()):.1e}")
    assert not {name: error for name, error in errors.items() if error > 1e-2}
