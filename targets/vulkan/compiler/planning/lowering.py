"""Lowers a scheduled TIR function to host code and kernels, by TVM's own passes."""

from __future__ import annotations

import tvm
from tvm import tirx

from targets.vulkan.compiler.kernels.family import SIZED_BUFFERS

# Left out of TVM's TIR pipeline. The first would bury the host code in calling convention. The others
# run on the kernels alone: they would otherwise move float arithmetic to the host, or need the first.
_PACK_ARGUMENTS = "tirx.MakePackedAPI"
_KERNEL_PASSES = [
    tirx.transform.CommonSubexprElim(),
    tirx.transform.FP8StorageLegalize(),
    tirx.transform.BF16StorageLegalize(),
]
# These take half of the time. A kernel family sizes its buffers and places its conditions itself, and writes
# none of the annotations that the others look for.
_NEEDLESS_FOR_FAMILIES = (
    "s_tir.CompactBufferAllocation",
    "s_tir.HoistIfThenElse",
    "s_tir.InjectPermutedLayout",
    "s_tir.InjectSoftwarePipeline",
    "s_tir.InjectVirtualThread",
    "s_tir.LoopPartition",
    "s_tir.LowerAutoCopy",
    "s_tir.LowerMatchBuffer",
)


def lower(
    name: str, func: tirx.PrimFunc, target: tvm.target.Target
) -> tuple[tirx.PrimFunc, dict[str, tirx.PrimFunc]]:
    """The host code, and the kernels that it launches by name."""
    mod = tvm.IRModule({name: func.with_attr("global_symbol", name)})
    pipeline, _, finalize = tirx.get_tir_pipeline("default")
    skipped = [_PACK_ARGUMENTS, *(step.info.name for step in _KERNEL_PASSES)]
    if SIZED_BUFFERS in func.attrs:
        skipped += _NEEDLESS_FOR_FAMILIES
    with tvm.transform.PassContext(disabled_pass=skipped, config=tvm.transform.PassContext.current().config):
        mod = pipeline(tirx.transform.BindTarget(target)(mod))
    kernels = tirx.transform.Filter(lambda func: "tirx.kernel_launch_params" in func.attrs)(mod)
    kernels = tvm.transform.Sequential([*_KERNEL_PASSES, finalize()])(kernels)
    return mod[name], {variable.name_hint: func for variable, func in kernels.functions.items()}
