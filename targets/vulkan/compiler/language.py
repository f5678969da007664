"""Compiles a language checkpoint into two plans, prefill and decode, which share their weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from relax_passes.errors import Error
from relax_passes.frontends.llm.architectures import architecture_of
from relax_passes.frontends.llm.config import DamagedCheckpoint
from relax_passes.frontends.llm.module import decoder_module
from targets.vulkan.compiler.driver import compile_functions
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.errors import ModelError, UnsupportedError
from targets.vulkan.plan.request import Precision
from targets.vulkan.plan.steps import Compiled

if TYPE_CHECKING:
    from targets.vulkan.api.language.checkpoint import Checkpoint


def compile_decoder(
    checkpoint: Checkpoint,
    capacity: int,
    device: DeviceInfo,
    precision: Precision,
    every_logit: bool,
    progress: Callable[[str], None],
) -> dict[str, Compiled]:
    """Compile prefill (any number of tokens) and decode (one).

    Each takes tokens, the position of the first, and the length of the whole text. They share the KV cache as
    state. They give the logits after their last token or, with `every_logit`, after each.
    """
    try:
        architecture = architecture_of(checkpoint.config)
        progress("Reading the weights")
        weights = checkpoint.read_weights()
        architecture.arrange(weights, capacity)
        shapes = {name: weight.shape for name, weight in weights.items()}
        mod = decoder_module(architecture, capacity, shapes, every_logit)
    except DamagedCheckpoint as error:
        raise ModelError(str(error)) from error
    except Error as error:
        raise UnsupportedError(str(error)) from error
    inputs = ["tokens", "position", "length", *(f"cache{i}" for i in range(architecture.sizes.layers))]
    names = dict.fromkeys(("prefill", "decode"), (inputs, ["logits"]))
    compiled = compile_functions(mod, list(weights.values()), names, device, progress, precision=precision)
    return {
        name: (plan.with_inputs_as_state(inputs[3:]), prepared)
        for name, (plan, prepared) in zip(names, compiled, strict=True)
    }
