"""What compiling costs: CPU time, wall time and peak memory, each in a new process with an empty cache.

With `--beside`, another checkout compiles the same files, for a comparison on one machine. It needs Linux.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

import onnx
import psutil
from huggingface_hub import hf_hub_download

from benchmarks import command
from benchmarks.cases import normal, small_case
from benchmarks.networks import cached, torch_module
from targets.vulkan.api.functions import device_info
from targets.vulkan.tools.cli.display import print_table

_SAMPLE_SECONDS = 0.2
_MIB = 1 << 20
_PROGRAM = """
import sys
from targets import vulkan
path, device = sys.argv[1:]
vulkan.compile(path, device=int(device) if device.isdecimal() else device)
"""
# The kernel knows the peak of the one process exactly. What its workers add is sampled.
_PRINT_PEAK = """
print(next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM")) << 10)
"""


def _kokoro() -> Path:
    return Path(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))


def _piper(path: Path) -> None:
    """The voice with zeros in place of its two noise nodes."""
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    model = onnx.load(hf_hub_download("rhasspy/piper-voices", voice))
    nodes = []
    for node in model.graph.node:
        if node.op_type != "RandomNormalLike":
            nodes.append(node)
            continue
        shape = f"{node.output[0]}_shape"
        nodes.append(onnx.helper.make_node("Shape", node.input, [shape]))
        nodes.append(onnx.helper.make_node("ConstantOfShape", [shape], node.output))
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    onnx.save(model, path)


def _encoder(architecture: str, settings: dict[str, Any], path: Path) -> None:
    """A text encoder of the base size, with random weights, and a symbolic batch and length."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = getattr(transformers, f"{architecture}Config")(**settings)
    model = getattr(transformers, f"{architecture}Model")(config)
    module = torch_module(model, lambda ids, mask: model(ids, mask).last_hidden_state)
    ids, names = torch.ones(2, 24, dtype=torch.int64), ["input_ids", "attention_mask"]
    axes = {name: {0: "batch", 1: "length"} for name in names}
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # the exporter's own
        torch.onnx.export(
            module, (ids, ids + 0), path, opset_version=17, dynamo=False, input_names=names, dynamic_axes=axes
        )


def _small_matmul(path: Path) -> None:
    """Its peak is the compiler's fixed size. Preparing its weight loads LLVM, as every real model does."""
    case = small_case("y = MatMul (x, w)", normal({"x": (8, 64)}), normal({"w": (64, 64)}))
    onnx.save(cast(onnx.ModelProto, case.model), path)


# DeBERTa-v3's disentangled attention, with relative positions in logarithmic buckets.
_DEBERTA = {
    "vocab_size": 30522,
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "relative_attention": True,
    "position_buckets": 256,
    "norm_rel_ebd": "layer_norm",
    "share_att_key": True,
    "pos_att_type": "p2c|c2p",
    "position_biased_input": False,
}
MODELS: dict[str, Callable[[], Path]] = {
    "small_matmul": partial(cached, "small_matmul.onnx", _small_matmul),
    "piper": partial(cached, "piper_without_noise.onnx", _piper),
    "kokoro": _kokoro,
    "bert": partial(cached, "dynamic_bert.onnx", partial(_encoder, "Bert", {})),
    "deberta": partial(cached, "dynamic_deberta.onnx", partial(_encoder, "DebertaV2", _DEBERTA)),
}


def measure(python: str, path: Path, device: str) -> dict[str, float]:
    """Compile the file twice: with nothing cached, and from the cache."""
    with tempfile.TemporaryDirectory() as folder:
        cold, again = (
            measure_program(_PROGRAM, [str(path.absolute()), device], folder, python) for _ in range(2)
        )
    return cold | {"cached_s": again["wall_s"], "file_mib": path.stat().st_size / _MIB}


def measure_program(
    program: str, words: list[str], folder: str, python: str = sys.executable
) -> dict[str, float]:
    """The times and the peak of a program that compiles `words[0]`, with `folder` as its cache."""
    # An installed package has its bytecode, so a checkout may write its own.
    settings = {
        "RELAX_VULKAN_CACHE": folder,
        "MESA_SHADER_CACHE_DISABLE": "true",
        "PYTHONDONTWRITEBYTECODE": "",
    }
    arguments = [python, "-c", program + _PRINT_PEAK, *words]
    before, start, sampled = os.times(), time.perf_counter(), 0
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, cwd=folder, env=os.environ | settings
    ) as process:
        while process.poll() is None:
            sampled = max(sampled, _bytes_with_workers(process.pid))
            time.sleep(_SAMPLE_SECONDS)
        wall, output = time.perf_counter() - start, process.communicate()[0]
    if process.returncode:
        sys.exit(f"error: {python} could not compile {words[0]}")
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return {"cpu_s": cpu, "wall_s": wall, "peak_mib": max(int(output), sampled) / _MIB}


def _bytes_with_workers(pid: int) -> int:
    """A process's resident bytes, and those that its workers do not share with it."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return process.memory_info().rss + sum(each.memory_full_info().uss for each in process.children())
    return 0


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.compile_time", description=__doc__)
    parser.add_argument("models", nargs="*", help="words from the models' names")
    parser.add_argument(
        "--device", default="0", help="an index, or a profile, for which no pipeline is built"
    )
    parser.add_argument("--beside", metavar="PYTHON", help="the Python of another checkout")
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    device = device_info(int(options.device) if options.device.isdecimal() else options.device)
    pythons = {"this": sys.executable} | (
        {"other": os.path.abspath(options.beside)} if options.beside else {}
    )
    results = {
        f"{name}, {checkout}": measure(python, MODELS[name](), options.device)
        for name in command.choose(parser, MODELS, options.models)
        for checkout, python in pythons.items()
    }
    columns = {
        "CPU s": "cpu_s",
        "wall s": "wall_s",
        "cached s": "cached_s",
        "peak MiB": "peak_mib",
        "file MiB": "file_mib",
    }
    rows = [(name, *(f"{found[key]:.1f}" for key in columns.values())) for name, found in results.items()]
    print_table(["", *columns], rows)
    print(f"For {device.name}, on {len(os.sched_getaffinity(0))} cores. Each time includes starting Python.")
    command.write_results(options.json, device, models=results)


if __name__ == "__main__":
    command.run(main)
