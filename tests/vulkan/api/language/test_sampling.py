import numpy as np
import pytest
import torch
import transformers

from targets import vulkan
from targets.vulkan.api.language.sampling import Sampler

LOGITS = np.float32([0.3, 1.9, -0.4, 1.2, 0.8, -1.5, 1.2])
TEXT = [1, 2, 1]


@pytest.mark.parametrize(
    ("temperature", "top_p", "top_k", "min_p", "penalty"),
    [
        (1, 1, 0, 0, 1),
        (1, 0.6, 0, 0, 1),
        (0.5, 0.9, 0, 0, 1),
        (1, 1, 2, 0, 1),
        (1, 0.8, 4, 0, 1),
        (2, 1, 99, 0.4, 1),
        (1, 1, 0, 0.1, 3),
        (1.5, 0.9, 5, 0.5, 1.3),
    ],
)
def test_draws_follow_the_distribution_of_transformers(temperature, top_p, top_k, min_p, penalty):
    steps = [
        transformers.RepetitionPenaltyLogitsProcessor(float(penalty)),
        transformers.TemperatureLogitsWarper(float(temperature)),
        transformers.TopKLogitsWarper(top_k or len(LOGITS)),
        transformers.TopPLogitsWarper(top_p),
        transformers.MinPLogitsWarper(min_p),
    ]
    scores = transformers.LogitsProcessorList(steps)(torch.tensor([TEXT]), torch.tensor(LOGITS[None]))
    expected = scores[0].softmax(0).numpy()
    sample = Sampler(temperature, top_p, 0, top_k, min_p, penalty)
    shares = np.bincount([sample(LOGITS, TEXT) for _ in range(3000)], minlength=len(LOGITS)) / 3000
    np.testing.assert_allclose(shares, expected, atol=0.025)
    assert ((shares == 0) == (expected == 0)).all()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("temperature", [-1, float("nan"), None]),
        ("top_p", [0, 1.5]),
        ("seed", [-1, 0.0, "1"]),
        ("top_k", [-1, 1.5]),
        ("min_p", [-0.1, 2]),
        ("repetition_penalty", [0, float("inf")]),
    ],
)
def test_bad_settings_are_named(name, values):
    for value in values:
        with pytest.raises(vulkan.InputError, match=f"Cannot sample with the {name.replace('_', '.')}"):
            Sampler(**{"temperature": 1, "top_p": 1, "seed": 0, name: value})
