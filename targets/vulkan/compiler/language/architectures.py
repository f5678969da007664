"""The decoders that we know, by the `model_type` in a checkpoint's config.json."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from tvm import relax
from tvm.relax import op

from targets.vulkan.compiler.language.layers import Architecture, DecoderSizes, Layers
from targets.vulkan.errors import ModelError, UnsupportedError

Config = Mapping[str, Any]
_ACTIVATIONS = {
    "silu": op.nn.silu,
    "relu": op.nn.relu,
    "gelu": op.nn.gelu,
    "gelu_new": op.nn.gelu_tanh,
    "gelu_pytorch_tanh": op.nn.gelu_tanh,
}
# These change what a model computes, and are not implemented. Each has the value at which it does nothing.
_NEUTRAL_VALUES: Config = {
    "quantization_config": None,
    "per_layer_config": {},
    "is_causal": True,
    "use_bidirectional_attention": False,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
}


def architecture_of(config: Config) -> Architecture:
    for key, neutral in _NEUTRAL_VALUES.items():
        if config.get(key) not in (None, neutral):
            raise UnsupportedError(
                f"The checkpoint's config sets {key!r}, which is not implemented. Use a model without it."
            )
    try:
        return _choose(_ARCHITECTURES, config.get("model_type"), "model type")(config)
    except KeyError as error:
        raise ModelError(f"The checkpoint's config.json lacks {error}. Save the model again.") from error
    except TypeError as error:
        raise ModelError(f"The checkpoint's config.json is damaged: {error}. Save it again.") from error


def _choose(known: Mapping[Any, Any], name: Any, what: str) -> Any:
    if name not in known:
        raise UnsupportedError(
            f"The {what} {name!r} is not supported. Use a model with: {', '.join(map(str, known))}."
        )
    return known[name]


def _gpt2(config: Config) -> Architecture:
    heads, activate = config["n_head"], _choose(_ACTIVATIONS, config["activation_function"], "activation")
    sizes = DecoderSizes(config["n_layer"], heads, heads, config["n_embd"] // heads)

    def norm(layers: Layers, x: relax.Expr, name: str) -> relax.Expr:
        scale, shift = layers.weight(f"{name}.weight"), layers.weight(f"{name}.bias")
        return op.nn.layer_norm(x, scale, shift, -1, config.get("layer_norm_epsilon", 1e-5))

    def body(layers: Layers, tokens: relax.Expr) -> relax.Expr:
        linear = partial(layers.linear, transposed=False)
        places = layers.at_positions(layers.weight("wpe.weight"), tokens.ty.shape[0])
        x = layers.emit(op.add(op.take(layers.weight("wte.weight"), tokens, 0, mode="clip"), places))
        for i in range(sizes.layers):
            attended = layers.attend(i, linear(norm(layers, x, f"h.{i}.ln_1"), f"h.{i}.attn.c_attn"))
            x = layers.emit(op.add(x, linear(attended, f"h.{i}.attn.c_proj")))
            hidden = activate(linear(norm(layers, x, f"h.{i}.ln_2"), f"h.{i}.mlp.c_fc"))
            x = layers.emit(op.add(x, linear(hidden, f"h.{i}.mlp.c_proj")))
        return x

    tied = "wte" if config.get("tie_word_embeddings", True) else None
    return Architecture(sizes, body, lambda layers, x: layers.logits(norm(layers, x, "ln_f"), tied), tied)


def _llama(config: Config) -> Architecture:
    heads, activate = config["num_attention_heads"], _choose(_ACTIVATIONS, config["hidden_act"], "activation")
    width = config.get("head_dim") or config["hidden_size"] // heads
    sizes = DecoderSizes(config["num_hidden_layers"], heads, config.get("num_key_value_heads", heads), width)
    frequencies, epsilon = _rotary_frequencies(config, width), config["rms_norm_eps"]

    def norm(layers: Layers, x: relax.Expr, name: str) -> relax.Expr:
        return op.nn.rms_norm(x, layers.weight(f"{name}.weight"), -1, epsilon)

    def body(layers: Layers, tokens: relax.Expr) -> relax.Expr:
        x = layers.emit(op.take(layers.weight("embed_tokens.weight"), tokens, 0, mode="clip"))
        for i in range(sizes.layers):
            attention, mlp = f"layers.{i}.self_attn", f"layers.{i}.mlp"
            normed = norm(layers, x, f"layers.{i}.input_layernorm")
            qkv = layers.linear(normed, *(f"{attention}.{part}_proj" for part in "qkv"))
            attended = layers.attend(i, qkv, layers.weight("rotary"))
            x = layers.emit(op.add(x, layers.linear(attended, f"{attention}.o_proj")))
            normed = norm(layers, x, f"layers.{i}.post_attention_layernorm")
            both = layers.emit(op.split(layers.linear(normed, f"{mlp}.gate_proj", f"{mlp}.up_proj"), 2, 1))
            gated = op.multiply(activate(both[0]), both[1])
            x = layers.emit(op.add(x, layers.linear(gated, f"{mlp}.down_proj")))
        return x

    def tables(capacity: int) -> dict[str, np.ndarray]:
        angles = np.arange(capacity, dtype=np.float32)[:, None] * frequencies
        return {"rotary": np.stack([np.cos(angles), np.sin(angles)], 1)}

    tied = "embed_tokens" if config.get("tie_word_embeddings") else None
    return Architecture(
        sizes, body, lambda layers, x: layers.logits(norm(layers, x, "norm"), tied), tied, tables
    )


def _rotary_frequencies(config: Config, width: int) -> np.ndarray:
    rope = {"rope_theta": config.get("rope_theta", 10000.0), **config.get("rope_scaling", {})}
    rope |= config.get("rope_parameters", {})
    if {**config, **rope}.get("partial_rotary_factor", 1) != 1 or width % 2:
        raise UnsupportedError(
            "This model has a partial rotary embedding. Use one that rotates the whole head."
        )
    frequencies = rope["rope_theta"] ** -(np.arange(0, width, 2) / width)

    def llama3_rope_scaling() -> np.ndarray:
        rotations = rope["original_max_position_embeddings"] * frequencies / (2 * math.pi)
        smoothing = np.interp(rotations, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        return smoothing * frequencies + (1 - smoothing) * frequencies / rope["factor"]

    kinds = {
        "default": lambda: frequencies,
        "linear": lambda: frequencies / rope["factor"],
        "llama3": llama3_rope_scaling,
    }
    scaled = _choose(kinds, rope.get("rope_type", rope.get("type", "default")), "rotary scaling")
    return scaled().astype(np.float32)


_ARCHITECTURES: dict[str, Callable[[Config], Architecture]] = {
    "gpt2": _gpt2,
    **dict.fromkeys(("llama", "mistral", "qwen2"), _llama),
}
