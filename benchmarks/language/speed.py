"""Prefill and decode beside llama.cpp's Vulkan back end, on one device, with interleaved samples."""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

from benchmarks import command
from benchmarks.language import CHECKPOINT, llama_cpp
from benchmarks.language.gguf_writing import quantizing, write_gguf
from benchmarks.language.llama_cpp import Rates
from targets import vulkan
from targets.vulkan.api.language.checkpoint import Checkpoint
from targets.vulkan.api.language.decoder import Decoder
from targets.vulkan.api.language.sources import open_checkpoint
from targets.vulkan.plan.request import Precision
from targets.vulkan.support.measure import seconds_of
from targets.vulkan.tools.cli.display import print_table, progress


def _our_rates(decoder: Decoder, prompt: int, answer: int, context: int) -> Rates:
    """Our rates, measured as llama-bench does: each part after a warm-up, and after `context` random tokens.

    Our steps also choose their tokens, which its steps do not.
    """
    tokens = np.random.default_rng(0).integers(1000, size=context + prompt).tolist()
    text = tokens[: context + 1]

    def prefill() -> object:
        return list(decoder.feed(tokens[context:], context))

    def decode(count: int) -> None:
        chosen = text.copy()
        for _ in range(count):
            chosen.append(decoder.likeliest(chosen, context + count)[0])

    decoder.read(text)
    prefill()
    decode(2)
    prefill_seconds = seconds_of(prefill)
    return Rates(prompt / prefill_seconds, answer / seconds_of(lambda: decode(answer)))


def _write_gguf(checkpoint: Checkpoint, precision: Precision, path: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint.path, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint.path)
    write_gguf(model, tokenizer, path, quantizing(*llama_cpp.TYPES[precision]))


def _median(samples: list[Rates], part: str) -> float:
    return statistics.median(getattr(rates, part) for rates in samples)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.language.speed", description=__doc__)
    parser.add_argument("--checkpoint", default=CHECKPOINT, help="of the Llama family")
    parser.add_argument("--precisions", nargs="+", type=Precision, default=list(Precision))
    parser.add_argument("--prompt", type=int, default=64, help="tokens")
    parser.add_argument("--answer", type=int, default=16, help="tokens")
    parser.add_argument("--context", type=int, default=0, help="tokens that come before each part")
    parser.add_argument("--runs", type=command.count, default=3)
    arguments = parser.parse_args()
    if (program := shutil.which("llama-bench")) is None:
        parser.error(
            "llama-bench is not on PATH; install conda-forge's llama.cpp, which has the Vulkan back end"
        )
    checkpoint, lengths, rows = (
        open_checkpoint(arguments.checkpoint),
        (arguments.prompt, arguments.answer, arguments.context),
        [],
    )
    with progress() as stage, tempfile.TemporaryDirectory() as folder:
        for precision in arguments.precisions:
            stage(f"Preparing {precision.value}")
            decoder, path = Decoder.of(checkpoint, sum(lengths), precision), Path(folder, "model.gguf")
            _write_gguf(checkpoint, precision, path)
            stage(f"Timing {precision.value}")
            ours: list[Rates] = []
            theirs: dict[bool, list[Rates]] = {False: [], True: []}
            for _ in range(arguments.runs):
                ours.append(_our_rates(decoder, *lengths))
                for flash_attention, samples in theirs.items():
                    rates, remark = llama_cpp.measure(program, path, *lengths, flash_attention)
                    samples.append(rates)
            for part in ("prefill", "decode"):
                own, best = _median(ours, part), max(_median(samples, part) for samples in theirs.values())
                kind = llama_cpp.TYPES[precision][0]
                rows.append([part, precision.value, f"{own:.1f}", kind, f"{best:.1f}", f"{own / best:.1f}x"])
    print_table(["", "ours", "tokens/s", "llama.cpp", "tokens/s", "lead"], rows)
    device = vulkan.devices()[0]
    print(f"Median of {arguments.runs} interleaved runs on {device.name}, {device.driver}")
    print(f"llama.cpp, the better of with and without flash attention: {remark}")


if __name__ == "__main__":
    command.run(main)
