"""Compiles an imported model to a plan: prepare, transform the weights on the host, schedule, read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import tvm
from tvm import relax
from tvm.relax.backend.gpu_generic import pipeline as stock_pipeline

import relax_passes as rp
from relax_passes.frontends import Imported
from relax_passes.ir import provenance
from relax_passes.ir.exprs import fixed_bytes
from relax_passes.ir.rewrite import collector_paused, reusing_graphs
from relax_passes.legalize.index_checks import CheckIndices
from relax_passes.passes.dead_code import keep_reachable
from targets import cpu
from targets.cpu.arguments import LazyArray
from targets.vulkan.compiler import pipeline
from targets.vulkan.compiler.graph.flags import DropChecks
from targets.vulkan.compiler.kernels.multi_dispatch import LaunchMultiDispatch
from targets.vulkan.compiler.planning.reader import read_plan
from targets.vulkan.compiler.planning.state import keeping_state
from targets.vulkan.compiler.target import to_target
from targets.vulkan.compiler.weights.weight_range import WeightRange
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.errors import Error, InternalError, UnsupportedError
from targets.vulkan.plan.memory import least_bytes
from targets.vulkan.plan.request import Precision
from targets.vulkan.plan.steps import Plan, Require, all_steps

# The names of a function's inputs, and of its outputs.
Signature = tuple[Sequence[str], Sequence[str]]


def compile_plan(
    imported: Imported,
    device: DeviceInfo,
    progress: Callable[[str], None] = lambda stage: None,
    baseline: bool = False,
    precision: Precision = Precision.FP32,
    typical: Mapping[str, int] | None = None,
    winograd: bool = True,
    consume: bool = False,
) -> tuple[Plan, dict[str, np.ndarray]]:
    """Compile `main` to a plan and its weights.

    With `baseline`, TVM's own passes and dlight schedules stand in for ours, for benchmarks.
    With `consume`, `imported` loses its weights, and each is freed as soon as it has been prepared.
    """
    state = imported.state_names
    main = {"main": ([*imported.input_names, *state], [*imported.output_names, *state])}
    initial, weights = dict(zip(state, imported.weights, strict=False)), imported.weights[len(state) :]
    if consume:
        imported.weights.clear()
    with provenance.tracking(imported.module["main"], imported.node_names):
        (compiled,) = compile_functions(
            imported.module,
            weights,
            main,
            device,
            progress,
            baseline,
            precision,
            typical,
            winograd,
            consume,
        )
    plan, prepared = keeping_state(*compiled, initial)
    assumes = any(isinstance(step, Require) and step.is_assumption for step in all_steps(plan.steps))
    return replace(plan, has_assumptions=assumes or imported._shares_size_names), prepared


def compile_functions(
    mod: tvm.IRModule,
    weights: Sequence[LazyArray],
    functions: Mapping[str, Signature],
    device: DeviceInfo,
    progress: Callable[[str], None],
    baseline: bool = False,
    precision: Precision = Precision.FP32,
    typical: Mapping[str, int] | None = None,
    winograd: bool = True,
    consume: bool = False,
) -> list[tuple[Plan, dict[str, np.ndarray]]]:
    """A plan for each function. All take the same weights, and are given the same prepared arrays.

    A weight is read only when it is prepared.
    """
    target = to_target(device)
    is_shared = len(functions) > 1
    if baseline:
        prepare, schedule = _baseline_passes(target)
    else:
        prepare = pipeline.prepare(target, True, precision, is_shared, typical, winograd=winograd)
        schedule = pipeline.schedule(target, typical)
    transform = "transform_params" if is_shared else f"{next(iter(functions))}_transform_params"
    plans = []
    with explaining_tvm_errors(), collector_paused():
        progress("Optimizing the graph")
        with target, reusing_graphs():
            mod = prepare(mod if baseline else CheckIndices()(mod))
        progress("Preparing the weights")
        prepared = _prepared_weights(mod, transform, weights, device, precision, consume)
        for name, signature in functions.items():
            progress("Choosing kernels")
            with target, reusing_graphs():
                scheduled = schedule(keep_reachable(mod, [name]))
            plans.append(read_plan(scheduled, device, *signature, prepared, progress, name, typical))
            device.require_room(least_bytes(*plans[-1]))
    return plans


def _prepared_weights(
    mod: tvm.IRModule,
    transform: str,
    weights: Sequence[LazyArray],
    device: DeviceInfo,
    precision: Precision,
    consume: bool,
) -> list[np.ndarray]:
    weight_range = WeightRange(precision)
    if transform in mod:
        device.require_room(fixed_bytes(mod[transform].ret_ty))
        prepared = cpu.run(mod, transform, weights, consume=consume, observe=weight_range.observe)
    else:
        prepared = [np.asarray(weight) for weight in weights]
        for array in prepared:
            weight_range.observe(array)
    weight_range.check_prepared(prepared)
    return prepared


def _baseline_passes(target: tvm.target.Target) -> tuple[tvm.transform.Pass, tvm.transform.Pass]:
    prepare = [relax.transform.DecomposeOpsForInference(), rp.LiftTransformParams(keep_compact=True)]
    schedule = [
        DropChecks(),
        LaunchMultiDispatch(),
        *stock_pipeline.library_dispatch_passes(target),
        *stock_pipeline.legalize_passes(target),
        relax.transform.RewriteDataflowReshape(),
    ]
    return tvm.transform.Sequential(prepare), tvm.transform.Sequential(schedule)


@contextmanager
def explaining_tvm_errors() -> Iterator[None]:
    try:
        yield
    except (Error, rp.Error, Warning):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        if "bad_alloc" in cause or isinstance(error, MemoryError):
            raise UnsupportedError(
                "The host ran out of memory while compiling. Use smaller shapes, or a larger machine."
            ) from error
        raise InternalError(
            f"The model could not be compiled, through a fault of ours: {cause} ({type(error).__name__}). "
            "Please report it. Fixed input shapes may avoid it meanwhile."
        ) from error
