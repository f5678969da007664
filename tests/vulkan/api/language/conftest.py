"""Tiny checkpoints with seeded weights, which `transformers` writes and also runs as the reference."""

from functools import partial

import pytest
import tokenizers
import torch
import transformers

from targets.vulkan.api.language import decoder

# Less than the usual, so that a short text has several.
CHUNK = 256
TEMPLATE = "{% for m in messages %}[{{ m.role }}] {{ m.content }}{{ eos_token }}{% endfor %}[assistant]"
_LLAMA = dict(
    vocab_size=257,
    hidden_size=48,
    intermediate_size=70,
    num_hidden_layers=2,
    num_attention_heads=6,
    num_key_value_heads=2,
    max_position_embeddings=400,
)
_SLOWED = dict(rope_type="llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, rope_theta=500.0)
_WINDOW = dict(use_sliding_window=True, sliding_window=19)
_LONG_ROPE = dict(rope_type="longrope", short_factor=[1.0, 1.2, 1.5], long_factor=[1.5, 4.0, 9.0])
CONFIGS = {
    "llama": partial(
        transformers.LlamaConfig,
        **_LLAMA,
        tie_word_embeddings=True,
        rope_parameters={**_SLOWED, "original_max_position_embeddings": 64},
    ),
    "qwen2": partial(
        transformers.Qwen2Config, **_LLAMA, tie_word_embeddings=False, **_WINDOW, max_window_layers=1
    ),
    "mistral": partial(transformers.MistralConfig, **_LLAMA, sliding_window=19),
    "qwen3": partial(
        transformers.Qwen3Config,
        **_LLAMA,
        **_WINDOW,
        max_window_layers=1,
        head_dim=16,
        rope_parameters=dict(rope_type="yarn", factor=4.0, original_max_position_embeddings=100),
    ),
    "qwen3_moe": partial(
        transformers.Qwen3MoeConfig,
        **_LLAMA,
        num_experts=5,
        num_experts_per_tok=2,
        moe_intermediate_size=20,
        norm_topk_prob=True,
        mlp_only_layers=[1],
    ),
    "phi3": partial(
        transformers.Phi3Config,
        **_LLAMA,
        pad_token_id=None,
        sliding_window=19,
        original_max_position_embeddings=24,
        rope_parameters={**_LONG_ROPE, "partial_rotary_factor": 0.75},
    ),
    "gemma3": partial(
        transformers.Gemma3TextConfig,
        **_LLAMA,
        pad_token_id=None,
        head_dim=16,
        query_pre_attn_scalar=12,
        sliding_window=19,
        sliding_window_pattern=2,
        final_logit_softcapping=5.0,
        rope_scaling=dict(rope_type="linear", factor=8.0),
    ),
    # Its heads have an odd width.
    "gpt2": partial(transformers.GPT2Config, vocab_size=257, n_embd=30, n_layer=2, n_head=2, n_positions=400),
}


def greedy(reference, tokens, count, **settings):
    (text,) = reference.generate(torch.tensor([tokens]), max_new_tokens=count, do_sample=False, **settings)
    return text[len(tokens) :].tolist()


@pytest.fixture(scope="session")
def cache_folder(tmp_path_factory):
    return str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def compile_each_once(cache_folder, monkeypatch):
    monkeypatch.setenv("RELAX_VULKAN_CACHE", cache_folder)
    monkeypatch.setattr(decoder, "CHUNK", CHUNK)


def byte_tokenizer():
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>")


def seeded_model(config, tokenizer):
    torch.manual_seed(0)
    config.bos_token_id, config.eos_token_id = None, tokenizer.eos_token_id
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for parameter in model.parameters():
        parameter.data = (parameter.data + 0.2 * torch.randn_like(parameter)).bfloat16().float()
    return model


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """From a kind to its folder, its model and its tokenizer. Only Llama has a chat template."""
    made = {}

    def make(kind):
        if kind not in made:
            tokenizer = byte_tokenizer()
            model = seeded_model(CONFIGS[kind](), tokenizer)
            tokenizer.chat_template = TEMPLATE if kind == "llama" else None
            folder = tmp_path_factory.mktemp(f"{kind} modèle")
            model.save_pretrained(folder, state_dict={k: v.bfloat16() for k, v in model.state_dict().items()})
            tokenizer.save_pretrained(folder)
            made[kind] = folder, model, tokenizer
        return made[kind]

    return make
