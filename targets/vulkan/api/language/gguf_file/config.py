"""GGUF's metadata, as the config that transformers would have."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from targets.vulkan.api.language.checkpoint import StoredTensor
from targets.vulkan.errors import UnsupportedError

Metadata = Mapping[str, Any]
_MODEL_TYPES = {
    "gemma3": "gemma3_text",
    "llama": "llama",
    "phi3": "phi3",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "qwen3moe": "qwen3_moe",
}
_REQUIRED = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "attention.head_count": "num_attention_heads",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
}
_OPTIONAL = {
    "attention.head_count_kv": "num_key_value_heads",
    "attention.sliding_window_pattern": "sliding_window_pattern",
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "final_logit_softcapping": "final_logit_softcapping",
    "rope.freq_base": "rope_theta",
    "rope.freq_base_swa": "rope_local_base_freq",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
}
# These change the maths, and are not implemented. Each has the value at which it does nothing.
_NEUTRAL_VALUES = {
    **dict.fromkeys(("attention.clamp_kqv", "attention.max_alibi_bias", "attn_logit_softcapping"), 0),
    **dict.fromkeys(("attention.scale", "rope.scaling.yarn_log_multiplier"), 0),
    **dict.fromkeys(("embedding_scale", "logit_scale", "residual_scale", "expert_weights_scale"), 1),
    "attention.causal": True,
}
# GGUF does not store how Gemma 3 scales its scores. Only the model with so many layers differs from the rest.
_LAYERS_OF_GEMMA3_27B = 62


def read_config(metadata: Metadata, tensors: Mapping[str, StoredTensor]) -> dict[str, Any]:
    architecture = metadata["general.architecture"]
    if architecture not in _MODEL_TYPES:
        raise UnsupportedError(
            f"The GGUF architecture {architecture!r} is not supported. Use one of: {', '.join(_MODEL_TYPES)}."
        )
    prefix = f"{architecture}."
    own = {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}
    rope_scaling = _rope_scaling(own, tensors)
    # Only LongRoPE follows this factor.
    unfollowed = {} if "long_factor" in rope_scaling else {"rope.scaling.attn_factor": 1}
    for key, neutral in (_NEUTRAL_VALUES | unfollowed).items():
        if own.get(key, neutral) != neutral:
            raise UnsupportedError(
                f"The GGUF file sets '{prefix}{key}', which is not implemented. Use a model without it."
            )
    config = {name: metadata[prefix + key] for key, name in _REQUIRED.items()}
    config |= {name: own[key] for key, name in _OPTIONAL.items() if key in own}
    even_share = config["hidden_size"] // config["num_attention_heads"]
    width = own.get("attention.key_length", even_share)
    config |= {
        "model_type": _MODEL_TYPES[architecture],
        "head_dim": width,
        "partial_rotary_factor": own.get("rope.dimension_count", width) / width,
        "rope_scaling": rope_scaling,
        "sliding_window": own.get("attention.sliding_window"),
        "tie_word_embeddings": "output.weight" not in tensors,
        "norm_topk_prob": own.get("expert_weights_norm", True),
    }
    if architecture == "gemma3":
        is_27b = config["num_hidden_layers"] == _LAYERS_OF_GEMMA3_27B
        config["query_pre_attn_scalar"] = even_share if is_27b else width
    elif architecture != "qwen2":
        config["attention_bias"] = "blk.0.attn_q.bias" in tensors
        config["mlp_bias"] = "blk.0.ffn_up.bias" in tensors
    return config


def _rope_scaling(own: Metadata, tensors: Mapping[str, StoredTensor]) -> dict[str, Any]:
    def factors(name: str) -> list[float]:
        return tensors[f"{name}.weight"].read().tolist()

    if "rope_factors_long.weight" in tensors:
        return {
            "rope_type": "longrope",
            "long_factor": factors("rope_factors_long"),
            "short_factor": factors("rope_factors_short"),
            "attention_factor": own.get("rope.scaling.attn_factor"),
        }
    if "rope_freqs.weight" in tensors:
        return {"rope_type": "by_pair", "factors": factors("rope_freqs")}
    factor = own.get("rope.scaling.factor") or own.get("rope.scale_linear")
    kind = own.get("rope.scaling.type", "linear")
    if kind == "none" or not factor:
        return {}
    ramp = {beta: own.get(f"rope.scaling.yarn_{beta}") for beta in ("beta_fast", "beta_slow")}
    return {
        "rope_type": kind,
        "factor": factor,
        "attention_factor": own.get("rope.scaling.yarn_attn_factor"),
        **ramp,
    }
