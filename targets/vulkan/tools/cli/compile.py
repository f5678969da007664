from __future__ import annotations

import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from targets.vulkan.api import door
from targets.vulkan.api.compile_cache import compile_cached
from targets.vulkan.api.functions import device_info
from targets.vulkan.api.loose_plan import LoosePlan
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.device.profiles import PROFILES
from targets.vulkan.errors import InputError
from targets.vulkan.onnxruntime_provider.job import MIN_PARTITION_WORK, Job
from targets.vulkan.plan.file import write_model
from targets.vulkan.plan.request import Request, checked_seed, is_torch_program
from targets.vulkan.tools.cli import display, options


def compile(
    path: options.SourcePath,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: MODEL with .rvk, or with _vulkan.onnx.")
    ] = None,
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
    onnxruntime: Annotated[
        bool, typer.Option("--onnxruntime", help="Write an ONNX model for our provider in ONNX Runtime.")
    ] = False,
    min_partition_work: Annotated[
        float | None,
        typer.Option(help="With --onnxruntime: a piece with fewer operations stays on the CPU. 0 takes all."),
    ] = None,
) -> None:
    """Compile a model into one file that runs without TVM."""
    options.require_source(path, "compiling")
    if min_partition_work is not None and not onnxruntime:
        raise InputError("--min-partition-work is for --onnxruntime. Add that, or leave it out.")
    if onnxruntime and is_torch_program(path):
        raise InputError("--onnxruntime takes an ONNX file. Export the program with torch.onnx.export.")
    output = output or (path.parent / f"{path.stem}_vulkan.onnx" if onnxruntime else path.with_suffix(".rvk"))
    options.check_output(output, path)
    sizes = options.parse_shapes(shapes)
    fixed = options.parse_values(values)
    chosen = options.parse_precision(precision)
    hints = options.parse_typical(typical)
    request = Request(
        path, sizes, values=fixed, precision=chosen, typical=hints, winograd=winograd, seed=checked_seed(seed)
    )
    info = device_info(profile or device)
    if onnxruntime:
        work = MIN_PARTITION_WORK if min_partition_work is None else min_partition_work
        _write_for_onnxruntime(Job(request, info, work), output, as_json)
    else:
        _write_model_file(request, info, output, as_json)


def _write_model_file(request: Request, info: DeviceInfo, output: Path, as_json: bool) -> None:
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


def _write_for_onnxruntime(job: Job, output: Path, as_json: bool) -> None:
    start = time.perf_counter()
    with display.progress() as progress:
        written = door.partitioning.write_partitioned(job, output, may_embed=True, progress=progress)
    seconds = time.perf_counter() - start
    report, size = written.report, sum(file.stat().st_size for file in (output, *written.side_files))

    if as_json:
        files = {"file": str(output), "side_files": list(map(str, written.side_files)), "bytes": size}
        display.print_json(files | {"seconds": seconds, "compiled_for": job.device.name} | asdict(report))
        return
    display.print_text(f"Wrote {output} for {job.device.name}: {size / 1e6:.1f} MB, {seconds:.1f} s")
    for file in written.side_files:
        display.print_text(f"  beside it  {file}")
    for partition in report.partitions:
        display.print_text(f"  on Vulkan  {partition.name}, with {partition.nodes} of the nodes")
    for line in report.reasons():
        display.print_text(f"  on the CPU {line}")
