"""Buffers that a model writes stay on the device between calls."""

import copy

import numpy as np
import pytest
import torch
import transformers
import transformers.integrations.executorch
from torch import nn

import relax_passes as rp
from targets import vulkan
from tests.processes import run_script
from tests.vulkan.graphs import assert_matches
from tests.vulkan.runtime.building import build_loader

pytestmark = pytest.mark.device


class Stream(nn.Module):
    """A causal convolution with its history, a count, and two buffers that trade places."""

    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv1d(2, 3, 4)
        self.register_buffer("history", torch.zeros(1, 2, 3))
        self.register_buffer("samples", torch.tensor(100), persistent=False)
        self.register_buffer("left", torch.arange(20.0))
        self.register_buffer("right", -torch.arange(20.0))

    def forward(self, x):
        joined, old = torch.cat([self.history, x], -1), self.left.clone()
        self.history.copy_(joined[..., -3:])
        self.samples += x.shape[-1]
        self.left.copy_(self.right)
        self.right.copy_(old)
        return self.convolution(joined), self.samples.clone(), old


def exported_stream():
    torch.manual_seed(0)
    module, sizes = Stream(), ({2: torch.export.Dim("length")},)
    return module, torch.export.export(copy.deepcopy(module), (torch.randn(1, 2, 5),), dynamic_shapes=sizes)


@torch.no_grad()
def test_state_lasts_until_a_reset_and_a_file_holds_its_start(tmp_path):
    module, program = exported_stream()
    model = vulkan.compile(program)
    assert (len(model.inputs), len(model.outputs)) == (1, 3)

    def assert_streams(compiled):
        eager = copy.deepcopy(module)
        for length in (5, 1, 1, 8, 5):
            x = torch.randn(1, 2, length)
            for actual, expected in zip(compiled(x), eager(x), strict=True):
                assert_matches(actual, expected)

    assert_streams(model)
    model.save(tmp_path / "model.rvk")
    assert_streams(vulkan.load(tmp_path / "model.rvk"))
    model.reset()
    assert_streams(model)


class Walk(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("random_state", torch.ones(3))

    def forward(self, x):
        return self.random_state.add_(x) * 2, torch.rand(3)


@pytest.mark.one_driver
def test_a_buffer_is_not_taken_for_the_generators_state():
    eager, x = Walk(), torch.arange(3.0)
    model = vulkan.compile(torch.export.export(Walk(), (x,)), seed=5)
    (first, noise), (second, other_noise) = model(x), model(x)
    assert_matches(first, eager(x)[0])
    assert_matches(second, eager(x)[0])
    assert (noise != other_noise).all()


@pytest.mark.one_driver
def test_state_that_shares_memory_is_refused():
    module = Walk()
    module.register_buffer("head", module.random_state[:1])
    with pytest.raises(rp.Error, match=r"shares memory with another\. Clone"):
        vulkan.compile(torch.export.export(module, (torch.ones(3),)))


@pytest.mark.one_driver
def test_state_that_is_lost_with_the_device_is_not_made_up(tmp_path):
    vulkan.compile(exported_stream()[1]).save(tmp_path / "model.rvk")
    script = """
        import os
        import numpy as np, pytest
        from targets import vulkan

        model, x = vulkan.load("model.rvk"), np.zeros((1, 2, 5), "f4")
        assert model(x)[1] == 105
        os.environ["FAIL"] = "QueueSubmit"
        pytest.raises(vulkan.DeviceError, model, x)
        del os.environ["FAIL"]
        pytest.raises(vulkan.DeviceError, model, x).match("Call reset")
        model.reset()
        assert model(x)[1] == 105
    """
    run_script(script, folder=tmp_path, environment=build_loader("failing_loader", tmp_path))


@pytest.mark.one_driver
@torch.no_grad()
def test_a_static_cache_export_of_transformers():
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    eager = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    )
    cache = {"batch_size": 1, "max_cache_len": 16}
    eager.eval().generation_config = transformers.GenerationConfig(
        use_cache=True, cache_implementation="static", cache_config=cache
    )
    tokens = torch.randint(50, (1, 6))
    expected = eager(tokens, use_cache=False).logits
    model = vulkan.compile(transformers.integrations.executorch.convert_and_export_with_cache(eager))
    for _ in range(2):
        steps = [model.run({"input_ids": tokens[:, i : i + 1], "cache_position": [i]}) for i in range(6)]
        assert_matches(np.concatenate([step["output"] for step in steps], 1), expected, 1e-4)
        model.reset()
