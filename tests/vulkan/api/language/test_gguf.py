"""GGUF files that the `gguf` package writes, against transformers on their dequantized weights."""

import json

import gguf
import numpy as np
import pytest
import tokenizers
import torch
import transformers
from gguf import GGMLQuantizationType as Kind

from benchmarks.language.gguf_writing import quantizing, write_gguf
from targets import vulkan
from targets.vulkan.api.language.decoder import Decoder
from targets.vulkan.api.language.gguf_file.config import read_config
from targets.vulkan.api.language.gguf_file.reader import open_reader
from targets.vulkan.api.language.gguf_file.vocabulary import end_tokens, read_tokenizer
from targets.vulkan.api.language.sources import open_checkpoint
from targets.vulkan.plan.request import Precision
from tests.vulkan.api.language.conftest import CONFIGS, TEMPLATE, byte_tokenizer, greedy, seeded_model
from tests.vulkan.compiler.weights.blocks import random_blocks
from tests.vulkan.graphs import assert_matches

device, one_driver = pytest.mark.device, pytest.mark.one_driver
_SIZES = dict(hidden_size=64, intermediate_size=96, num_attention_heads=8)
# What GGUF has no key for is left out.
_CHANGES = {
    "llama": dict(intermediate_size=256),
    "qwen2": dict(use_sliding_window=False),
    "qwen3": dict(use_sliding_window=False),
    "qwen3_moe": dict(moe_intermediate_size=32, mlp_only_layers=[]),
    "phi3": {},
    "gemma3": dict(
        num_hidden_layers=6, sliding_window_pattern=6, query_pre_attn_scalar=16, final_logit_softcapping=None
    ),
}
# The list of the tokens' types, up to the low half of its length.
_TYPES = b"token_type" + np.array([9, 5, 257], "<u4").tobytes()
TEXT = "It's 12345 o'clock,  HelloWorld…\n\n  naïve 日本/x\t"


def mixed(name, matrix):
    """Types as in a real file, where V has more bits than Q and K."""
    if matrix.shape[-1] == 256:
        kind = Kind.Q6_K if ".0." in name else Kind.Q4_K
        return kind, random_blocks(kind, matrix.shape, scale=2e-4)
    kinds = {"embed": "Q8_0", "v_proj": "Q5_0", "o_proj": "MXFP4", "lm_head": "F16", "qkv": "BF16"}
    kind = Kind[next((kind for word, kind in kinds.items() if word in name), "Q4_0")]
    return kind, gguf.quantize(matrix, kind)


def written(kind, path, encode=mixed):
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = TEMPLATE
    model = seeded_model(CONFIGS[kind](**_SIZES | _CHANGES[kind]), tokenizer)
    write_gguf(model, tokenizer, path, encode)
    return model, tokenizer


@device
@one_driver
@pytest.mark.parametrize(
    "kind",
    [
        kind if kind in ("llama", "qwen3_moe") else pytest.param(kind, marks=pytest.mark.slow)
        for kind in _CHANGES
    ],
)
def test_logits_and_tokens_match_transformers_on_the_dequantized_weights(tmp_path, kind):
    reference, tokenizer = written(kind, tmp_path / "modèle.gguf")
    model = vulkan.LanguageModel(tmp_path / "modèle.gguf")
    messages = [{"role": "user", "content": "Où?"}]
    list(generation := model.generate(messages, 20))
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert generation.prompt_tokens == prompt and generation.tokens == greedy(reference, prompt, 20)
    tokens = np.random.default_rng(0).integers(256, size=40).tolist()
    expected = reference(torch.tensor([tokens])).logits[0].detach().numpy()
    for length in (39, 40):
        assert_matches(model._decoder.read(tokens[:length])[0], expected[length - 1], 1e-4)


@pytest.mark.parametrize("kind", _CHANGES)
def test_floats_come_back_under_the_names_and_in_the_orders_of_transformers(tmp_path, kind):
    reference, _ = written(kind, tmp_path / "model.gguf", quantizing("F32", "F32"))
    weights = open_checkpoint(tmp_path / "model.gguf").weights()
    expected = {name.removeprefix("model."): x.data for name, x in reference.named_parameters()}
    assert weights.keys() == expected.keys()
    for name, weight in weights.items():
        np.testing.assert_allclose(weight.read(), expected[name], rtol=0, atol=2e-7)


@device
@one_driver
@pytest.mark.slow
def test_float16_products_take_blocks_too(tmp_path):
    reference, _ = written("llama", tmp_path / "model.gguf")
    decoder, tokens = (
        Decoder.of(open_checkpoint(tmp_path / "model.gguf"), 64, Precision.FP16),
        list(range(40)),
    )
    expected = reference(torch.tensor([tokens])).logits[0].detach().numpy()
    for length in (39, 40):
        assert_matches(decoder.read(tokens[:length])[0], expected[length - 1], 1e-2)


def metadata(model, tokens, **others):
    return {
        f"tokenizer.ggml.{key}": value for key, value in dict(model=model, tokens=tokens, **others).items()
    }


def test_a_byte_level_vocabulary_splits_as_qwen2s_does():
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trained.train_from_iterator([TEXT] * 2, show_progress=False)
    vocabulary, merges = trained.get_vocab(), _merges(trained)
    tokens = sorted(vocabulary, key=vocabulary.get)
    ours = read_tokenizer(metadata("gpt2", tokens, pre="qwen2", merges=[" ".join(m) for m in merges]), "it")
    assert ours.encode(TEXT, False) == transformers.Qwen2Tokenizer(vocabulary, merges).encode(TEXT)
    assert ours.backend.decode(ours.encode(TEXT, False)) == TEXT


def _merges(tokenizer):
    return [tuple(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]]


def test_sentencepiece_joins_the_pair_that_scores_highest_and_spells_the_rest_in_bytes():
    scores = {"▁": -9, "a": -9, "b": -9, "c": -9, "ab": -3, "bc": -1, "▁a": -2, "▁ab": -4}
    tokens = ["<unk>", "<s>", "<0xC3>", "<0xA9>", *scores]
    given = dict(scores=[0] * 4 + list(scores.values()), token_type=[2, 3, 6, 6] + [1] * 8, bos_token_id=1)
    ours = read_tokenizer(metadata("llama", tokens, **given), "it")
    numbers = ours.encode("abc abé", False)
    assert [tokens[i] for i in numbers] == ["<s>", "▁a", "bc", "▁ab", "<0xC3>", "<0xA9>"]
    assert ours.backend.decode(numbers) == "abc abé"


@pytest.mark.parametrize(("architecture", "space"), [("phi3", []), ("llama", ["<0x0A>"])])
def test_an_unmarked_end_of_turn_is_special_and_in_phi3_takes_the_space_after_it(architecture, space):
    tokens = ["<unk>", "<|end|>", "<0x0A>", "▁", "a"]
    given = metadata("llama", tokens, scores=[0] * 5, token_type=[2, 1, 6, 1, 1])
    ours = read_tokenizer(given | {"general.architecture": architecture}, "it")
    assert [tokens[i] for i in ours.encode("<|end|>\na", False)] == ["<|end|>", "▁", *space, "a"]
    assert end_tokens(given) == [1]


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        (b"GGUF", b"JUNK", vulkan.ModelError, "not a whole GGUF file"),
        (_TYPES + bytes(4), _TYPES + b"huge", vulkan.ModelError, "a list has over"),
        (b"llama", b"mamba", vulkan.UnsupportedError, "architecture 'mamba' is not supported"),
        (b"gpt-2", b"viper", vulkan.UnsupportedError, "pre-tokenizer 'viper' is not supported"),
        (b"llama.block_count", b"llama.brick_count", vulkan.ModelError, "lacks 'llama.block_count'"),
        (b"llama.block_count", b"llama.logit_scale", vulkan.UnsupportedError, "sets 'llama.logit_scale'"),
        (b"blk.1.ffn_norm", b"blk.1.ssm_norm", vulkan.UnsupportedError, "tensor 'blk.1.ssm_norm.weight'"),
    ],
)
def test_a_file_that_cannot_be_followed_is_named(tmp_path, old, new, error, message):
    written("llama", path := tmp_path / "model.gguf")
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    with pytest.raises(error, match=message):
        open_checkpoint(path)


@device
@one_driver
def test_a_tensor_that_no_layer_reads_is_named(tmp_path):
    written("llama", path := tmp_path / "model.gguf")
    two, one = (b"block_count" + np.array([4, count], "<u4").tobytes() for count in (2, 1))
    path.write_bytes(path.read_bytes().replace(two, one))
    with pytest.raises(vulkan.UnsupportedError, match="the tensor layers.1.input_layernorm.weight"):
        vulkan.LanguageModel(path).generate("Hello")


def test_a_factor_on_the_rotary_embedding_is_refused_without_longrope():
    with pytest.raises(vulkan.UnsupportedError, match="sets 'llama.rope.scaling.attn_factor'"):
        read_config({"general.architecture": "llama", "llama.rope.scaling.attn_factor": 1.2}, {})


def test_lists_are_read_as_the_package_reads_them_and_in_one_piece(tmp_path):
    written("llama", path := tmp_path / "model.gguf")
    ours, theirs = open_reader(path).fields, gguf.GGUFReader(path).fields
    assert {key: x.contents() for key, x in ours.items()} == {key: x.contents() for key, x in theirs.items()}
    assert len(ours["tokenizer.ggml.token_type"].data) == 1


def test_a_file_that_is_cut_short_or_missing_is_named(tmp_path):
    written("llama", path := tmp_path / "model.gguf")
    data = path.read_bytes()
    for size in (0, 3, 20, 1000, 5000, len(data) - 40):
        path.write_bytes(data[:size])
        with pytest.raises(vulkan.ModelError, match="Cannot read .*model.gguf"):
            open_checkpoint(path)
    with pytest.raises(vulkan.ModelError, match="There is no file"):
        open_checkpoint(tmp_path / "other.gguf")
    (shard := tmp_path / "model-00001-of-00002.gguf").write_bytes(data)
    with pytest.raises(vulkan.ModelError, match="00002-of-00002"):
        open_checkpoint(shard)
