from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from targets.vulkan.support.files import replacing
from targets.vulkan.tools.cli import display, options
from targets.vulkan.tools.cli.job import Job

_SHOWN_VALUES = 5


def run(
    path: options.ModelPath,
    inputs: options.Inputs = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write the outputs to this .npz file, or a lone one to .npy."),
    ] = None,
    device: options.DeviceIndex = 0,
    precision: options.Precision = None,
    as_json: options.Json = False,
) -> None:
    """Run a model on inputs from files."""
    if output:
        options.check_output(output, path, inputs)
    job = Job(path, inputs, None, device, precision, make_up_inputs=False)
    with display.progress() as progress:
        model = job.model(progress)
        progress("Running")
        results = model.run(job.feeds)
    if output:
        _write(output, results)

    if as_json:
        outputs = {name: {"dtype": str(a.dtype), "shape": a.shape} for name, a in results.items()}
        display.print_json(job.describe() | {"outputs": outputs, "file": output and str(output)})
        return
    rows = [(name, array.dtype, list(array.shape), _first_values(array)) for name, array in results.items()]
    display.print_table(["output", "dtype", "shape", "values"], rows)
    if output:
        display.print_text(f"Wrote {output}")


def _first_values(array: np.ndarray) -> str:
    return " ".join(map(str, array.flat[:_SHOWN_VALUES])) + (" ..." if array.size > _SHOWN_VALUES else "")


def _write(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    if path.suffix == ".npy" and len(arrays) == 1:
        # NumPy cannot write straight to a pipe.
        np.save(content := io.BytesIO(), next(iter(arrays.values())))
        with replacing(path) as file:
            file.write(content.getbuffer())
        return
    if path.suffix == ".npy":
        display.note(f"warning: {path} holds {len(arrays)} outputs, so it is an .npz archive. Name it .npz.")
    # numpy.savez takes names as keywords, and so fails on an output named "file".
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
