"""Cuts an ONNX model into compiled partitions and the nodes that stay with ONNX Runtime. It needs TVM."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from targets.vulkan.errors import InputError
from targets.vulkan.onnxruntime_provider.job import Job
from targets.vulkan.onnxruntime_provider.partitioning.graph import Graph
from targets.vulkan.onnxruntime_provider.partitioning.placement import Placement
from targets.vulkan.onnxruntime_provider.partitioning.reading import read_source
from targets.vulkan.onnxruntime_provider.partitioning.writing import write_placed
from targets.vulkan.onnxruntime_provider.report import Report


@dataclass(frozen=True)
class Written:
    report: Report
    # The files that the model names, which must stay beside it.
    side_files: list[Path]
    # By name, the digests that the files of the source's external data had when they were read.
    data_digests: dict[str, str]


def write_partitioned(
    job: Job, path: Path, may_embed: bool, progress: Callable[[str], None] = lambda stage: None
) -> Written:
    """Write the partitioned model. With `may_embed` it is one file, unless it is large."""
    with tempfile.TemporaryDirectory(prefix="relax-vulkan-") as folder:
        scratch = Path(folder)
        progress("Reading the model")
        model, data_digests = read_source(job, scratch)
        if job.location and any(
            (job.location.parent / name).resolve() == path.resolve() for name in data_digests
        ):
            raise InputError(f"Writing {path} would replace the model's external data. Choose another name.")
        placement = Placement(Graph(model), job, scratch, progress)
        placement.place_all()
        progress("Writing the file")
        report, side_files = write_placed(placement, job, scratch, path, may_embed)
    return Written(report, side_files, data_digests)
