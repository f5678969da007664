from __future__ import annotations

from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

from targets.vulkan.cli import display, options
from targets.vulkan.cli.job import Job, require_onnx
from targets.vulkan.measure import interleave, seconds_of


def bench(
    path: options.ModelPath,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    runs: Annotated[int, typer.Option(min=1, help="Timed runs, after a first one.")] = 10,
    baseline: Annotated[bool, typer.Option("--baseline", help="Also time TVM's dlight schedules.")] = False,
    device: options.DeviceIndex = 0,
    precision: options.Precision = "fp32",
    as_json: options.Json = False,
) -> None:
    """Time a model, from host arrays to host arrays. Inputs that are not given are random."""
    if baseline:
        require_onnx(path, "--baseline")
    job = Job(path, inputs, shapes, device, precision, make_up_inputs=True)
    with display.progress() as progress:
        calls = {"relax-vulkan": partial(job.model(progress).run, job.feeds)}
        if baseline:
            model = job.model(lambda stage: progress(f"Baseline: {stage}"), baseline=True)
            calls["dlight"] = partial(model.run, job.feeds)
        progress("Timing")
        first_ms = {name: 1e3 * seconds_of(call) for name, call in calls.items()}
        timings = interleave(calls, runs)

    if as_json:
        results = {name: asdict(timing) | {"first_ms": first_ms[name]} for name, timing in timings.items()}
        display.print_json(job.describe() | {"timings": results})
        return
    rows = [(name, timing, f"{first_ms[name]:.2f}") for name, timing in timings.items()]
    display.print_table(["", "median ms (range)", "first run ms"], rows)
    print(f"{runs} runs on {job.device.name}, {job.device.driver}")
