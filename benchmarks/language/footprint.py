"""The host memory that compiling a large checkpoint takes, and the dispatches of its decode step.

The checkpoint has the sizes of Llama 3.2 1B, and seeded weights in bfloat16. It needs Linux.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import command
from benchmarks.compile_time import measure_program
from benchmarks.language import CHECKPOINT
from targets.vulkan.api.functions import device_info
from targets.vulkan.plan.steps import Dispatch, Plan, Prefer, all_steps, numpy_dtype
from targets.vulkan.runtime.model_file import ModelFile
from targets.vulkan.tools.cli.display import print_table

_MIB = 1 << 20
_ONE_BILLION = {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
# Its peak is the compiler's fixed size.
_TINY = dict(zip(_ONE_BILLION, (256, 64, 64, 1, 2, 1), strict=True))
# Saving opens no device, whose memory on a software driver would be the host's.
_PROGRAM = """
import sys
from targets import vulkan
folder, precision, device = sys.argv[1:]
model = vulkan.LanguageModel(folder, precision, device=int(device) if device.isdecimal() else device)
model.save(f"{folder}/model.rvk")
"""


def write_checkpoint(folder: Path, sizes: dict[str, int]) -> None:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import save_file

    vocabulary, hidden, inner, layers, heads, key_heads = sizes.values()
    keys = hidden // heads * key_heads
    in_each_layer = {
        "self_attn.q_proj": (hidden, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, hidden),
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "mlp.down_proj": (hidden, inner),
        "input_layernorm": (hidden,),
        "post_attention_layernorm": (hidden,),
    }
    shapes = {"embed_tokens": (vocabulary, hidden), "norm": (hidden,)} | {
        f"layers.{i}.{name}": shape for i in range(layers) for name, shape in in_each_layer.items()
    }
    generator = np.random.default_rng(0)
    weights = {
        f"model.{name}.weight": (generator.random(shape, np.float32) / 16 - 1 / 32).astype(
            numpy_dtype("bfloat16")
        )
        for name, shape in shapes.items()
    }
    folder.mkdir()
    save_file(weights, folder / "model.safetensors")
    config = {"model_type": "llama", "tie_word_embeddings": True, "max_position_embeddings": 8192, **sizes}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").symlink_to(hf_hub_download(CHECKPOINT, "tokenizer.json"))


def _sources(plan: Plan) -> list[str]:
    """What each dispatch computes. Of a `prefer`, only the first list counts."""
    preferred = (step.body if isinstance(step, Prefer) else [step] for step in plan.steps)
    steps = (step for some in preferred for step in all_steps(some))
    return [plan.sources[step.source].name for step in steps if isinstance(step, Dispatch)]


def dispatches_per_layer(plan: Plan) -> int:
    """The most dispatches from one layer's write to the KV cache to the next layer's."""
    writes = [i for i, name in enumerate(_sources(plan)) if name.startswith("fill_cache")]
    return int(max(np.diff(writes)))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.language.footprint", description=__doc__)
    parser.add_argument("--precision", default="int4-fp16")
    parser.add_argument("--devices", nargs="+", default=["0"], help="indices or profiles")
    arguments = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        tiny, large = Path(scratch, "tiny"), Path(scratch, "large")
        write_checkpoint(tiny, _TINY)
        write_checkpoint(large, _ONE_BILLION)
        size = (large / "model.safetensors").stat().st_size / _MIB
        for device in arguments.devices:
            fixed, found = (
                measure_program(_PROGRAM, [str(folder), arguments.precision, device], scratch)
                for folder in (tiny, large)
            )
            beyond = found["peak_mib"] - fixed["peak_mib"]
            name = device_info(int(device) if device.isdecimal() else device).name
            sizes = (found["cpu_s"], fixed["peak_mib"], found["peak_mib"])
            greedy_step = ModelFile.open(large / "model.rvk").plans[-1]
            counts = dispatches_per_layer(greedy_step), len(_sources(greedy_step))
            rows.append([name, *(f"{n:.0f}" for n in sizes), f"{beyond / size:.2f}", *map(str, counts)])
    titles = [
        "CPU s",
        "fixed MiB",
        "peak MiB",
        f"beyond, over {size:.0f} MiB",
        "dispatches per layer",
        "in all",
    ]
    print_table(["for", *titles], rows)


if __name__ == "__main__":
    command.run(main)
