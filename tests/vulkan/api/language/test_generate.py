import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from typer.testing import CliRunner

from targets import vulkan
from targets.vulkan import runtime
from targets.vulkan.api.language.decoder import Decoder
from targets.vulkan.api.language.sources import open_checkpoint
from targets.vulkan.compiler import language
from targets.vulkan.device.info import DeviceClass
from targets.vulkan.plan.request import Precision
from targets.vulkan.tools.cli import app
from tests.vulkan.api.language.conftest import CHUNK, CONFIGS, greedy
from tests.vulkan.graphs import assert_matches, device_as

device, one_driver = pytest.mark.device, pytest.mark.one_driver


@device
@pytest.mark.parametrize(
    "kind", [kind if kind == "llama" else pytest.param(kind, marks=one_driver) for kind in CONFIGS]
)
def test_logits_match_transformers_across_chunks_and_single_tokens(checkpoint, kind):
    folder, reference, _ = checkpoint(kind)
    tokens = np.random.default_rng(0).integers(256, size=CHUNK + 44).tolist()
    expected = reference(torch.tensor([tokens])).logits[0].detach().numpy()
    decoder = Decoder.of(open_checkpoint(folder), 400, Precision.FP32)
    assert_matches(np.concatenate(list(decoder.feed(tokens[:-3], 0))), expected[[CHUNK - 1, -4]], 1e-4)
    for position in range(len(tokens) - 3, len(tokens)):
        assert_matches(next(decoder.feed([tokens[position]], position))[0], expected[position], 1e-4)


@device
@one_driver
@pytest.mark.parametrize("kind", [kind for kind in CONFIGS if kind not in ("llama", "gpt2")])
def test_greedy_tokens_equal_those_of_transformers_past_the_window_and_the_short_length(checkpoint, kind):
    folder, reference, _ = checkpoint(kind)
    model = vulkan.LanguageModel(folder)
    # The second starts short again, with the keys of a long text in the cache.
    for count in (30, 5):
        list(generation := model.generate("Hello, world", count))
        assert len(generation.tokens) == count
        assert generation.tokens == greedy(reference, generation.prompt_tokens, count)


@device
@one_driver
@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "precision", "tolerance"),
    [
        ("llama", "fp32", 1e-4),
        ("llama", "fp16", 1e-2),
        ("llama", "int8-fp16", 5e-2),
        ("gemma3", "fp16", 1e-2),
        ("qwen3_moe", "fp32", 1e-4),
    ],
)
def test_the_configs_for_gpus_match_transformers_too(checkpoint, monkeypatch, kind, precision, tolerance):
    folder, reference, _ = checkpoint(kind)
    as_gpu = device_as(DeviceClass.DESKTOP)
    monkeypatch.setattr(runtime, "find_device", lambda index: as_gpu)
    tokens = np.random.default_rng(0).integers(256, size=CHUNK + 44).tolist()
    expected = reference(torch.tensor([tokens])).logits[0].detach().numpy()
    decoder = Decoder.of(open_checkpoint(folder), 400, Precision(precision))
    assert_matches(np.concatenate(list(decoder.feed(tokens[:-1], 0))), expected[[CHUNK - 1, -2]], tolerance)
    assert_matches(next(decoder.feed(tokens[-1:], len(tokens) - 1))[0], expected[-1], tolerance)


@device
@one_driver
def test_weights_are_on_the_device_once_and_every_token_replays_one_recording(checkpoint, monkeypatch):
    folder = checkpoint("llama")[0]
    compiled = Decoder.of(open_checkpoint(folder), 400, Precision.FP32)
    monkeypatch.delattr(language, "compile_decoder")
    for decoder in (compiled, Decoder.of(open_checkpoint(folder), 400, Precision.FP32)):
        prefill, decode, advance = (weights.values() for _, weights in decoder._file.entries().values())
        assert set(map(id, prefill)) == set(map(id, decode)) == set(map(id, advance))
    for position in range(9):
        next(decoder.feed([position], position))
    statistics = decoder._session.statistics()
    assert statistics.recordings == 1
    assert statistics.weight_bytes == sum(weight.nbytes for weight in decoder._file.compiled()[1].values())


@device
@one_driver
def test_generations_follow_the_chat_template_and_may_interleave(checkpoint):
    folder, reference, tokenizer = checkpoint("llama")
    model = vulkan.LanguageModel(folder)
    chat, plain = model.generate("Où?", 20), model.generate("Où?", 20, chat=False)
    turn = tokenizer.apply_chat_template([{"role": "user", "content": "Où?"}], add_generation_prompt=True)
    assert (chat.prompt_tokens, plain.prompt_tokens) == (turn["input_ids"], tokenizer.encode("Où?"))
    first = next(iter(chat))
    list(plain)
    assert (first + "".join(chat)).rstrip("\ufffd") == tokenizer.decode(chat.tokens, True).rstrip("\ufffd")
    for generation in (chat, plain):
        assert generation.tokens == greedy(reference, generation.prompt_tokens, 20)
    assert chat.tokens_per_second > 0 and chat.stop_reason == "max_tokens"


@device
@one_driver
def test_the_capacity_refuses_a_prompt_and_ends_an_answer(checkpoint):
    model = vulkan.LanguageModel(checkpoint("llama")[0])
    with pytest.raises(vulkan.InputError, match="The prompt has 401 tokens, and the capacity is 400"):
        model.generate("a" * 401, chat=False)
    with pytest.raises(vulkan.InputError, match="has 0 tokens"):
        model.generate("", chat=False)
    with pytest.raises(vulkan.InputError, match="this model has 400 positions"):
        vulkan.LanguageModel(checkpoint("llama")[0], capacity=401)
    list(generation := model.generate("a" * 398, chat=False))
    assert (len(generation.tokens), generation.stop_reason) == (3, "capacity")


@device
@one_driver
def test_the_command_streams_and_reports(checkpoint):
    folder, reference, tokenizer = checkpoint("llama")
    arguments = ["generate", str(folder), "--prompt", "Hello", "--no-chat", "--max-tokens", "9"]
    report = json.loads(CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False).stdout)
    assert report["tokens"] == greedy(reference, tokenizer.encode("Hello"), 9)
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.stdout == report["text"] + "\n" and "wrote 9 at" in result.stderr


@device
@one_driver
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", "{", "Cannot read .*config.json"),
        ("config.json", '{"model_type": "t5", "n_positions": 99}', "model type 't5' is not supported"),
        ("config.json", '{"model_type": "gpt2", "n_head": "two"}', "has 'two' for 'n_head'"),
        ("config.json", '{"model_type": "gpt2", "n_positions": 99, "n_head": 0}', "lacks 'n_head'"),
        ("config.json", '{"n_positions": 99, "quantization_config": {"bits": 4}}', "'quantization_config'"),
        ("config.json", '{"n_positions": 99, "is_causal": false}', "sets 'is_causal'"),
        ("generation_config.json", '{"no_repeat_ngram_size": 2}', "sets 'no_repeat_ngram_size'"),
        ("generation_config.json", '{"repetition_penalty": "high"}', "'repetition_penalty' is 'high'"),
        ("tokenizer.json", "[]", "Cannot read .*tokenizer.json"),
        ("model.safetensors", "junk", "Cannot read .*model.safetensors"),
        ("chat_template.jinja", "{{ messages.__class__.__mro__[1] }}", "chat template fails"),
        ("chat_template.jinja", "{{ 1 / 0 }}", "chat template fails"),
        ("chat_template.jinja", "{{ raise_exception('no') }}", "^The chat template refuses"),
    ],
)
def test_a_bad_checkpoint_is_named(checkpoint, tmp_path, name, content, message):
    shutil.copytree(checkpoint("llama")[0], tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_text(content)
    with pytest.raises(vulkan.Error, match=message):
        vulkan.LanguageModel(tmp_path).generate("Hello")


@device
@one_driver
@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("llama", {"partial_rotary_factor": 0.5}, "sets 'partial_rotary_factor'"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2}}, "scaling 'dynamic' is not supported"),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 0}}, "not a number above 0"),
        ("llama", {"num_hidden_layers": 1 << 31}, "has 2147483648 for 'num_hidden_layers'"),
        ("llama", {"rms_norm_eps": float("nan")}, "has nan for 'rms_norm_eps'"),
        ("gpt2", {"n_positions": 401}, "wpe.weight does not have a row for each of 401 positions"),
        ("qwen3_moe", {"num_local_experts": 4}, "gate.weight does not have 4 experts"),
        ("llama", {"attention_bias": True}, "no float tensor layers.0.self_attn.q_proj.bias"),
        ("gemma3", {"use_bidirectional_attention": True}, "sets 'use_bidirectional_attention'"),
        ("gemma3", {"layer_types": ["linear_attention"] * 2}, "type 'linear_attention' is not supported"),
        ("gemma3", {"layer_types": ["full_attention"]}, "1 entries for 2 layers"),
        ("qwen3_moe", {"num_experts_per_tok": 9}, "cannot take 9 of 5 experts"),
    ],
)
def test_a_setting_that_cannot_be_followed_is_named(checkpoint, tmp_path, kind, change, message):
    shutil.copytree(checkpoint(kind)[0], tmp_path, dirs_exist_ok=True)
    (tmp_path / "config.json").write_text(json.dumps(open_checkpoint(tmp_path).config | change))
    with pytest.raises(vulkan.Error, match=message):
        vulkan.LanguageModel(tmp_path).generate("Hello")


@device
@one_driver
@pytest.mark.parametrize("change", [{"num_key_value_heads": 6}, {"head_dim": 4}])
def test_a_config_that_does_not_fit_the_weights_is_refused(checkpoint, tmp_path, change, capfd):
    shutil.copytree(checkpoint("llama")[0], tmp_path, dirs_exist_ok=True)
    (tmp_path / "config.json").write_text(json.dumps(open_checkpoint(tmp_path).config | change))
    with pytest.raises(vulkan.ModelError, match="does not fit the weights"):
        vulkan.LanguageModel(tmp_path).generate("Hello")
    assert "BlockBuilder" not in capfd.readouterr().err


@device
@one_driver
@pytest.mark.parametrize(
    ("name", "part", "message"),
    [
        ("model.embed_tokens", slice(200), "embed_tokens has 200 tokens, and lm_head has 257"),
        ("model.layers.1.input_layernorm", slice(40), r"layers.1.input_layernorm.weight, which is \[40\]"),
        ("model.layers.0.self_attn.o_proj", None, r"has the shape \[1, 48, 48\]"),
    ],
)
def test_a_weight_of_another_shape_is_named(checkpoint, tmp_path, name, part, message):
    shutil.copytree(checkpoint("qwen2")[0], tmp_path, dirs_exist_ok=True)
    weights = safetensors.torch.load_file(tmp_path / "model.safetensors")
    weights[f"{name}.weight"] = weights[f"{name}.weight"][part]
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(vulkan.ModelError, match=message):
        vulkan.LanguageModel(tmp_path).generate("Hello")


@device
@pytest.mark.slow
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_pretrained_greedy_output_equals_that_of_transformers(name):
    generation = vulkan.LanguageModel(name).generate("Tell me about the history of the bicycle.", 32)
    list(generation)
    reference = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    assert generation.tokens == greedy(reference, generation.prompt_tokens, 32)
    assert len(generation.tokens) == 32
