"""The tuned pipeline: the order of the passes from a Relax module to Vulkan kernels."""

from __future__ import annotations

import tvm
import tvm_ffi
from tvm import relax
from tvm.ir.transform import Pass, Sequential
from tvm.relax.backend import gpu_generic
from tvm.target import Target

import relax_passes as rp
from relax_passes.exprs import op_name, relax_functions
from relax_passes.legalize import LegalizeOps
from targets.vulkan.device import DeviceInfo
from targets.vulkan.fusion.build_kernels import BuildKernels, ChooseConfig
from targets.vulkan.kernels.catalog import find_anchor
from targets.vulkan.layout.canonical import Canonicalize
from targets.vulkan.layout.parallel_matmuls import JoinParallelMatmuls
from targets.vulkan.layout.weights import PackWeights
from targets.vulkan.tuning import records


def prepare(target: Target, lift_params: bool) -> Pass:
    """Graph rewrites. With `lift_params`, what depends on weights alone moves to `*_transform_params`."""
    device = DeviceInfo.from_target(target)
    passes = [
        relax.transform.ConvertToDataflow(min_size=1),  # only dataflow blocks are lifted and folded
        rp.optimize(),
        relax.transform.LambdaLift(),
        Canonicalize(device),
        JoinParallelMatmuls(device, lift_params),
        PackWeights(device, lift_params),  # last, so that it packs the folded and joined weights
        *([rp.LiftTransformParams(keep_compact=True)] if lift_params else []),
    ]
    return Sequential(passes, name="prepare")


def schedule(target: Target, choose_config: ChooseConfig | None = None) -> Pass:
    """Operators to kernels. It leaves dataflow blocks of `call_tir` and reshapes."""
    device = DeviceInfo.from_target(target)
    tuned = records.load(device)
    passes = [
        *gpu_generic.library_dispatch_passes(target),
        LegalizeOps(keep=lambda call: _has_family(call) or op_name(call) == "builtin.stop_lift_params"),
        relax.transform.FoldConstant(),  # packs constant weights; stop_lift_params keeps them packed
        LegalizeOps(keep=_has_family),
        BuildKernels(
            device, choose_config or (lambda kernel: records.config_for(kernel.anchor, device, tuned))
        ),
        rp.RemoveDeadCode(),
        *gpu_generic.legalize_passes(target),  # what no family took: TVM's fusion and dlight
        relax.transform.RewriteDataflowReshape(),
    ]
    return _under(target, passes, "schedule")


def pipeline(target: Target, lift_params: bool = False) -> Pass:
    passes = [
        prepare(target, lift_params),
        schedule(target),
        *gpu_generic.dataflow_lower_passes(target),
        *map(_unless_unsafe, gpu_generic.finalize_passes(target)),
    ]
    return _under(target, passes, "vulkan.pipeline")


def _unless_unsafe(step: Pass) -> Pass:
    """TVM's memory plan lets one branch of an `if` use storage that only the other allocates."""

    def run(mod: tvm.IRModule, _context: tvm.transform.PassContext) -> tvm.IRModule:
        branches: list[relax.If] = []
        tvm_ffi.structural_walk(list(relax_functions(mod).values()), (relax.If, branches.append))
        return mod if branches else step(mod)

    name = step.info.name
    return tvm.transform.module_pass(run, opt_level=0, name=name) if name == "StaticPlanBlockMemory" else step


def _has_family(call: relax.Call) -> bool:
    return find_anchor(call) is not None


def _under(target: Target, passes: list[Pass], name: str) -> Pass:
    def run(mod: tvm.IRModule, _context: tvm.transform.PassContext) -> tvm.IRModule:
        with target:
            return Sequential(passes)(mod)

    return tvm.transform.module_pass(run, opt_level=0, name=name)
