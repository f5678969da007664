from __future__ import annotations

from dataclasses import asdict
from typing import Annotated

import typer

from targets.vulkan.api import door
from targets.vulkan.support.measure import TOLERANCE, json_number, relative_error
from targets.vulkan.tools.cli import display, options
from targets.vulkan.tools.cli.job import Job
from targets.vulkan.tools.inspection.reference import reference_name, run_reference


def check(
    path: options.SourcePath,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    tolerance: Annotated[
        float, typer.Option(min=0, help="Relative to each output's largest value.")
    ] = TOLERANCE,
    layers: Annotated[
        bool, typer.Option("--layers", help="Also name the first operator whose result leaves the reference.")
    ] = False,
    device: options.DeviceIndex = 0,
    precision: options.Precision = None,
    as_json: options.Json = False,
) -> None:
    """Compare a model's outputs with ONNX Runtime's or PyTorch's. Inputs that are not given are made up."""
    options.require_source(path, "checking")
    job = Job(path, inputs, shapes, device, precision, make_up_inputs=True)
    reference = reference_name(path)
    with display.progress() as progress:
        model = job.model(progress)
        progress("Running")
        actual = model.run(job.feeds)
        progress(f"Running {reference}")
        expected = run_reference(path, job.feeds)
        errors = {name: relative_error(actual[name], array) for name, array in expected.items()}
        passed = {name: error <= tolerance for name, error in errors.items()}
        fault = None
        if layers:
            search = door.layer_search.LayerSearch(
                path, job.feeds, device, job.precision, tolerance, progress
            )
            fault = search.first_fault() or (None if all(passed.values()) else search.first_fused_fault())
    is_right = all(passed.values()) and fault is None

    if as_json:
        outputs = {name: {"error": json_number(errors[name]), "passed": passed[name]} for name in errors}
        report = {"tolerance": tolerance, "passed": is_right, "outputs": outputs}
        if layers:
            report["first_fault"] = fault and asdict(fault) | {"error": json_number(fault.error)}
        display.print_json(job.describe() | report)
    else:
        rows = [
            (name, list(actual[name].shape), f"{error:.1e}", "ok" if passed[name] else "FAILED")
            for name, error in errors.items()
        ]
        display.print_table(["output", "shape", "error", ""], rows)
        verdict = "Matches" if all(passed.values()) else "Does not match"
        display.print_text(
            f"{verdict} {reference} within {tolerance:g} on {job.device.name}, {job.device.driver}"
        )
        if layers:
            display.print_text(fault or f"Every operator's result is within {tolerance:g}")
    if not is_right:
        raise typer.Exit(1)
