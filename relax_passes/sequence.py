"""The recommended order of the passes."""

import tvm

from relax_passes.activations import FuseActivations
from relax_passes.attention import FuseAttention
from relax_passes.batch_norm import FoldBatchNorm
from relax_passes.dead_code import RemoveDeadCode
from relax_passes.norms import FuseNorms
from relax_passes.padding import FoldPads, MergeConsecutivePads, SplitNonConstantPads


def optimize() -> tvm.transform.Pass:
    """Every pass that keeps the functions' signatures, which is all but `LiftTransformParams`."""
    passes = [
        RemoveDeadCode(),  # first: a dead reader of an intermediate would block its fusion
        FuseActivations(),
        FuseNorms(),
        FuseAttention(),
        FoldBatchNorm(),  # after the norms, which would take its multiply and add for their own
        MergeConsecutivePads(),
        FoldPads(),
        SplitNonConstantPads(),  # after the merge, which would undo it
    ]
    return tvm.transform.Sequential(passes, name="optimize")
