"""Rotary tables from configs in the older layout, against transformers' own embeddings."""

import copy

import numpy as np
import pytest
import torch
import transformers

from relax_passes.frontends.llm.architectures import architecture_of

SIZES = dict(
    hidden_size=32,
    head_dim=16,
    intermediate_size=8,
    num_attention_heads=2,
    num_key_value_heads=2,
    num_hidden_layers=6,
    max_position_embeddings=512,
)
YARN = dict(type="yarn", factor=4.0, original_max_position_embeddings=128)
FACTORS = dict(type="longrope", short_factor=[1.0, 1.1, 1.2, 1.3], long_factor=[2.0, 3.0, 5.0, 8.0])
PHI = dict(rope_scaling=FACTORS, partial_rotary_factor=0.5)
GEMMA = dict(rope_scaling=dict(rope_type="linear", factor=8.0), rope_local_base_freq=300.0)


@pytest.mark.parametrize(
    ("kind", "settings", "table", "layer_type"),
    [
        ("qwen3", dict(rope_scaling=YARN, rope_theta=1e3), "rotary", ()),
        ("qwen3", dict(rope_scaling=YARN | dict(truncate=False, beta_fast=8, beta_slow=2)), "rotary", ()),
        ("llama", dict(rope_scaling=YARN | dict(mscale=0.7, mscale_all_dim=1.3)), "rotary", ()),
        ("llama", dict(rope_scaling=YARN | dict(attention_factor=0.9)), "rotary", ()),
        ("phi3", PHI | dict(original_max_position_embeddings=40), "rotary", ()),
        ("phi3", PHI | dict(original_max_position_embeddings=39), "long_rotary", ()),
        ("gemma3_text", GEMMA, "rotary", ("full_attention",)),
        ("gemma3_text", GEMMA, "sliding_rotary", ("sliding_attention",)),
    ],
)
def test_a_table_matches_transformers(kind, settings, table, layer_type):
    config = transformers.AutoConfig.for_model(kind, **SIZES, **copy.deepcopy(settings))
    with torch.device("meta"):
        embedding = type(transformers.AutoModel.from_config(config).rotary_emb)
    expected = torch.stack(embedding(config)(torch.zeros(1), torch.arange(40)[None], *layer_type), 2)[0]
    ours = architecture_of({"model_type": kind, **SIZES, **settings}).rotaries[table].table(40)
    np.testing.assert_allclose(np.tile(ours, 2), expected, atol=1e-5)
