"""What the passes did to a model, and the kernels that it becomes, as data for `relax-vulkan explain`."""

from __future__ import annotations

import difflib
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import tvm

import relax_passes as rp
from relax_passes.frontends import Imported
from relax_passes.ir import report
from targets.vulkan.compiler.driver import compile_plan
from targets.vulkan.compiler.spirv.writer.disassembly import disassemble, instructions
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.plan.request import Precision
from targets.vulkan.plan.steps import Dispatch, Plan, all_steps
from targets.vulkan.runtime import Device

_NOT_REPORTING = {"optimize", "FuseActivations", "RemoveDeadCode"}


@tvm.instrument.pass_instrument
class _Watcher:
    """Notes in `modules`, for each pass by name, its first input and output."""

    def __init__(self, modules: dict[str, list[tvm.IRModule]]) -> None:
        self.modules = modules

    def run_before_pass(self, mod: tvm.IRModule, info: tvm.transform.PassInfo) -> None:
        self.modules.setdefault(str(info.name), [mod])

    def run_after_pass(self, mod: tvm.IRModule, info: tvm.transform.PassInfo) -> None:
        self.modules[str(info.name)][1:] = self.modules[str(info.name)][1:] or [mod]


def explain_passes(mod: tvm.IRModule, with_diff: bool) -> list[dict[str, Any]]:
    """One entry for each pass of `rp.optimize()` and for the lifting, in order. It needs no device."""
    modules: dict[str, list[tvm.IRModule]] = {}
    with tvm.transform.PassContext(instruments=[_Watcher(modules)]), report.recording() as events:
        rp.LiftTransformParams(keep_compact=True)(rp.optimize()(mod))
    entries = []
    for name, (before, after) in modules.items():
        if name not in rp.__all__ or name in _NOT_REPORTING:
            continue
        own = [event for event in events if event.pass_name == name]
        entry: dict[str, Any] = {
            "name": name,
            "fired": [asdict(event) for event in own if event.reason is None],
            "missed": [asdict(event) for event in own if event.reason is not None],
        }
        if with_diff:
            old, new = before.script().splitlines(), after.script().splitlines()
            entry["diff"] = "\n".join(difflib.unified_diff(old, new, "before", "after", n=1, lineterm=""))
        entries.append(entry)
    return entries


def compile_with_tir(
    imported: Imported,
    device: DeviceInfo,
    progress: Callable[[str], None],
    precision: Precision,
) -> tuple[Plan, dict[str, np.ndarray], dict[str, str]]:
    """The plan, its weights, and the scheduled TIR of each of its sources by name."""
    modules: dict[str, list[tvm.IRModule]] = {}
    with tvm.transform.PassContext(instruments=[_Watcher(modules)]):
        plan, weights = compile_plan(imported, device, progress, precision=precision)
    names = {source.name for source in plan.sources}
    return plan, weights, {name: modules["schedule"][1][name].script(name=name) for name in names}


def explain_kernels(
    imported: Imported,
    device: DeviceInfo,
    precision: Precision,
    progress: Callable[[str], None],
    driver: Device | None = None,
) -> list[dict[str, Any]]:
    """One entry for each kernel, in the order of their first dispatches, with what `driver` says of it."""
    plan, _, tir = compile_with_tir(imported, device, progress, precision)
    sources: dict[int, int] = {}
    for step in all_steps(plan.steps):
        if isinstance(step, Dispatch):
            sources.setdefault(step.kernel, step.source)
    return [
        {
            "name": kernel.name,
            "function": source.name,
            "operators": list(source.operators),
            "instructions": sum(1 for _ in instructions(kernel.spirv)),
            "statistics": driver.inspect(kernel)[0] if driver else {},
            "tir": tir[source.name],
            "spirv": disassemble(kernel.spirv),
        }
        for kernel, source in ((plan.kernels[k], plan.sources[s]) for k, s in sources.items())
    ]
