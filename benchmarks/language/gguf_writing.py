"""Writes a model of transformers as a GGUF file, in llama.cpp's names and orders."""

import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Kind

# Gives the type and the stored form of a matrix, from its name in transformers.
Encoder = Callable[[str, np.ndarray], tuple[Kind, np.ndarray]]
_ARCHITECTURES = {"gemma3_text": "gemma3", "qwen3_moe": "qwen3moe"}
_ROTATED = ("q_proj.weight", "k_proj.weight")


def quantizing(layers: str, table: str) -> Encoder:
    """The encoder that gives the layers one type, and the embedding table another."""

    def encode(name: str, matrix: np.ndarray) -> tuple[Kind, np.ndarray]:
        kind = Kind[table if "embed" in name else layers]
        return kind, gguf.quantize(matrix, kind)

    return encode


def write_gguf(model: Any, tokenizer: Any, path: Path, encode: Encoder, pre: str = "gpt-2") -> None:
    """Write the file, and leave `model` with the weights that it holds. `pre` names the pre-tokenizer."""
    config = model.config
    architecture = _ARCHITECTURES.get(config.model_type, config.model_type)
    writer = gguf.GGUFWriter(path, architecture)
    _add_sizes(writer, config)
    _add_rotary(writer, model)
    _add_vocabulary(writer, tokenizer, pre)
    member = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(member, config.num_hidden_layers)
    for name, weight in _tensors(model):
        is_matrix = weight.ndim > 1
        kind, stored = encode(name, np.ascontiguousarray(weight)) if is_matrix else (Kind.F32, weight.copy())
        weight[...] = gguf.dequantize(stored, kind)
        if architecture == "llama" and name.endswith(_ROTATED):
            halves = stored.reshape(-1, 2, config.head_dim // 2, stored.shape[1])
            stored = np.stack([halves[:, 0], halves[:, 1]], 2).reshape(stored.shape)
        if architecture == "gemma3" and name.endswith("norm.weight"):
            stored = stored + 1
        writer.add_tensor(str(names.get_name(name, (".weight", ".bias"))), stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(model: Any) -> Iterator[tuple[str, np.ndarray]]:
    """The model's own arrays. GGUF keeps the experts' two first layers apart."""
    for name, parameter in model.named_parameters():
        array = parameter.data.numpy()
        if name.endswith("experts.gate_up_proj"):
            for part, half in zip(("gate", "up"), np.split(array, 2, 1), strict=True):
                yield f"{name.replace('gate_up', part)}.weight", half
        else:
            yield f"{name}.weight" if name.endswith("experts.down_proj") else name, array


def _add_sizes(writer: gguf.GGUFWriter, config: Any) -> None:
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    if width := getattr(config, "head_dim", None):
        writer.add_key_length(width)
        writer.add_value_length(width)
    if window := getattr(config, "sliding_window", None):
        writer.add_sliding_window(window)
    if config.model_type == "qwen3_moe":
        writer.add_expert_count(config.num_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
        writer.add_expert_feed_forward_length(config.moe_intermediate_size)


def _add_rotary(writer: gguf.GGUFWriter, model: Any) -> None:
    config = model.config
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] in ("yarn", "longrope"):
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if rope["rope_type"] == "longrope":
        writer.add_rope_dimension_count(2 * len(rope["long_factor"]))
        writer.add_rope_scaling_attn_factors(model.model.rotary_emb.attention_scaling)
        for which in ("long", "short"):
            writer.add_tensor(f"rope_factors_{which}.weight", np.array(rope[f"{which}_factor"], np.float32))
    if rope["rope_type"] == "llama3":
        scaled = model.model.rotary_emb.inv_freq
        plain = torch.exp(-math.log(rope["rope_theta"]) * torch.arange(len(scaled)) / len(scaled))
        writer.add_tensor("rope_freqs.weight", (plain / scaled).numpy())


def _add_vocabulary(writer: gguf.GGUFWriter, tokenizer: Any, pre: str) -> None:
    tokens = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
    added = tokenizer.added_tokens_decoder
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType["CONTROL" if i in added else "NORMAL"] for i in range(len(tokens))]
    )
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_eos_token_id(tokenizer.eos_token_id)
    if tokenizer.bos_token_id is not None:
        writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_add_bos_token(tokenizer.encode("") == [tokenizer.bos_token_id])
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)
