"""The recommended order of the passes."""

import tvm
import tvm_ffi

from relax_passes.ir import report
from relax_passes.passes.activations import FuseActivations
from relax_passes.passes.attention import fuse_attention
from relax_passes.passes.batch_norm import FoldBatchNorm
from relax_passes.passes.dead_code import RemoveDeadCode
from relax_passes.passes.norms import FuseNorms
from relax_passes.passes.padding import FoldPads, MergeConsecutivePads, SplitNonConstantPads

_MAX_PAD_ROUNDS = 8  # keeps the time linear for any chain of pads


def optimize() -> tvm.transform.Pass:
    """Every pass that keeps the functions' signatures, which is all but `LiftTransformParams`."""
    passes = [
        RemoveDeadCode(),  # first: a dead reader of an intermediate would block its fusion
        FuseActivations(),
        FuseNorms(),
        fuse_attention(keeps_masks=True),
        FoldBatchNorm(),  # after the norms, which would take its multiply and add for their own
        tvm.transform.module_pass(_tidy_pads, opt_level=0, name="TidyPads"),
    ]
    return tvm.transform.Sequential(passes, name="optimize")


def _tidy_pads(mod: tvm.IRModule, _context: tvm.transform.PassContext) -> tvm.IRModule:
    # The split comes last, because the merge would undo it.
    tidy = tvm.transform.Sequential([MergeConsecutivePads(), FoldPads(), SplitNonConstantPads()])
    previous, mod = mod, tidy(mod)
    # A piece of a split pad may fit a neighbour that the whole did not. The user hears of the first round.
    with report.recording():
        for _ in range(_MAX_PAD_ROUNDS):
            if tvm_ffi.structural_equal(previous, mod):
                break
            previous, mod = mod, tidy(mod)
    return mod
