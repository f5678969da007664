from __future__ import annotations

from typing import Annotated

import typer

from targets.vulkan.cli import display, options
from targets.vulkan.cli.job import Job, require_onnx
from targets.vulkan.measure import TOLERANCE, json_number, relative_error
from targets.vulkan.reference import run_reference


def check(
    path: options.OnnxPath,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    tolerance: Annotated[
        float, typer.Option(min=0, help="Relative to each output's largest value.")
    ] = TOLERANCE,
    device: options.DeviceIndex = 0,
    precision: options.Precision = "fp32",
    as_json: options.Json = False,
) -> None:
    """Compare a model's outputs with ONNX Runtime's. Inputs that are not given are random."""
    require_onnx(path, "checking")
    job = Job(path, inputs, shapes, device, precision, make_up_inputs=True)
    with display.progress() as progress:
        model = job.model(progress)
        progress("Running")
        actual = model.run(job.feeds)
        progress("Running ONNX Runtime")
        expected = run_reference(path, job.feeds)
    errors = {name: relative_error(actual[name], array) for name, array in expected.items()}
    passed = {name: error <= tolerance for name, error in errors.items()}

    if as_json:
        outputs = {name: {"error": json_number(errors[name]), "passed": passed[name]} for name in errors}
        report = {"tolerance": tolerance, "passed": all(passed.values()), "outputs": outputs}
        display.print_json(job.describe() | report)
    else:
        rows = [
            (name, list(actual[name].shape), f"{error:.1e}", "ok" if passed[name] else "FAILED")
            for name, error in errors.items()
        ]
        display.print_table(["output", "shape", "error", ""], rows)
        verdict = "Matches" if all(passed.values()) else "Does not match"
        print(f"{verdict} ONNX Runtime within {tolerance:g} on {job.device.name}, {job.device.driver}")
    if not all(passed.values()):
        raise typer.Exit(1)
