"""Mixtures of experts, and the operators that route their tokens."""

import pytest
import torch
import transformers
from torch.export import Dim
from torch.nn import functional as F

from tests.frontends.torch.programs import assert_table_matches, normal, trained

pytestmark = [pytest.mark.device, pytest.mark.one_driver]

GATE, EXPERTS = normal(8, 3), normal(3, 8, 8)


def _by_masks(x):
    weights, chosen = (x @ GATE).softmax(-1).topk(2)
    masks, result = F.one_hot(chosen, 3).permute(2, 1, 0), torch.zeros_like(x)
    for expert, mask in zip(EXPERTS, masks, strict=True):
        slots, tokens = torch.where(mask)
        result.index_add_(0, tokens, x[tokens] @ expert * weights[tokens, slots, None])
    return result


def _by_sorting(x):
    chosen, order = (x @ GATE).argmax(-1).sort(stable=True)
    ends = torch.histc(chosen.float(), 3, 0, 2).cumsum(0, dtype=torch.int32)
    return F.grouped_mm(x[order].bfloat16(), EXPERTS.bfloat16(), offs=ends), torch.bincount(
        chosen, minlength=3
    )


def _averages(x):
    chosen = (x @ GATE).argmax(-1)
    return [GATE.t().index_reduce(0, chosen, x, "mean", include_self=own) for own in (True, False)]


@pytest.mark.parametrize("route", [_by_sorting, _averages, pytest.param(_by_masks, marks=pytest.mark.slow)])
def test_tokens_are_routed(route):
    alike = normal(1, 8).repeat(4, 1)  # which leaves an expert without tokens
    assert_table_matches({"y": route}, {"x": normal(9, 8)}, {"x": {0: Dim.DYNAMIC}}, [{"x": alike}])


@pytest.mark.slow
@pytest.mark.parametrize("implementation", ["grouped_mm", "batched_mm"])
def test_mixtral(implementation):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.MixtralConfig(
        vocab_size=20, num_hidden_layers=1, use_cache=False, experts_implementation=implementation, **sizes
    )
    case = (trained(transformers.MixtralModel(config)), "ids")
    first, second = ({"ids": torch.arange(length)[None] * 7 % 20} for length in (5, 11))
    assert_table_matches({"y": case}, first, {"ids": {1: Dim.AUTO}}, [second])
