"""Complex tensors, which Relax lacks.

Inside a graph, one is a pair of real tensors. As an input or an output, it has a last axis for its two parts,
as `torch.view_as_real` gives it.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import fx
from tvm import relax, tirx
from tvm.ir import Expr

from relax_passes.frontends.torch.private import pytree
from relax_passes.ir.compute import compute, emitted, sizes


@dataclass(frozen=True)
class ComplexTensor:
    real: Expr
    imag: Expr

    @classmethod
    def unstacked(cls, builder: relax.BlockBuilder, tensor: Expr) -> ComplexTensor:
        tensor = emitted(builder, tensor)
        shape = sizes(tensor)[:-1]
        real = compute(builder, "real", shape, lambda at, pairs: pairs(*at, 0), tensor)
        return cls(real, compute(builder, "imag", shape, lambda at, pairs: pairs(*at, 1), tensor))

    def stacked(self, builder: relax.BlockBuilder) -> Expr:
        real = emitted(builder, self.real)
        return compute(
            builder,
            "view_as_real",
            [*sizes(real), 2],
            lambda at, real, imag: tirx.Select(at[-1] > 0, imag(*at[:-1]), real(*at[:-1])),
            real,
            self.imag,
        )


def has_complex_numbers(node: fx.Node) -> bool:
    """Whether an argument or a result of the node is complex."""
    arguments = fx.node.map_arg((node.args, node.kwargs), lambda operand: operand.meta.get("val"))
    return any(
        value.is_complex() if isinstance(value, torch.Tensor) else isinstance(value, complex)
        for value in pytree.tree_leaves([arguments, node.meta.get("val")])
    )
