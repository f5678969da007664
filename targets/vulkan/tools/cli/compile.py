from __future__ import annotations

import time
from pathlib import Path
from typing import Annotated

import typer

from targets.vulkan.api.compile_cache import compile_cached
from targets.vulkan.api.functions import device_info
from targets.vulkan.api.loose_plan import LoosePlan
from targets.vulkan.device.profiles import PROFILES
from targets.vulkan.plan.file import write_model
from targets.vulkan.plan.request import Request, checked_seed
from targets.vulkan.tools.cli import display, options


def compile(
    path: options.SourcePath,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: MODEL with .rvk.")] = None,
    shapes: options.Shapes = None,
    values: Annotated[
        list[str] | None, typer.Option("--value", metavar="NAME=JSON", help="Fix an input, as in axes=[0,2].")
    ] = None,
    device: options.DeviceIndex = 0,
    profile: Annotated[
        str | None, typer.Option(help=f"Compile without a device, for one of: {', '.join(PROFILES)}.")
    ] = None,
    precision: options.Precision = None,
    as_json: options.Json = False,
    typical: options.Typical = None,
    winograd: options.Winograd = True,
    seed: Annotated[int, typer.Option(help="Decides what random operators draw.")] = 0,
) -> None:
    """Compile a model into one file that runs without TVM."""
    options.require_source(path, "compiling")
    output = output or path.with_suffix(".rvk")
    options.check_output(output, path)
    sizes = options.parse_shapes(shapes)
    fixed = options.parse_values(values)
    chosen = options.parse_precision(precision)
    hints = options.parse_typical(typical)
    request = Request(
        path, sizes, values=fixed, precision=chosen, typical=hints, winograd=winograd, seed=checked_seed(seed)
    )
    info = device_info(profile or device)

    start = time.perf_counter()
    with display.progress() as progress:
        file = compile_cached(request, info, progress)
        file = LoosePlan(file, request, info, progress).file_to_save()
        progress("Writing the file")
        write_model(output, file.entries())
    plan = file.plans[0]
    seconds = time.perf_counter() - start
    size = output.stat().st_size

    if as_json:
        inputs, outputs = ([str(port) for port in ports] for ports in (plan.inputs, plan.outputs))
        report = {"file": str(output), "bytes": size, "seconds": seconds, "compiled_for": info.name}
        display.print_json(report | {"kernels": len(plan.kernels), "inputs": inputs, "outputs": outputs})
        return
    display.print_text(
        f"Wrote {output} for {info.name}: {len(plan.kernels)} kernels, {size / 1e6:.1f} MB, {seconds:.1f} s"
    )
    for side, ports in (("input ", plan.inputs), ("output", plan.outputs)):
        for port in ports:
            display.print_text(f"  {side}  {port}")
