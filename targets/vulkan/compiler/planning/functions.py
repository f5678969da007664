"""Builds a module's TIR functions: each distinct one once, and in parallel."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import tvm
import tvm_ffi
from tvm import tirx

from relax_passes.passes.dead_code import called_functions
from targets.vulkan.compiler.planning.host_code import build_routine
from targets.vulkan.compiler.planning.routine import Routine
from targets.vulkan.compiler.planning.scope import Names
from targets.vulkan.compiler.planning.values import PlanTensor
from targets.vulkan.compiler.planning.workers import run_jobs
from targets.vulkan.compiler.spirv import codegen
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.plan.expression import Expr
from targets.vulkan.plan.kernel import Kernel
from targets.vulkan.plan.steps import Step

# These describe a function for reports, and do not change its code.
_REPORT_ATTRIBUTES = ("vulkan.operators", "vulkan.flops", "vulkan.bytes")


class Functions:
    """The TIR functions that one Relax function calls, and the kernels of those called so far."""

    def __init__(
        self, mod: tvm.IRModule, caller: str, device: DeviceInfo, progress: Callable[[str], None]
    ) -> None:
        self.kernels: list[Kernel] = []
        self._positions: dict[Kernel, int] = {}
        functions = {name: mod[name] for name in sorted(called_functions(mod[caller]))}
        functions = {name: _code(func) for name, func in functions.items() if isinstance(func, tirx.PrimFunc)}
        originals = _first_of_equals(functions)
        built = _build({name: functions[name] for name in originals.values()}, device, progress)
        self._routines = {name: built[original].renamed(name) for name, original in originals.items()}

    def call(
        self, name: str, arguments: Sequence[PlanTensor | Expr], names: Names, source: int
    ) -> Sequence[Step]:
        routine = self._routines[name]
        return routine.call(arguments, list(map(self._position, routine.kernels)), names, source)

    def _position(self, kernel: Kernel) -> int:
        nameless = replace(kernel, name="")
        if nameless not in self._positions:
            self._positions[nameless] = len(self.kernels)
            self.kernels.append(kernel)
            codegen.announce(kernel)
        return self._positions[nameless]


def _code(func: tirx.PrimFunc) -> tirx.PrimFunc:
    for attribute in (*_REPORT_ATTRIBUTES, "global_symbol"):
        func = func.without_attr(attribute)
    return func


def _first_of_equals(functions: dict[str, tirx.PrimFunc]) -> dict[str, str]:
    """For each function, the first that is equal to it."""
    by_hash: dict[int, list[str]] = {}
    originals = {}
    for name, func in functions.items():
        # Narrowing to 32 bits leaves the old symbols behind in each grid's range, as free variables.
        similar = by_hash.setdefault(tvm_ffi.structural_hash(func, map_free_vars=True), [])
        equal = (
            each for each in similar if tvm_ffi.structural_equal(functions[each], func, map_free_vars=True)
        )
        originals[name] = next(equal, name)
        if originals[name] == name:
            similar.append(name)
    return originals


def _build(
    functions: dict[str, tirx.PrimFunc], device: DeviceInfo, progress: Callable[[str], None]
) -> dict[str, Routine]:
    results = run_jobs(
        [partial(_build_encoded, name, func, device) for name, func in functions.items()],
        lambda started: progress(f"Emitting kernels ({started}/{len(functions)})"),
    )
    return dict(zip(functions, map(Routine.decode, results), strict=True))


def _build_encoded(name: str, func: tirx.PrimFunc, device: DeviceInfo) -> bytes:
    encoded = build_routine(name, func, device).encode()
    # The collector is paused while compiling, and the emitter's closures form cycles.
    gc.collect(0)
    return encoded
