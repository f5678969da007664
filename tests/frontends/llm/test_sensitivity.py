import numpy as np

from relax_passes.frontends.llm.architectures import architecture_of
from relax_passes.frontends.llm.sensitivity import sensitive_weights
from relax_passes.frontends.llm.weights import Weight


def test_the_ends_and_the_outliers_come_first_and_an_eighth_is_the_limit():
    config = dict(model_type="llama", num_hidden_layers=16, num_attention_heads=2, hidden_size=16)
    architecture, generator, arrays = architecture_of(config), np.random.default_rng(0), {}
    for layer in map(architecture.layer_names, range(16)):
        arrays |= {name: generator.standard_normal((8, 16)) for name in layer.qkv}
        arrays |= {name: generator.standard_normal((48, 16)) for name in (*layer.mlp_input, layer.mlp_output)}
    arrays["layers.5.mlp.down_proj.weight"][3, 3] = -40
    arrays["layers.9.mlp.down_proj.weight"][0, 0] = 20
    chosen = sensitive_weights(architecture, {name: Weight.of(array) for name, array in arrays.items()})
    mlps = ["15.mlp.down", "15.mlp.gate", "15.mlp.up", "0.mlp.down", "5.mlp.down", "9.mlp.down"]
    attention = [f"{i}.self_attn.{part}" for i in (8, 7) for part in "qkv"]
    assert chosen == [f"layers.{name}_proj.weight" for name in (*mlps, *attention)]
    assert 8 * sum(arrays[name].size for name in chosen) <= sum(array.size for array in arrays.values())


def test_routers_keep_8_bits_even_where_all_else_is_in_blocks():
    config = dict(model_type="qwen3_moe", num_hidden_layers=2, num_attention_heads=2, hidden_size=16)
    routers = {f"layers.{i}.mlp.gate.weight": Weight.of(np.ones((8, 16))) for i in range(2)}
    assert sensitive_weights(architecture_of(config | {"num_experts": 8}), routers) == list(routers)
