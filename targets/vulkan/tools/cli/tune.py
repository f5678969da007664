from __future__ import annotations

from dataclasses import asdict
from typing import Annotated

import typer

from targets.vulkan.api.functions import device_info, tune_request
from targets.vulkan.device import records
from targets.vulkan.plan.request import Request
from targets.vulkan.tools.cli import display, options


def tune(
    path: options.SourcePath,
    budget: Annotated[float, typer.Option(min=1, metavar="SECONDS", help="How long to search.")] = 120,
    shapes: options.Shapes = None,
    precision: options.Precision = None,
    device: options.DeviceIndex = 0,
    as_json: options.Json = False,
    typical: options.Typical = None,
    winograd: options.Winograd = True,
) -> None:
    """Search for faster kernel configs on this device. Later compiles use what is found."""
    options.require_source(path, "tuning")
    sizes = options.parse_shapes(shapes)
    chosen = options.parse_precision(precision)
    request = Request(
        path, sizes, precision=chosen, typical=options.parse_typical(typical), winograd=winograd
    )
    info = device_info(device)
    with display.progress() as progress:
        outcomes = tune_request(request, device, budget, progress)

    stored = records.path_for(info)
    if as_json:
        report = {"device": info.name, "driver": info.driver, "records": str(stored)}
        display.print_json(report | {"kernels": [asdict(outcome) for outcome in outcomes]})
        return
    rows = [
        (o.kernel, o.uses, f"{o.before_ms:.3f}", f"{o.after_ms:.3f}", o.tried, o.rejected) for o in outcomes
    ]
    display.print_table(["kernel", "uses", "before ms", "after ms", "configs tried", "wrong"], rows)
    display.print_text(f"Device time on {info.name}, {info.driver}.")
    display.print_text(f"Records are in {stored}." if stored.exists() else "No config beat the defaults.")
