"""GGUF's tensors, under the names and in the orders that transformers has."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from targets.vulkan.api.language.checkpoint import StoredTensor
from targets.vulkan.api.language.reading import damaged, optional
from targets.vulkan.errors import UnsupportedError
from targets.vulkan.plan.steps import numpy_dtype

# The formats that kernels read. Any other is decoded on the host.
_KEPT_FORMATS = ("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k")
_FLOATS = {"f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16"}
_TOP_NAMES = {"token_embd": "embed_tokens", "output_norm": "norm", "output": "lm_head"}
_LAYER_NAMES = {
    "attn_norm": "input_layernorm",
    **{f"attn_{part}": f"self_attn.{part}_proj" for part in ("q", "k", "v", "qkv")},
    **{f"attn_{part}_norm": f"self_attn.{part}_norm" for part in "qk"},
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    **{f"ffn_{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")},
    "ffn_gate_inp": "mlp.gate",
    **{f"ffn_{part}_exps": f"mlp.experts.{part}_proj" for part in ("gate", "up", "down", "gate_up")},
}
_NAMES_BY_MODEL_TYPE = {
    "phi3": {"ffn_up": "mlp.gate_up_proj"},
    "gemma3_text": {
        "post_attention_norm": "post_attention_layernorm",
        "ffn_norm": "pre_feedforward_layernorm",
        "post_ffw_norm": "post_feedforward_layernorm",
    },
}
_TENSOR_NAME = re.compile(r"(?:blk\.(\d+)\.)?(\w+)\.(weight|bias)")


def stored_tensors(files: Sequence[Path], readers: Sequence[Any]) -> dict[str, StoredTensor]:
    """The tensors of all files, under GGUF's names."""
    return {
        tensor.name: _stored(file, tensor)
        for file, reader in zip(files, readers, strict=True)
        for tensor in reader.tensors
    }


def read_weights(tensors: Mapping[str, StoredTensor], config: Mapping[str, Any]) -> dict[str, StoredTensor]:
    model_type, weights = config["model_type"], {}
    for key, tensor in tensors.items():
        # The config has the rotary factors.
        if key.startswith("rope_"):
            continue
        name = _name_in_transformers(key, model_type)
        if model_type == "llama" and re.search(r"\.[qk]_proj\.", name):
            tensor = _changed(tensor, partial(_with_pairs_apart, config["head_dim"]))
        elif model_type == "gemma3_text" and name.endswith("norm.weight"):
            tensor = _changed(tensor, lambda scale: scale - 1)
        weights[name] = tensor
    for name in [name for name in weights if name.endswith("experts.gate_proj")]:
        experts = name.removesuffix("gate_proj")
        weights[f"{experts}gate_up_proj"] = _joined_experts(
            weights.pop(name), weights.pop(f"{experts}up_proj")
        )
    return weights


def _name_in_transformers(key: str, model_type: str) -> str:
    layer, kind, suffix = match.groups() if (match := _TENSOR_NAME.fullmatch(key)) else (None, key, "")
    names = _TOP_NAMES if layer is None else _LAYER_NAMES | _NAMES_BY_MODEL_TYPE.get(model_type, {})
    is_routing = kind.endswith(("_exps", "_inp"))
    if kind not in names or (is_routing and model_type != "qwen3_moe"):
        raise UnsupportedError(
            f"The GGUF file has the tensor {key!r}, whose layer is not implemented. Use a model without it."
        )
    name = names[kind] if layer is None else f"layers.{layer}.{names[kind]}"
    return name if kind.endswith("_exps") else f"{name}.{suffix}"


def _stored(path: Path, tensor: Any) -> StoredTensor:
    kind, shape = tensor.tensor_type.name.lower(), tuple(reversed(tensor.shape.tolist()))
    if kind in _FLOATS:
        dtype = numpy_dtype(_FLOATS[kind])
        return StoredTensor(shape, dtype, partial(_read, path, tensor.data_offset, shape, dtype))
    rows, dtype = tensor.data.shape, np.dtype(np.uint8)
    blocks = StoredTensor(rows, dtype, partial(_read, path, tensor.data_offset, rows, dtype), kind)
    return blocks if kind in _KEPT_FORMATS and len(shape) > 1 else _decoded(blocks)


def _read(path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    # The reader's own mapping would keep all that was read through it in memory.
    try:
        return np.fromfile(path, dtype, math.prod(shape), offset=offset).reshape(shape)
    except (OSError, ValueError) as error:
        raise damaged(path, error) from error


def _decoded(tensor: StoredTensor) -> StoredTensor:
    """The tensor in float32."""
    if not tensor.block_format:
        return _changed(tensor, lambda array: array.astype(np.float32))._replace(dtype=np.dtype(np.float32))
    gguf = optional("gguf")
    kind = gguf.GGMLQuantizationType[tensor.block_format.upper()]
    try:
        gguf.dequantize(np.zeros(gguf.GGML_QUANT_SIZES[kind][1], np.uint8), kind)
    except NotImplementedError as error:
        raise UnsupportedError(
            f"The GGUF type {kind.name} is not supported. Use a file in another, such as Q4_K_M or Q8_0."
        ) from error
    shape = gguf.quant_shape_from_byte_shape(tensor.shape, kind)
    return StoredTensor(shape, np.dtype(np.float32), lambda: gguf.dequantize(tensor.read(), kind))


def _changed(tensor: StoredTensor, change: Callable[[np.ndarray], np.ndarray]) -> StoredTensor:
    return tensor._replace(read=lambda: change(tensor.read()))


def _with_pairs_apart(head_width: int, rows: np.ndarray) -> np.ndarray:
    """GGUF's Llama has the rows of each rotary pair side by side, and transformers half a head apart."""
    if len(rows) % head_width or head_width % 2:
        raise damaged("the GGUF file", f"{len(rows)} rows are not heads of {head_width}")
    return rows.reshape(-1, head_width // 2, 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


def _joined_experts(gate: StoredTensor, up: StoredTensor) -> StoredTensor:
    if (gate.dtype, gate.block_format) != (up.dtype, up.block_format):
        gate, up = _decoded(gate), _decoded(up)
    if gate.shape != up.shape:
        raise ValueError("its experts differ in size")
    experts, rows, columns = gate.shape
    joined = _changed(gate, lambda first: np.concatenate([first, up.read()], 1))
    return joined._replace(shape=(experts, 2 * rows, columns))
