"""Checkpoints in the layouts that transformers reads, against what it makes of them."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from targets import vulkan
from targets.vulkan.api.language.sources import open_checkpoint
from tests.vulkan.api.language.conftest import CONFIGS, greedy

MESSAGES = [{"role": "system", "content": "<b>Où</b> & 'x'"}, {"role": "user", "content": "Hello"}]


@pytest.fixture
def folder(checkpoint, tmp_path):
    return shutil.copytree(checkpoint("llama")[0], tmp_path / "copy")


def test_only_the_shards_of_the_index_are_read(checkpoint, folder):
    reference = checkpoint("llama")[1]
    (folder / "model.safetensors").unlink()
    reference.save_pretrained(folder, max_shard_size="60KB")
    safetensors.torch.save_file({"model.norm.weight": torch.zeros(48)}, folder / "model_ema.safetensors")
    weights = open_checkpoint(folder).weights()
    for name, expected in reference.model.state_dict().items():
        np.testing.assert_array_equal(weights[name].read(), expected)
    shard = open_checkpoint(folder).weight_files[1]
    shard.unlink()
    with pytest.raises(vulkan.ModelError, match=f"lacks {shard.name}"):
        open_checkpoint(folder)
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "../model.safetensors"}}')
    with pytest.raises(vulkan.ModelError, match="not the name of a file beside it"):
        open_checkpoint(folder)


def test_a_file_of_the_folder_is_not_taken_for_damaged_gguf(folder):
    with pytest.raises(vulkan.ModelError, match="Give the folder"):
        open_checkpoint(folder / "model.safetensors")


def test_a_stray_file_does_not_replace_a_single_one(checkpoint, folder):
    safetensors.torch.save_file({"model.norm.weight": torch.zeros(48)}, folder / "model_ema.safetensors")
    expected = checkpoint("llama")[1].model.norm.weight.detach()
    np.testing.assert_array_equal(
        open_checkpoint(folder).weights()["norm.weight"].read().astype(np.float32), expected
    )


@pytest.mark.parametrize(
    "template",
    [
        "{{ bos_token }}{{ pad_token }}{{ messages[1].content }}{{ eos_token }}",
        "{{ strftime_now('%Y') }}",
        "{% for m in messages %}\n  {% generation %}\n{{ m.content }}{% endgeneration %}\n{% endfor %}",
        "{% if tools is not none %}{{ tools | tojson }}{% endif %}{{ documents is none }}",
        "{{ messages | tojson }}{{ messages[0] | tojson(indent=2) }}",
    ],
)
def test_templates_render_as_in_transformers(folder, template):
    (folder / "chat_template.jinja").write_text(template)
    (folder / "special_tokens_map.json").write_text(json.dumps({"bos_token": {"content": "<end>"}}))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert tokenizer.bos_token == "<end>"
    expected = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    assert open_checkpoint(folder).tokenizer.encode(MESSAGES, None) == expected


@pytest.mark.device
@pytest.mark.one_driver
def test_a_stored_output_layer_and_the_repetition_penalty_are_used(checkpoint, folder):
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"].roll(1, 0)
    safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    (folder / "generation_config.json").write_text('{"repetition_penalty": 1.8, "eos_token_id": 256}')
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model = vulkan.LanguageModel(folder)
    penalized, plain = model.generate("Hello", 40), model.generate("Hello", 40, repetition_penalty=1)
    list(plain), list(penalized)
    assert penalized.tokens == greedy(reference, plain.prompt_tokens, 40)
    assert plain.tokens == greedy(reference, plain.prompt_tokens, 40, repetition_penalty=1.0)
    assert penalized.tokens != plain.tokens != greedy(checkpoint("llama")[1], plain.prompt_tokens, 40)


def test_of_a_gemma3_that_also_reads_images_the_text_model_is_taken(checkpoint, tmp_path):
    text, _, tokenizer = checkpoint("gemma3")
    vision = dict(
        hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1, image_size=32
    )
    config = transformers.Gemma3Config(
        text_config=CONFIGS["gemma3"](), vision_config=vision, mm_tokens_per_image=4
    )
    model = transformers.Gemma3ForConditionalGeneration(config)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    both, alone = open_checkpoint(tmp_path), open_checkpoint(text)
    others = ("architectures", "transformers_version", "dtype", "eos_token_id", "bos_token_id")
    assert all(both.config[key] == value for key, value in alone.config.items() if key not in others)
    weights = both.weights()
    for name, expected in model.model.language_model.state_dict().items():
        np.testing.assert_array_equal(weights[name].read(), expected)
