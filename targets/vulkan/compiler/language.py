"""Compiles a language checkpoint into entry points that share their weights and their KV cache."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from relax_passes.errors import Error
from relax_passes.frontends.llm.architectures import architecture_of
from relax_passes.frontends.llm.config import DamagedCheckpoint
from relax_passes.frontends.llm.module import DecoderOptions, decoder_module
from relax_passes.frontends.llm.sensitivity import sensitive_weights
from relax_passes.frontends.llm.weights import Weight
from targets.vulkan.compiler.driver import compile_functions
from targets.vulkan.compiler.planning.scope import byte_size
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.errors import ModelError, UnsupportedError
from targets.vulkan.plan.request import Precision
from targets.vulkan.plan.steps import Compiled, Copy, Plan, State

if TYPE_CHECKING:
    from targets.vulkan.api.language.checkpoint import Checkpoint

# The state that holds the likeliest next token and its position, by the names of decode's inputs.
_CURSOR = ("token", "position")


def compile_decoder(
    checkpoint: Checkpoint,
    capacity: int,
    chunk: int,
    device: DeviceInfo,
    precision: Precision,
    every_logit: bool,
    progress: Callable[[str], None],
) -> dict[str, Compiled]:
    """Compile `prefill`, `decode` and `advance`, which docs/language.md describes.

    Prefill is quickest for `chunk` tokens. With `every_logit`, it gives the logits after each of its tokens.
    """
    try:
        architecture = architecture_of(checkpoint.config)
        progress("Reading the checkpoint")
        weights = {name: Weight(*stored) for name, stored in checkpoint.weights().items()}
        architecture.arrange(weights, capacity)
        options = DecoderOptions(
            capacity,
            "float16" if precision.multiplies_halves else "float32",
            float(checkpoint.generation.repetition_penalty),
            every_logit,
            sensitive_weights(architecture, weights) if precision.weight_bits == 4 else (),
            checkpoint.needs_every_weight,
        )
        mod = decoder_module(architecture, weights, options)
    except DamagedCheckpoint as error:
        raise ModelError(str(error)) from error
    except Error as error:
        raise UnsupportedError(str(error)) from error
    inputs = {
        name: [parameter.name for parameter in mod[name].params[: -len(weights)]]
        for name in ("prefill", "decode")
    }
    signatures = {name: (names, ["logits", "next_token", "next_position"]) for name, names in inputs.items()}
    state = inputs["decode"][len(_CURSOR) :]
    (prefill, prefill_weights), (decode, decode_weights) = compile_functions(
        mod,
        list(weights.values()),
        signatures,
        device,
        progress,
        precision=precision,
        typical={"count": min(chunk, capacity)},
        consume=True,
    )
    advance = _setting_cursor(decode.with_inputs_as_state(inputs["decode"]))
    return {
        "prefill": (_setting_cursor(prefill.with_inputs_as_state(state)), prefill_weights),
        "decode": (_setting_cursor(decode.with_inputs_as_state(state)), decode_weights),
        "advance": (replace(advance, outputs=advance.outputs[1:]), decode_weights),
    }


def _setting_cursor(plan: Plan) -> Plan:
    """The plan that ends by keeping the next token and its position as state."""
    state = {each.name: each for each in plan.state}
    copies = []
    for name, output in zip(_CURSOR, plan.outputs[1:], strict=True):
        kept = state.setdefault(name, State(name, output.dtype, (1,), f"{name}#state"))
        copies.append(Copy(str(output.buffer), kept.buffer, byte_size(output.shape, output.dtype)))
    return replace(plan, outputs=plan.outputs[:2], steps=(*plan.steps, *copies), state=tuple(state.values()))
