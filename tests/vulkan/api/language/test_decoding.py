"""What a decode step costs the device, and how greedy steps are queued on it."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from benchmarks.language.footprint import dispatches_per_layer
from targets import vulkan
from targets.vulkan.api.language.decoder import compile_checkpoint
from targets.vulkan.api.language.sources import open_checkpoint
from targets.vulkan.device.profiles import PROFILES
from targets.vulkan.plan.request import Precision
from targets.vulkan.runtime.session import Session
from tests.vulkan.api.language.conftest import greedy

device, one_driver = pytest.mark.device, pytest.mark.one_driver


def test_a_layer_takes_at_most_seven_dispatches_and_a_cache_of_halves_on_a_gpu(checkpoint):
    source = open_checkpoint(checkpoint("qwen3")[0])
    for plan in compile_checkpoint(
        source, 400, Precision.INT4_FP16, replace(PROFILES["nvidia"], optional_mma_shapes=())
    ).plans[1:]:
        assert dispatches_per_layer(plan) <= 7
        assert {state.dtype for state in plan.state if state.name.startswith("cache")} == {"float16"}


@device
def test_a_greedy_step_is_queued_before_the_last_one_is_awaited(checkpoint, monkeypatch):
    folder, reference, _ = checkpoint("llama")
    calls = []

    def logging(method):
        return lambda *arguments, **options: calls.append(method.__name__[0]) or method(*arguments, **options)

    for method in (Session.run, Session.queue, Session.take_queued):
        monkeypatch.setattr(Session, method.__name__, logging(method))
    list(generation := vulkan.LanguageModel(folder).generate("Hello", 6))
    assert generation.tokens == greedy(reference, generation.prompt_tokens, 6)
    assert "".join(calls) == "rqqtqtqtqtt"


@device
@one_driver
def test_steps_that_were_queued_in_vain_change_no_later_answer(checkpoint):
    folder, reference, _ = checkpoint("llama")
    model = vulkan.LanguageModel(folder)
    next(iter(dropped := model.generate("Hello", 30)))
    sampled = [model.generate("Hello", 9, temperature=1e-6), model.generate("Hello", 9)]
    for generation in (*sampled, dropped):
        list(generation)
        assert generation.tokens == greedy(reference, generation.prompt_tokens, len(generation.tokens))
    assert len(dropped.tokens) == 30


@device
@one_driver
def test_an_overflow_is_refused_and_spoils_no_later_answer(checkpoint, tmp_path):
    folder, reference, tokenizer = checkpoint("llama")
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    weights = safetensors.torch.load_file(tmp_path / "model.safetensors")
    weights["model.embed_tokens.weight"][tokenizer.encode("~")] = np.nan
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    model = vulkan.LanguageModel(tmp_path)
    for temperature in (0, 1):
        with pytest.raises(vulkan.UnsupportedError, match="overflowed"):
            list(model.generate("Hello~", temperature=temperature, chat=False))
        list(generation := model.generate("Hel", 2, chat=False))
        assert generation.tokens == greedy(reference, generation.prompt_tokens, 2)


@device
@pytest.mark.slow
@pytest.mark.parametrize("form", ["safetensors", "saved", "gguf"])
def test_smollm2_holds_three_turns_with_the_tokens_of_transformers(tmp_path, form):
    from benchmarks.language import CHECKPOINT
    from benchmarks.language.gguf_writing import quantizing, write_gguf

    reference = transformers.AutoModelForCausalLM.from_pretrained(CHECKPOINT, dtype=torch.float32)
    tokenizer, source = transformers.AutoTokenizer.from_pretrained(CHECKPOINT), CHECKPOINT
    if form == "saved":
        vulkan.LanguageModel(CHECKPOINT).save(source := tmp_path / "model.rvk")
    if form == "gguf":
        write_gguf(
            reference, tokenizer, source := tmp_path / "model.gguf", quantizing("Q4_0", "Q8_0"), "smollm"
        )
    model, messages = vulkan.LanguageModel(source), []
    for question in (
        "What is the capital of France?",
        "How many people lived there in 1900?",
        "Name a museum there.",
    ):
        messages.append({"role": "user", "content": question})
        generation = model.generate(messages, 32)
        answer = "".join(generation)
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        assert generation.prompt_tokens == prompt and generation.tokens == greedy(reference, prompt, 32)
        assert answer == tokenizer.decode(generation.tokens, skip_special_tokens=True)
        assert (generation.reused_tokens > 0) == (len(messages) > 1)
        messages.append({"role": "assistant", "content": answer})
