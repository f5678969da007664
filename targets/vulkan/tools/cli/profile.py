from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from targets.vulkan.api.model import CompiledModel
from targets.vulkan.support.files import replacing
from targets.vulkan.tools.cli import display, options
from targets.vulkan.tools.cli.job import Job
from targets.vulkan.tools.inspection import profiler
from targets.vulkan.tools.inspection.limits import measure_limits
from targets.vulkan.tools.inspection.report import page

_MAX_NODES_SHOWN = 2


def profile(
    path: options.ModelPath,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    runs: Annotated[int, typer.Option(min=1, help="Each time is the median of this many runs.")] = 5,
    trace: Annotated[Path | None, typer.Option(help="Write a trace that Perfetto opens.")] = None,
    html: Annotated[bool, typer.Option("--html", help="Write a report as one web page.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Where the page goes. Default: MODEL with .html.")
    ] = None,
    device: options.DeviceIndex = 0,
    precision: options.Precision = None,
    as_json: options.Json = False,
) -> None:
    """Show each kernel's device time, and its speed against the device's measured limits."""
    output = output or (path.with_suffix(".html") if html else None)
    for file_path in filter(None, (trace, output)):
        options.check_output(file_path, path, inputs)
    job = Job(path, inputs, shapes, device, precision, make_up_inputs=True)
    with display.progress() as progress:
        model, tir = job.model_with_tir(progress) if output else (job.model(progress), {})
        progress("Timing")
        times = profiler.median_times(model, job.feeds, runs)
        progress("Measuring the device's limits")
        limits = measure_limits(device)
    if trace:
        with replacing(trace) as file:
            file.write(json.dumps(profiler.trace(times)).encode())

    rows = profiler.by_function(times)
    memory = model._memory()
    if output:
        assert isinstance(model, CompiledModel)
        with replacing(output) as file:
            file.write(page(job.describe(), model._last_plan, times, limits, memory, tir).encode())
        display.note(f"Wrote {output}")
    if as_json:
        report = {
            "limits": asdict(limits),
            "memory": asdict(memory),
            "kernels": [asdict(row) for row in rows],
        }
        display.print_json(job.describe() | report)
        return
    total = sum(row.seconds for row in rows)
    table = [
        (
            row.name,
            " ".join(row.operators),
            _some(row.nodes),
            row.dispatches,
            f"{1e3 * row.seconds:.3f} ({row.seconds / (total or 1):.0%})",
            _rate(row.flops, row.seconds, limits.gflops, beyond="narrow types"),
            _rate(row.bytes, row.seconds, limits.gigabytes_per_second, beyond="cached"),
        )
        for row in rows
    ]
    display.print_table(
        ["kernel", "operators", "nodes", "dispatches", "ms", "GFLOP/s (of limit)", "GB/s (of limit)"], table
    )
    display.print_text(
        f"{1e3 * total:.2f} ms in {len(times)} dispatches on {job.device.name}, {job.device.driver}"
    )
    display.print_text(
        f"Measured limits: {limits.gflops:.0f} GFLOP/s, {limits.gigabytes_per_second:.1f} GB/s"
    )
    display.print_text(
        f"Device memory: {memory.reserved / 1e6:.1f} MB, for {memory.weights / 1e6:.1f} MB of weights "
        f"and at most {memory.live / 1e6:.1f} MB of live tensors"
    )


def _some(nodes: Sequence[str]) -> str:
    shown, others = " ".join(nodes[:_MAX_NODES_SHOWN]), len(nodes) - _MAX_NODES_SHOWN
    return f"{shown} and {others} more" if others > 0 else shown


def _rate(amount: int, seconds: float, limit: float, beyond: str) -> str:
    """The rate against its limit. Past that, the limit did not apply, and `beyond` says why."""
    if not amount or not seconds:
        return "-"
    rate = amount / seconds / 1e9
    return beyond if rate > limit else f"{rate:.1f} ({rate / limit:.0%})"
