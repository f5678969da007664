from __future__ import annotations

import re
from collections import Counter
from typing import Annotated, Any

import typer

from targets.vulkan.api import door
from targets.vulkan.api.functions import device_info
from targets.vulkan.errors import InputError
from targets.vulkan.runtime import open_device
from targets.vulkan.tools.cli import display, options

_NAMES_SHOWN = 3
_REGISTER_WORDS = re.compile(r"^[SV]GPRs|register|spill", re.IGNORECASE)


def explain(
    path: options.SourcePath,
    shapes: options.Shapes = None,
    diff: Annotated[bool, typer.Option("--diff", help="Show the IR before and after each pass.")] = False,
    kernels: Annotated[bool, typer.Option("--kernels", help="Compile, and list the kernels.")] = False,
    kernel: Annotated[
        str | None, typer.Option(metavar="NAME", help="Compile, and show one kernel's TIR and SPIR-V.")
    ] = None,
    device: options.DeviceIndex = 0,
    profile: Annotated[str | None, typer.Option(help="Compile for this profile, not for a device.")] = None,
    precision: options.Precision = None,
    as_json: options.Json = False,
) -> None:
    """Show what each graph pass did to a model, and why a near miss did not fire."""
    options.require_source(path, "explaining")
    compiles = kernels or kernel is not None
    if diff and compiles:
        raise InputError(
            "--diff is about the passes, and --kernel and --kernels are not. Give one at a time."
        )
    sizes = options.parse_shapes(shapes)
    stored_as = options.parse_precision(precision)
    info = device_info(profile or device) if compiles else None
    with display.progress() as progress:
        progress("Reading the model")
        imported = door.importing.import_model(path, sizes)
        if info is None:
            progress("Running the passes")
            report = {"passes": door.explanation.explain_passes(imported.module, diff)}
        else:
            driver = None if profile else open_device(device)
            found = door.explanation.explain_kernels(imported, info, stored_as, progress, driver)
            report = {"kernels": _choose(found, kernel)}

    if as_json:
        display.print_json({"model": str(path), **report})
    elif info is None:
        _print_passes(report["passes"])
    elif kernel is None:
        rows = [
            (k["name"], ", ".join(k["operators"]), k["instructions"], _registers(k))
            for k in report["kernels"]
        ]
        display.print_table(["kernel", "operators", "SPIR-V instructions", "registers and spills"], rows)
    else:
        for entry in report["kernels"]:
            display.print_text(f"# TIR of {entry['function']}\n{entry['tir']}\n")
            display.print_text(f"; SPIR-V of {entry['name']}\n{entry['spirv']}")
            for name, value in entry["statistics"].items():
                display.print_text(f"; {name}: {value}")


def _registers(kernel: dict[str, Any]) -> str:
    """The kernel's register and spill counts.

    Each driver has its own names for these, and many report nothing.
    """
    shown = (f"{name} {n}" for name, n in kernel["statistics"].items() if _REGISTER_WORDS.search(name))
    return ", ".join(shown) or "not reported"


def _choose(kernels: list[dict[str, Any]], name: str | None) -> list[dict[str, Any]]:
    if name is None:
        return [{key: value for key, value in k.items() if key not in ("tir", "spirv")} for k in kernels]
    chosen = [k for k in kernels if name in (k["name"], k["function"])]
    if not chosen:
        names = ", ".join(k["name"] for k in kernels) or "none"
        raise InputError(f"The model has no kernel named {name!r}. It has: {names}.")
    return chosen


def _print_passes(passes: list[dict[str, Any]]) -> None:
    width = max(len(entry["name"]) for entry in passes)
    for entry in passes:
        fired = Counter(event["rule"] for event in entry["fired"])
        summary = ", ".join(f"{count} x {rule}" for rule, count in fired.items())
        display.print_text(f"{entry['name']:<{width}}  {summary or '-'}")
        places: dict[tuple[str, str], list[str]] = {}
        for event in entry["missed"]:
            places.setdefault((event["rule"], event["reason"]), []).append(event["variable"])
        for (rule, reason), names in places.items():
            more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
            display.print_text(f"  near miss of {rule} at {', '.join(names[:_NAMES_SHOWN])}{more}: {reason}")
        if entry.get("diff"):
            display.print_text(f"\n{entry['diff']}\n")
