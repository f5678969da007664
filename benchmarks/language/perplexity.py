"""Perplexity in each precision on Vulkan, beside PyTorch in float32 and with plainly rounded weights."""

import argparse
import math
import platform
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks import command
from benchmarks.language import CHECKPOINT
from targets import vulkan
from targets.vulkan.api.language.decoder import Decoder
from targets.vulkan.api.language.sources import open_checkpoint
from targets.vulkan.plan.request import Precision

# Chapters of the Python Language Reference, which every Python carries.
_CHAPTERS = ("objects", "execmodel", "types")
_WINDOW, _GROUP = 512, 32
_TABLE_BITS = 8.5


def perplexity(logits_of: Callable[[Sequence[int]], np.ndarray], tokens: Sequence[int]) -> float:
    """Each window starts afresh, and all its tokens but the first count."""
    windows = [tokens[start : start + _WINDOW] for start in range(0, len(tokens) - _WINDOW + 1, _WINDOW)]
    losses = [
        torch.nn.functional.cross_entropy(torch.from_numpy(logits_of(window))[:-1], torch.tensor(window[1:]))
        for window in windows
    ]
    return math.exp(sum(losses) / len(losses))


def _plainly_rounded(weight: torch.Tensor) -> torch.Tensor:
    """Round to the nearest of 16 even steps between the extremes of each group."""
    groups = weight.reshape(-1, _GROUP)
    lowest = groups.amin(1, keepdim=True)
    step = ((groups.amax(1, keepdim=True) - lowest) / 15).clamp(min=1e-30)
    return (((groups - lowest) / step).round() * step + lowest).reshape(weight.shape)


def _on_vulkan(decoder: Decoder, window: Sequence[int]) -> np.ndarray:
    return np.concatenate(list(decoder.feed(window, 0)))


def _bits_per_weight(decoder: Decoder, model: Any) -> float:
    """All that the device holds but the embedding table, over the parameters outside that table."""
    table = model.get_input_embeddings().weight.numel()
    bits = 8 * decoder._session.statistics().weight_bytes - _TABLE_BITS * table
    return bits / (model.num_parameters() - table)


@torch.no_grad()
def _in_pytorch(model: Any, window: Sequence[int]) -> np.ndarray:
    return model(torch.tensor([window])).logits[0].numpy()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.language.perplexity", description=__doc__)
    parser.add_argument("--checkpoint", default=CHECKPOINT, help="of the Llama family")
    parser.add_argument("--text", type=Path, help="default: three chapters of the Python Language Reference")
    parser.add_argument("--tokens", type=int, default=10 * _WINDOW)
    parser.add_argument("--precisions", nargs="*", type=Precision, default=list(Precision))
    arguments = parser.parse_args()
    checkpoint = open_checkpoint(arguments.checkpoint)
    text = arguments.text.read_text() if arguments.text else "\n".join(topics[name] for name in _CHAPTERS)
    tokens = checkpoint.tokenizer.encode(text, chat=False)[: arguments.tokens]
    if len(tokens) < max(arguments.tokens, _WINDOW):
        parser.error(
            f"the text has {len(tokens)} tokens; give a longer one, or --tokens of at least {_WINDOW}"
        )
    device = vulkan.devices()[0]
    print(f"{len(tokens)} tokens; Python {platform.python_version()}; {device.name}, {device.driver}")

    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint.path, dtype=torch.float32)
    exact = perplexity(partial(_in_pytorch, model), tokens)

    def report(name: str, value: float) -> None:
        print(f"{name:44}{value:8.3f}  {value / exact - 1:+.2%}", flush=True)

    report("PyTorch, fp32", exact)
    for layer in model.model.layers.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.weight.data = _plainly_rounded(layer.weight.data)
    report("PyTorch, 4 bits but for embeddings and head", perplexity(partial(_in_pytorch, model), tokens))
    for precision in arguments.precisions:
        decoder = Decoder.of(checkpoint, _WINDOW, precision, every_logit=True)
        bits = f", {_bits_per_weight(decoder, model):.2f} bits" if precision.weight_bits else ""
        report(f"relax-vulkan, {precision.value}{bits}", perplexity(partial(_on_vulkan, decoder), tokens))


if __name__ == "__main__":
    command.run(main)
