"""llama.cpp's Vulkan back end, through its own `llama-bench`."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from targets import vulkan
from targets.vulkan.api.language.checkpoint import Checkpoint
from targets.vulkan.plan.request import Precision

# Its nearest types to ours: for the layers, and for the embedding table.
TYPES = {
    Precision.FP32: ("F32", "F32"),
    Precision.FP16: ("F16", "F16"),
    Precision.INT8: ("Q8_0", "Q8_0"),
    Precision.INT4: ("Q4_1", "Q8_0"),
}


@dataclass(frozen=True)
class Rates:
    """Rates in tokens per second."""

    prefill: float
    decode: float


def write_gguf(checkpoint: Checkpoint, precision: Precision, path: Path) -> None:
    """Write the checkpoint for llama.cpp.

    It serves only for timing: it has no vocabulary, and llama.cpp orders each head's rows in another way.
    """
    import gguf

    config, writer = checkpoint.config, gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, array in checkpoint.read_weights().items():
        kind = gguf.GGMLQuantizationType["F32" if array.ndim == 1 else TYPES[precision]["embed" in name]]
        own = names.get_name(
            name if name.startswith("lm_head") else f"model.{name}", try_suffixes=(".weight",)
        )
        writer.add_tensor(str(own), gguf.quants.quantize(array, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def measure(program: str, path: Path, prompt: int, answer: int, flash_attention: bool) -> tuple[Rates, str]:
    """The rates after llama-bench's warm-up, and what it says of its build and where its layers ran."""
    options = {
        "-m": path,
        "-p": prompt,
        "-n": answer,
        "-r": 1,
        "-ngl": 99,
        "-fa": int(flash_attention),
        "-o": "json",
    }
    command = [program, "--verbose", *(str(word) for pair in options.items() for word in pair)]
    # Without this it passes over a software driver, runs on the CPU, and still prints "Vulkan".
    settings = {"GGML_VK_VISIBLE_DEVICES": "0"}
    # lavapipe emulates tensor cores, and they slow it down.
    if vulkan.devices()[0].driver.startswith("llvmpipe"):
        settings |= {"GGML_VK_DISABLE_COOPMAT": "1", "GGML_VK_DISABLE_COOPMAT2": "1"}
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    layers = re.search(r"offloaded (\d+)/(\d+) layers to GPU", result.stderr)
    if (
        result.returncode
        or not layers
        or layers[1] != layers[2]
        or "Vulkan0 model buffer" not in result.stderr
    ):
        raise vulkan.Error(f"llama-bench did not run every layer on Vulkan: {result.stderr[-400:]}")
    prefill, decode = json.loads(result.stdout)
    splits = re.search(r"graph splits = (\d+)", result.stderr)
    remark = ", ".join(
        [f"commit {prefill['build_commit']}", *(found[0] for found in (layers, splits) if found)]
    )
    return Rates(prefill["avg_ts"], decode["avg_ts"]), remark
