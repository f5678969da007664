from __future__ import annotations

from typing import Annotated

import typer

from targets.vulkan.api.functions import device_info
from targets.vulkan.api.language.model import LanguageModel
from targets.vulkan.tools.cli import display, options


def generate(
    source: Annotated[
        str, typer.Argument(metavar="MODEL", help="A checkpoint's folder, or its name on the hub.")
    ],
    prompt: Annotated[str, typer.Option("--prompt", "-p", help="The text to answer or continue.")],
    max_tokens: Annotated[int, typer.Option(help="The longest answer.")] = 256,
    temperature: Annotated[float, typer.Option(help="0 always takes the likeliest token.")] = 0.0,
    top_p: Annotated[float, typer.Option(help="Draw among the likeliest tokens that add up to this.")] = 1.0,
    seed: Annotated[int | None, typer.Option(help="Makes the draws repeatable.")] = None,
    chat: Annotated[
        bool | None, typer.Option(help="Use the chat template. Default: if there is one.")
    ] = None,
    capacity: Annotated[
        int | None, typer.Option(help="Tokens of prompt and answer. Default: up to 2048.")
    ] = None,
    device: options.DeviceIndex = 0,
    precision: options.Precision = None,
    as_json: options.Json = False,
) -> None:
    """Stream text from a Llama-family or GPT-2 checkpoint."""
    with display.progress() as progress:
        progress("Reading the checkpoint")
        model = LanguageModel(source, options.parse_precision(precision), capacity=capacity, device=device)
        model._progress = progress
        generation = model.generate(
            prompt, max_tokens, temperature=temperature, top_p=top_p, seed=seed, chat=chat
        )

    info = device_info(device)
    if as_json:
        report = {"model": source, "device": info.name, "driver": info.driver, "text": "".join(generation)}
        fields = ("prompt_tokens", "tokens", "stop_reason", "prompt_tokens_per_second", "tokens_per_second")
        display.print_json(report | {field: getattr(generation, field) for field in fields})
        return
    for piece in generation:
        display.print_text(piece, end="")
    display.print_text("")
    rate = f" at {generation.tokens_per_second:.1f} a second" if generation.tokens_per_second else ""
    display.note(
        f"Read {len(generation.prompt_tokens)} tokens at {generation.prompt_tokens_per_second:.1f} a second, "
        f"and wrote {len(generation.tokens)}{rate}, on {info.name}, {info.driver}."
    )
    if generation.stop_reason != "end":
        display.note(f"It stopped early. Raise --{str(generation.stop_reason).replace('_', '-')} for more.")
