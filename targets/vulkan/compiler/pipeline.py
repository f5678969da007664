"""The tuned pipeline: the order of the passes from a Relax module to Vulkan kernels."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import tvm
from tvm import relax
from tvm.ir.transform import Pass, Sequential
from tvm.relax.backend import gpu_generic
from tvm.target import Target

import relax_passes as rp
from relax_passes.ir.exprs import op_name, relax_functions
from relax_passes.ir.search import contains, find_all
from relax_passes.legalize import LegalizeOps
from relax_passes.legalize.attention import UnfuseAttention
from relax_passes.legalize.bfloat16 import UnnameBfloat16
from relax_passes.legalize.sums import WidenSums
from targets.vulkan.compiler.fusion.build_kernels import BuildKernels, RefuseUnscheduled
from targets.vulkan.compiler.graph.canonical import Canonicalize
from targets.vulkan.compiler.graph.constants import FoldConstants
from targets.vulkan.compiler.graph.convolutions import ChooseWinograd
from targets.vulkan.compiler.graph.empty_reads import RefuseEmptyReads
from targets.vulkan.compiler.graph.fission import KeepLoopsOnDevice, SplitReductions
from targets.vulkan.compiler.graph.flags import DropChecks, SetFlags
from targets.vulkan.compiler.graph.loops import RefuseLoops
from targets.vulkan.compiler.graph.parallel_matmuls import JoinParallelMatmuls
from targets.vulkan.compiler.kernels.bindings import FitBindings
from targets.vulkan.compiler.kernels.catalog import find_anchor
from targets.vulkan.compiler.kernels.multi_dispatch import LaunchMultiDispatch
from targets.vulkan.compiler.precision.half import ChooseHalves
from targets.vulkan.compiler.precision.integers import IntegerProducts
from targets.vulkan.compiler.target import from_target
from targets.vulkan.compiler.weights.large_weights import SplitLargeWeights
from targets.vulkan.compiler.weights.packing import PackWeights
from targets.vulkan.device import records
from targets.vulkan.device.info import Feature
from targets.vulkan.errors import UnsupportedError
from targets.vulkan.plan.request import Precision


def prepare(
    target: Target,
    lift_params: bool,
    precision: Precision = Precision.FP32,
    shared_transform: bool = False,
    typical: Mapping[str, int] | None = None,
    tuned: records.Records | None = None,
    winograd: bool = True,
) -> Pass:
    """The graph rewrites. With `lift_params`, what depends on weights alone moves to `*_transform_params`.

    `tuned` stands in for the device's own tuning records.
    """
    device = from_target(target)
    tuned = records.load(device) if tuned is None else tuned
    if precision.multiplies_halves and not device.features & {Feature.FLOAT16, Feature.STORAGE16}:
        raise UnsupportedError(
            f"The precision {precision.value!r} needs {Feature.STORAGE16.value} or {Feature.FLOAT16.value}, "
            f"and {device.name} has neither. Use 'fp32', or 'int8' to save memory."
        )
    passes = [
        # Only dataflow blocks are lifted. Not always run, since it also drops casts between symbolic sizes.
        _only_if(_has_calls_outside_dataflow, relax.transform.ConvertToDataflow(min_size=1)),
        IntegerProducts(),  # before the graph passes, which would fold scales into dequantized weights
        rp.optimize(),
        relax.transform.LambdaLift(),
        Canonicalize(device),
        JoinParallelMatmuls(device, lift_params),
        ChooseHalves(precision, lift_params),
        SplitLargeWeights(device, lift_params),
        # Winograd's weights are larger, which would defeat quantizing them.
        *(
            [ChooseWinograd(device, lift_params, typical, tuned)]
            if winograd and not precision.weight_bits
            else []
        ),
        # Last, so that it packs the folded and joined weights.
        PackWeights(device, lift_params, precision),
        *([rp.LiftTransformParams(shared_transform, keep_compact=True)] if lift_params else []),
    ]
    return Sequential(passes, name="prepare")


def legalize(target: Target) -> Pass:
    """The passes that lower to TIR every operator that no kernel family takes."""
    passes = [
        UnfuseAttention(keep=_has_family),
        WidenSums(keep=_has_family),  # the families sum in float32 by themselves
        *gpu_generic.library_dispatch_passes(target),
        LegalizeOps(keep=lambda call: _has_family(call) or op_name(call) == "builtin.stop_lift_params"),
        SplitReductions(),
        RefuseEmptyReads(),
        FoldConstants(),  # packs constant weights; stop_lift_params keeps them packed
        LegalizeOps(keep=_has_family),
    ]
    return _under(target, passes, "legalize")


def schedule(target: Target, typical: Mapping[str, int] | None = None, for_plan: bool = True) -> Pass:
    """The passes from operators to kernels. They leave dataflow blocks of `call_tir` and reshapes."""
    device = from_target(target)
    if not for_plan:
        # TVM's host code cannot ask a device whether it has tensor cores.
        device = replace(device, optional_mma_shapes=())
    # For what no family takes.
    *stock_fusion, stock_schedules = gpu_generic.legalize_passes(target)
    passes = [
        legalize(target),
        SetFlags() if for_plan else DropChecks(),
        BuildKernels(device, typical, records.load(device)),
        rp.RemoveDeadCode(),
        LaunchMultiDispatch(),
        FitBindings(device),
        UnnameBfloat16(),
        *map(_unless_it_fuses_branches, stock_fusion),
        # Views need no schedule, and TVM fails to give some of them one.
        relax.transform.RewriteDataflowReshape(),
        rp.RemoveDeadCode(),
        stock_schedules,
        KeepLoopsOnDevice(),
        RefuseUnscheduled(),
    ]
    return _under(target, passes, "schedule")


def pipeline(
    target: Target,
    lift_params: bool = False,
    precision: Precision = Precision.FP32,
    typical: Mapping[str, int] | None = None,
    winograd: bool = True,
) -> Pass:
    plan_memory, *finish = gpu_generic.finalize_passes(target)
    passes = [
        RefuseLoops(),
        prepare(target, lift_params, precision, typical=typical, winograd=winograd),
        schedule(target, typical, for_plan=False),
        *gpu_generic.dataflow_lower_passes(target),
        # TVM's memory plan lets one branch of an `if` use storage that only the other allocates.
        _only_if(_has_no_branch, plan_memory),
        *finish,
    ]
    return _under(target, passes, "vulkan.pipeline")


def _unless_it_fuses_branches(step: Pass) -> Pass:
    """Skip FuseOps on modules with branches, since it loses track of sizes that are read inside one."""
    return _only_if(_has_no_branch, step) if step.info.name == "FuseOps" else step


def _only_if(is_wanted: Callable[[tvm.IRModule], bool], step: Pass) -> Pass:
    def run(mod: tvm.IRModule, _context: tvm.transform.PassContext) -> tvm.IRModule:
        return step(mod) if is_wanted(mod) else mod

    return tvm.transform.module_pass(run, opt_level=0, name=step.info.name)


def _has_no_branch(mod: tvm.IRModule) -> bool:
    return not contains(list(relax_functions(mod).values()), relax.If)


def _has_calls_outside_dataflow(mod: tvm.IRModule) -> bool:
    blocks = find_all(list(relax_functions(mod).values()), relax.BindingBlock)
    plain = (block for block in blocks if not isinstance(block, relax.DataflowBlock))
    return any(isinstance(binding.value, relax.Call) for block in plain for binding in block.bindings)


def _has_family(call: relax.Call, mod: tvm.IRModule | None = None) -> bool:
    return find_anchor(call, mod) is not None


def _under(target: Target, passes: list[Pass], name: str) -> Pass:
    def run(mod: tvm.IRModule, _context: tvm.transform.PassContext) -> tvm.IRModule:
        with target:
            return Sequential(passes)(mod)

    return tvm.transform.module_pass(run, opt_level=0, name=name)
