"""Which operators count, and which of their sample inputs are taken."""

import random

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import OpInfo

from benchmarks.opinfo.verdict import Sample

_FLOAT32_SAMPLES, _OTHER_SAMPLES = 3, 2
_OTHER_DTYPES = (torch.int64, torch.bool, torch.float16)


def counted_operators() -> dict[str, OpInfo]:
    """Those that run on the CPU in one of our four types, but for `empty` and its like."""
    return {
        operator.full_name: operator
        for operator in op_db
        if operator.supported_dtypes("cpu") & {torch.float32, *_OTHER_DTYPES}
        and not operator.has_nondeterministic_output
        and "empty" not in operator.name
    }


def samples(operator: OpInfo, seed: int) -> list[Sample]:
    """A few in float32, and a few in one other type that the operator takes."""
    chooser, supported = random.Random(f"{seed} {operator.full_name}"), operator.supported_dtypes("cpu")
    counts = {torch.float32: _FLOAT32_SAMPLES} if torch.float32 in supported else {}
    if others := [dtype for dtype in _OTHER_DTYPES if dtype in supported]:
        counts[chooser.choice(others)] = _OTHER_SAMPLES
    chosen = []
    for dtype, count in counts.items():
        offered = list(operator.sample_inputs("cpu", dtype))
        chosen += chooser.sample(offered, min(count, len(offered)))
    function = _top_k if operator.name == "topk" else operator.op
    return [Sample(function, (each.input, *each.args), each.kwargs) for each in chosen]


def _top_k(x: torch.Tensor, k: int, dim: int = -1, *options: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """PyTorch leaves open which of equal elements it picks, so the indices are judged by what they select."""
    values, indices = torch.topk(x, k, dim, *options)
    return values, x.gather(dim, indices)
