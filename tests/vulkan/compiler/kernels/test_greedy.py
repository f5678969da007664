import numpy as np
import pytest
from tvm import relax

from relax_passes.operators.greedy import NO_TOKEN, greedy_step
from tests.vulkan.graphs import compile_graph, random

pytestmark = pytest.mark.device


@pytest.mark.parametrize("vocabulary", [3, 50257])
def test_the_first_largest_logit_wins_unless_one_is_not_finite(vocabulary):
    def function(logits, position):
        return relax.Tuple(greedy_step(relax.BlockBuilder.current(), logits, position, 2))

    logits, position = random(2, vocabulary) - 9, np.array([7], np.int32)
    model = compile_graph(function, [logits, position])
    for place in (None, vocabulary - 1, vocabulary // 2, 0):
        if place is not None:
            logits[1, place] = -1
        assert [x.item() for x in model(logits, position)] == [logits[1].argmax(), 9]
    for value in (np.nan, np.inf, -np.inf):
        logits[1, 1] = value
        assert model(logits, position)[0].item() == NO_TOKEN
