"""Graph passes for Relax. They know no device, and work alone or in any `tvm.transform.Sequential`."""

from relax_passes.errors import Error
from relax_passes.passes.activations import (
    FuseActivations,
    FuseGeluExact,
    FuseGeluTanh,
    FuseLeakyRelu,
    FusePRelu,
    FuseSilu,
    FuseSoftplus,
    PReluToLeakyRelu,
)
from relax_passes.passes.attention import FuseAttention
from relax_passes.passes.batch_norm import FoldBatchNorm
from relax_passes.passes.dead_code import RemoveDeadCode
from relax_passes.passes.lift_params import LiftTransformParams
from relax_passes.passes.norms import FuseNorms
from relax_passes.passes.padding import FoldPads, MergeConsecutivePads, SplitNonConstantPads
from relax_passes.passes.sequence import optimize

__all__ = [
    "Error",
    "FoldBatchNorm",
    "FoldPads",
    "FuseActivations",
    "FuseAttention",
    "FuseGeluExact",
    "FuseGeluTanh",
    "FuseLeakyRelu",
    "FuseNorms",
    "FusePRelu",
    "FuseSilu",
    "FuseSoftplus",
    "LiftTransformParams",
    "MergeConsecutivePads",
    "PReluToLeakyRelu",
    "RemoveDeadCode",
    "SplitNonConstantPads",
    "optimize",
]
