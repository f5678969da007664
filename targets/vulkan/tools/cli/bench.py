from __future__ import annotations

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from targets.vulkan.api.model import Model
from targets.vulkan.errors import InputError, UnsupportedError
from targets.vulkan.support.measure import interleave, seconds_of
from targets.vulkan.tools.cli import display, options
from targets.vulkan.tools.cli.comparison import compare_reports
from targets.vulkan.tools.cli.job import Job
from targets.vulkan.tools.inspection import profiler

_KERNEL_RUNS = 5


def bench(
    path: Annotated[
        Path | None, typer.Argument(metavar="MODEL", help="An ONNX or .pt2 file, or a compiled .rvk file.")
    ] = None,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    runs: Annotated[int, typer.Option(min=1, help="Timed runs, after a first one.")] = 10,
    baseline: Annotated[bool, typer.Option("--baseline", help="Also time TVM's dlight schedules.")] = False,
    compare: Annotated[
        tuple[Path, Path] | None,
        typer.Option(metavar="A.json B.json", help="Run nothing, and set two --json reports side by side."),
    ] = None,
    device: options.DeviceIndex = 0,
    precision: options.Precision = None,
    as_json: options.Json = False,
) -> None:
    """Time a model, from host arrays to host arrays. Inputs that are not given are random."""
    if compare and not path:
        compare_reports(*compare, as_json)
        return
    if compare or not path:
        raise InputError("Give either a MODEL to time, or --compare with two reports.")
    if baseline:
        options.require_source(path, "--baseline")
    job = Job(path, inputs, shapes, device, precision, make_up_inputs=True)
    with display.progress() as progress:
        ours = job.model(progress)
        calls = {"relax-vulkan": partial(ours.run, job.feeds)}
        if baseline:
            model = job.model(lambda stage: progress(f"Baseline: {stage}"), baseline=True)
            calls["dlight"] = partial(model.run, job.feeds)
        progress("Timing")
        first_ms = {name: 1e3 * seconds_of(call) for name, call in calls.items()}
        timings = interleave(calls, runs)

    if as_json:
        results = {name: asdict(timing) | {"first_ms": first_ms[name]} for name, timing in timings.items()}
        kernels = _kernels(ours, job.feeds, min(runs, _KERNEL_RUNS))
        display.print_json(job.describe() | {"timings": results, "kernels": kernels})
        return
    rows = [(name, timing, f"{first_ms[name]:.2f}") for name, timing in timings.items()]
    display.print_table(["", "median ms (range)", "first run ms"], rows)
    display.print_text(f"{runs} runs on {job.device.name}, {job.device.driver}")


def _kernels(model: Model, feeds: dict[str, Any], runs: int) -> list[dict[str, Any]]:
    try:
        return [asdict(row) for row in profiler.by_function(profiler.median_times(model, feeds, runs))]
    except UnsupportedError:
        display.note("The device has no timestamps, so the report has no kernel times.")
        return []
