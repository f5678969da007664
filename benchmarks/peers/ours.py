"""Our tuned path, and TVM's dlight schedules on our back end. Both run from a saved model."""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.peers.workload import Engine, Run, Workload
from targets import vulkan
from targets.vulkan.plan.file import write_model
from targets.vulkan.support.measure import TOLERANCE


def _convert(workload: Workload, folder: Path, baseline: bool) -> None:
    from benchmarks.cases import Case

    compiled = Case(workload.path, workload.feeds).compile(vulkan.devices()[0], baseline)
    write_model(folder / "model.rvk", {"main": compiled})


def _load(feeds: dict[str, np.ndarray], folder: Path) -> Run:
    model = vulkan.load(folder / "model.rvk")
    return lambda: list(model.run(feeds).values())


TUNED = Engine(partial(_convert, baseline=False), _load, tolerance=TOLERANCE)
DLIGHT = Engine(partial(_convert, baseline=True), _load, tolerance=TOLERANCE)
