"""Finds what there is to tune in a model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import tvm
from tvm import relax

from relax_passes.ir.rewrite import Graph
from relax_passes.passes.dead_code import keep_reachable
from targets.vulkan.compiler import pipeline
from targets.vulkan.compiler.fusion.build_kernels import group_kernels
from targets.vulkan.compiler.kernels.algorithms import ALGORITHMS, algorithm_key, algorithm_record
from targets.vulkan.compiler.kernels.scenario import SizeHints
from targets.vulkan.compiler.kernels.variants import variants_of
from targets.vulkan.compiler.target import to_target
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.device.records import Records
from targets.vulkan.plan.request import Precision
from targets.vulkan.tools.tuning.trial import Subject


@dataclass
class Task:
    """Kernels that share a record, with the same computation under each other algorithm."""

    subjects: list[Subject]
    uses: int = 0
    # The name of the record that chooses among the subjects, if there are several.
    algorithm_key: str | None = None


def subjects_of(
    mod: tvm.IRModule,
    device: DeviceInfo,
    precision: Precision = Precision.FP32,
    typical: Mapping[str, int] | None = None,
    records: Records | None = None,
    winograd: bool = True,
) -> list[Subject]:
    """Each variant of each kernel that `vulkan.compile` builds for `mod`."""
    target = to_target(device)
    with target:
        prepared = pipeline.prepare(
            target, True, precision, typical=typical, tuned=records or {}, winograd=winograd
        )(mod)
    legalized = pipeline.legalize(target)(keep_reachable(prepared, ["main"]))
    graph = Graph(legalized["main"], relax.BlockBuilder(legalized))
    hints = SizeHints.for_inputs(legalized["main"].params, typical)
    return [
        Subject(kernel, variant.scenario, variant.scenario.hints == usual.hints)
        for kernel in group_kernels(graph, device, hints)
        for usual in [kernel.scenario(device, hints)]
        for variant in variants_of(kernel.anchor, usual)
    ]


def tasks_of(
    mod: tvm.IRModule,
    device: DeviceInfo,
    precision: Precision,
    typical: Mapping[str, int] | None,
    records: Records,
    winograd: bool = True,
) -> list[Task]:
    tasks: dict[str, Task] = {}
    for subject in subjects_of(mod, device, precision, typical, records, winograd):
        # A weight is transformed for one algorithm, so the typical sizes choose that for all.
        key = algorithm_key(subject.kernel.anchor, subject.scenario.hints) if subject.is_typical else None
        is_free = key is not None and winograd and precision.weight_bits is None
        task = Task([subject], algorithm_key=key if is_free else None)
        tasks.setdefault(subject.signature, task).uses += 1
    by_key = {task.algorithm_key: task for task in tasks.values() if task.algorithm_key}
    for tile in ALGORITHMS if by_key else ():
        forced = dict.fromkeys(by_key, algorithm_record(tile))
        for subject in subjects_of(mod, device, precision, typical, forced):
            key = algorithm_key(subject.kernel.anchor, subject.scenario.hints)
            if key in by_key and all(subject.signature != known.signature for known in by_key[key].subjects):
                by_key[key].subjects.append(subject)
    return list(tasks.values())
