"""Builds a module's TIR functions: each distinct one once, in parallel, unless the cache has it."""

from __future__ import annotations

import gc
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from relax_passes.passes.dead_code import called_functions
from targets.vulkan.compiler.planning.host_code import build_paged, build_routine
from targets.vulkan.compiler.planning.routine import Routine
from targets.vulkan.compiler.planning.scope import Names, byte_size
from targets.vulkan.compiler.planning.values import PlanTensor
from targets.vulkan.compiler.planning.workers import run_jobs
from targets.vulkan.compiler.spirv import codegen
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.plan.expression import Expr
from targets.vulkan.plan.kernel import Kernel
from targets.vulkan.plan.steps import Allocate, Dispatch, Step, all_steps
from targets.vulkan.support import cache
from targets.vulkan.support.identity import compiler_digest

# These describe a function for reports, and do not change its code.
_REPORT_ATTRIBUTES = ("vulkan.operators", "vulkan.flops", "vulkan.bytes")
# The bindings that each of a kernel's tensors takes.
Pages = tuple[int, ...]
# A function that builds a routine from a name, a TIR function, a device and the rest; the name; and the rest.
_Order = tuple[Callable[..., Routine], str, tuple[Any, ...]]


class Functions:
    """The TIR functions that one Relax function calls, and the kernels of those called so far."""

    def __init__(
        self, mod: tvm.IRModule, caller: str, device: DeviceInfo, progress: Callable[[str], None]
    ) -> None:
        self.kernels: list[Kernel] = []
        self._device, self._progress = device, progress
        self._positions: dict[Kernel, int] = {}
        # For each kernel's position: a function that has it, the end of its name there, and its MMA choice.
        self._origins: dict[int, tuple[str, str, int | None]] = {}
        # For each call, the bytes of its buffers.
        self._sizes: dict[int, dict[str, Expr]] = {}
        functions = {name: mod[name] for name in sorted(called_functions(mod[caller]))}
        self._code = {
            name: _code(func) for name, func in functions.items() if isinstance(func, tirx.PrimFunc)
        }
        orders = {name: (build_routine, first, ()) for name, first in _first_of_equals(self._code).items()}
        built = self._build(orders.values())
        self._routines = {name: built[order].renamed(name) for name, order in orders.items()}

    def call(
        self, name: str, arguments: Sequence[PlanTensor | Expr], names: Names, source: int
    ) -> Sequence[Step]:
        routine = self._routines[name]
        positions = list(map(self._position, routine.kernels))
        for position, kernel, choice in zip(positions, routine.kernels, routine.mma_choices, strict=True):
            self._origins.setdefault(position, (name, kernel.name.removeprefix(name), choice))
        steps = routine.call(arguments, positions, names, source)
        tensors = (each for each in arguments if isinstance(each, PlanTensor))
        self._sizes[source] = {
            **{tensor.buffer: byte_size(tensor.shape, tensor.dtype) for tensor in tensors},
            **{step.buffer: step.size for step in all_steps(steps) if isinstance(step, Allocate)},
        }
        return steps

    def bound_sizes(self, step: Dispatch) -> list[Expr]:
        """The bytes of each tensor that a dispatch binds."""
        return [self._sizes[step.source][buffer] for buffer in step.buffers]

    def add_paged(self, wanted: Mapping[Dispatch, Pages]) -> dict[Dispatch, int]:
        """Build each dispatch's kernel for these pages, and give the new kernels' positions."""
        orders: dict[Dispatch, _Order] = {}
        for step, pages in wanted.items():
            name, suffix, choice = self._origins[step.kernel]
            orders[step] = build_paged, name, (suffix, choice, pages)
        built = self._build(orders.values())
        return {step: self._position(built[order].kernels[0]) for step, order in orders.items()}

    def _build(self, orders: Iterable[_Order]) -> dict[_Order, Routine]:
        distinct = list(dict.fromkeys(orders))
        entries = dict(zip(distinct, self._entry_names(distinct), strict=True))
        encoded = {order: data for order, entry in entries.items() if entry and (data := cache.read(entry))}
        missing = [order for order in entries if order not in encoded]
        results = run_jobs(
            [
                partial(_build_encoded, build, name, self._code[name], self._device, *rest)
                for build, name, rest in missing
            ],
            lambda started: self._progress(f"Emitting kernels ({started}/{len(missing)})"),
        )
        encoded.update(zip(missing, results, strict=True))
        if missing:
            cache.write_kernels({entries[order]: encoded[order] for order in missing})
        # An entry may have been built under another name.
        return {order: Routine.decode(data).renamed(order[1]) for order, data in encoded.items()}

    def _entry_names(self, orders: Sequence[_Order]) -> list[str]:
        """Each order's name in the cache, or "" if there is no cache."""
        if cache.folder() is None:
            return [""] * len(orders)
        compiler_digest()  # once, before the workers start
        jobs = [partial(self._entry_name, order) for order in orders]
        return [name.decode() for name in run_jobs(jobs, lambda started: None)]

    def _entry_name(self, order: _Order) -> bytes:
        """A digest of everything that decides the order's routine."""
        build, name, rest = order
        func = self._code[name]
        options = {str(key): repr(value) for key, value in tvm.transform.PassContext.current().config.items()}
        # The hash is too short to trust alone, but it covers what the printer leaves out.
        short_hash = tvm_ffi.structural_hash(func, map_free_vars=True)
        settings = json.dumps(
            [build.__name__, rest, short_hash, self._device.to_json(), options], sort_keys=True
        )
        return cache.kernel_entry_name(func.script().encode(), settings.encode(), compiler_digest()).encode()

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


def _build_encoded(build: Callable[..., Routine], *arguments: Any) -> bytes:
    encoded = build(*arguments).encode()
    # The collector is paused while compiling, and the emitter's closures form cycles.
    gc.collect(0)
    return encoded
