"""Arguments and options that several commands share."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from targets.vulkan.errors import InputError
from targets.vulkan.plan import request
from targets.vulkan.plan.file import is_model_file

SourcePath = Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX or .pt2 file.")]
ModelPath = Annotated[
    Path, typer.Argument(metavar="MODEL", help="An ONNX or .pt2 file, or a compiled .rvk file.")
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="NAME=FILE",
        help="NAME=FILE.npy or .pb (a lone input needs no NAME=), or several inputs as .npz or .safetensors.",
    ),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", "-s", metavar="NAME=SIZES", help="An input's shape, as in image=1,3,224,224."),
]
DeviceIndex = Annotated[int, typer.Option("--device", "-d", help="An index from `relax-vulkan devices`.")]
Precision = Annotated[
    str | None,
    typer.Option(
        help="fp32, the default; fp16; for weights alone int8 or int4; or both, as int8-fp16 or int4-fp16."
    ),
]
Typical = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=SIZE", help="The usual value of a symbolic size, as in batch=8. Others still run."
    ),
]
Winograd = Annotated[
    bool, typer.Option(help="Allow Winograd convolution, which spreads a NaN pixel beyond its window.")
]
Json = Annotated[bool, typer.Option("--json", help="Report as JSON.")]


def parse_precision(name: str | None) -> request.Precision:
    return request.Precision.FP32 if name is None else request.Precision.named(name)


def parse_shapes(entries: list[str] | None) -> dict[str, tuple[int | str, ...]]:
    """A size is a number, or a name that stays symbolic."""
    shapes: dict[str, tuple[int | str, ...]] = {}
    for entry in entries or ():
        name, _, text = entry.rpartition("=")
        sizes = [size.strip() for size in text.split(",")] if text else []
        if not name or not all(size.isdecimal() or size.isidentifier() for size in sizes):
            raise InputError(f"Cannot read the shape {entry!r}. Write it like --shape image=1,3,224,224.")
        shapes[name] = tuple(int(size) if size.isdecimal() else size for size in sizes)
    return shapes


def parse_typical(entries: list[str] | None) -> dict[str, int]:
    hints = {}
    for entry in entries or ():
        name, _, size = entry.rpartition("=")
        if not name or not size.isdecimal():
            raise InputError(f"Cannot read the size {entry!r}. Write it like --typical batch=8.")
        hints[name] = int(size)
    return request.checked_hints(hints)


def parse_values(entries: list[str] | None) -> dict[str, Any]:
    values = {}
    for entry in entries or ():
        name, _, text = entry.rpartition("=")
        try:
            values[name] = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"Cannot read the value {entry!r}. Write it like --value 'axes=[0,2]'."
            ) from error
    return values


def require_source(path: Path, purpose: str) -> None:
    if is_model_file(path):
        raise InputError(
            f"{path} is already compiled, and {purpose} needs the ONNX or .pt2 file. Pass that instead."
        )


def split_input(entry: str) -> tuple[str, str]:
    """The name, which may be empty, and the file of an `--input`."""
    name, _, path = ("", "", entry) if "=" not in entry or Path(entry).exists() else entry.partition("=")
    return name, path


def check_output(output: Path, model: Path, inputs: list[str] | None = None) -> None:
    """Refuse, before the long work starts, a path that cannot or must not be written."""
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"Cannot write {output}. Name a file in a folder that exists.")
    sources = {Path(split_input(entry)[1]): "an input" for entry in inputs or ()} | {model: "the model"}
    for source, role in sources.items():
        if output.exists() and source.exists() and output.samefile(source):
            raise InputError(f"Writing {output} would replace {role}. Choose another --output.")
