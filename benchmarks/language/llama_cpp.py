"""llama.cpp's Vulkan back end, through its own `llama-bench`."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from targets import vulkan
from targets.vulkan.plan.request import Precision

# Its nearest types to ours: for the layers, and for the embedding table.
TYPES = {
    Precision.FP32: ("F32", "F32"),
    Precision.FP16: ("F16", "F16"),
    Precision.INT8: ("Q8_0", "Q8_0"),
    Precision.INT4: ("Q4_1", "Q8_0"),
    Precision.INT8_FP16: ("Q8_0", "Q8_0"),
    Precision.INT4_FP16: ("Q4_1", "Q8_0"),
}


@dataclass(frozen=True)
class Rates:
    """Rates in tokens per second."""

    prefill: float
    decode: float


def measure(
    program: str, path: Path, prompt: int, answer: int, context: int, flash_attention: bool
) -> tuple[Rates, str]:
    """The rates after llama-bench's warm-up, and what it says of its build and where its layers ran."""
    options = {
        "-m": path,
        "-p": prompt,
        "-n": answer,
        "-d": context,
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
