from __future__ import annotations

import io
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from targets.vulkan.api.functions import device_info
from targets.vulkan.api.language.chat_template import Messages
from targets.vulkan.api.language.model import Generation, LanguageModel
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.errors import InputError
from targets.vulkan.tools.cli import display, options


def generate(
    source: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A checkpoint's folder or hub name, a .gguf file or a .rvk file."
        ),
    ],
    prompt: Annotated[
        str | None, typer.Option("--prompt", "-p", help="The text to answer or continue. Default: a chat.")
    ] = None,
    system: Annotated[str | None, typer.Option(help="A system message to start the conversation.")] = None,
    stop: Annotated[
        list[str] | None, typer.Option(help="End the answer before this text. Repeatable.")
    ] = None,
    max_tokens: Annotated[int, typer.Option(help="The longest answer.")] = 256,
    temperature: Annotated[float, typer.Option(help="0 always takes the likeliest token.")] = 0.0,
    top_p: Annotated[float, typer.Option(help="Draw among the likeliest tokens that add up to this.")] = 1.0,
    top_k: Annotated[int, typer.Option(help="Draw among this many likeliest tokens. 0 means all.")] = 0,
    min_p: Annotated[float, typer.Option(help="Skip tokens below this share of the top probability.")] = 0.0,
    repetition_penalty: Annotated[
        float | None, typer.Option(help="Above 1, discourages tokens seen before. Default: the checkpoint's.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Makes the draws repeatable.")] = None,
    chat: Annotated[
        bool | None, typer.Option(help="Use the chat template. Default: if there is one.")
    ] = None,
    capacity: Annotated[
        int | None, typer.Option(help="Tokens of prompt and answer. Default: up to 2048.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the compiled model there, and start no chat.")
    ] = None,
    device: options.DeviceIndex = 0,
    precision: options.Precision = None,
    as_json: options.Json = False,
) -> None:
    """Stream text from a language model, or chat with it."""
    if prompt is None and (as_json or chat is False):
        raise InputError(f"{'--json' if as_json else '--no-chat'} does not apply to a chat. Give a --prompt.")
    with display.progress() as progress:
        progress("Reading the checkpoint")
        model = LanguageModel(source, options.parse_precision(precision), capacity=capacity, device=device)
        if save:
            model._progress = progress
            model.save(save)
    if save and prompt is None:
        display.note(f"Wrote {save}.")
        return
    info = device_info(device)
    opening = [] if system is None else [{"role": "system", "content": system}]

    def answer(request: str | Messages) -> Generation:
        with display.progress() as progress:
            model._progress = progress
            return model.generate(
                request,
                max_tokens,
                temperature=temperature,
                top_p=top_p,
                seed=seed,
                chat=chat,
                top_k=top_k,
                min_p=min_p,
                repetition_penalty=repetition_penalty,
                stop=stop or None,
            )

    if prompt is None:
        if not model._settings.tokenizer.chat_template:
            raise InputError("This checkpoint has no chat template, so it cannot chat. Give a --prompt.")
        _chat(answer, opening, info)
        return
    generation = answer([*opening, {"role": "user", "content": prompt}] if opening else prompt)
    if as_json:
        report = {"model": source, "device": info.name, "driver": info.driver, "text": "".join(generation)}
        fields = ("prompt_tokens", "tokens", "stop_reason", "prompt_tokens_per_second", "tokens_per_second")
        display.print_json(report | {field: getattr(generation, field) for field in fields})
    else:
        _stream(generation, info)


def _chat(answer: Callable[[Messages], Generation], opening: Messages, info: DeviceInfo) -> None:
    # A request that is never run compiles the model and finds a bad flag, before anything is typed.
    answer([*opening, {"role": "user", "content": "Hi"}])
    display.note("Type a message. /clear starts again, and the end of input (Ctrl-D) leaves.")
    history = opening
    for line in _typed_lines():
        if line == "/clear":
            history = opening
            continue
        messages = [*history, {"role": "user", "content": line}]
        try:
            generation = answer(messages)
        except InputError as error:
            display.note(f"{error} The message was dropped, and /clear starts again.")
            continue
        history = [*messages, {"role": "assistant", "content": _stream(generation, info)}]


def _typed_lines() -> Iterator[str]:
    # A line in another encoding is then refused like any bad message, and the chat goes on.
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="surrogateescape")
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        if line.strip():
            yield line.rstrip("\r\n")


def _stream(generation: Generation, info: DeviceInfo) -> str:
    """Print an answer as it comes, and then its rates. Return its text."""
    text = ""
    for piece in generation:
        display.print_text(piece, end="")
        text += piece
    display.print_text("")
    read = len(generation.prompt_tokens) - generation.reused_tokens
    rate = f" at {generation.tokens_per_second:.1f} a second" if generation.tokens_per_second else ""
    display.note(
        f"Read {read} tokens at {generation.prompt_tokens_per_second:.1f} a second, "
        f"and wrote {len(generation.tokens)}{rate}, on {info.name}, {info.driver}."
    )
    if generation.stop_reason in ("max_tokens", "capacity"):
        display.note(f"It stopped early. Raise --{generation.stop_reason.replace('_', '-')} for more.")
    return text
