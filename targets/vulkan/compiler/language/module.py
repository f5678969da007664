"""A checkpoint as one Relax module, whose two functions share their weights, and as their two plans."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import tvm
from tvm import relax
from tvm.relax import op

from targets.vulkan.compiler.driver import compile_functions
from targets.vulkan.compiler.language.architectures import architecture_of
from targets.vulkan.compiler.language.layers import Architecture, Layers
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.errors import ModelError
from targets.vulkan.plan.request import Precision
from targets.vulkan.plan.steps import Compiled

if TYPE_CHECKING:
    from targets.vulkan.api.language.checkpoint import Checkpoint

_Shapes = Mapping[str, tuple[int, ...]]


def compile_decoder(
    checkpoint: Checkpoint,
    capacity: int,
    device: DeviceInfo,
    precision: Precision,
    every_logit: bool,
    progress: Callable[[str], None],
) -> dict[str, Compiled]:
    """Compile prefill (any number of tokens) and decode (one). Each takes tokens and a position.

    They share the KV cache as state. They give the logits after their last token or, with `every_logit`,
    after each.
    """
    architecture = architecture_of(checkpoint.config)
    progress("Reading the weights")
    weights = checkpoint.read_weights() | architecture.tables(capacity)
    if architecture.tied_table:
        _tie(weights, f"{architecture.tied_table}.weight")
    mod = decoder_module(architecture, capacity, {name: w.shape for name, w in weights.items()}, every_logit)
    inputs = ["tokens", "position", *(f"cache{i}" for i in range(architecture.sizes.layers))]
    names = dict.fromkeys(("prefill", "decode"), (inputs, ["logits"]))
    compiled = compile_functions(mod, list(weights.values()), names, device, progress, precision=precision)
    return {
        name: (plan.with_inputs_as_state(inputs[2:]), prepared)
        for name, (plan, prepared) in zip(names, compiled, strict=True)
    }


def _tie(weights: dict[str, np.ndarray], table: str) -> None:
    """Keep one copy of tied weights. As in transformers, a stored output layer that differs is not tied."""
    head = weights.get("lm_head.weight")
    if head is not None and np.array_equal(weights.setdefault(table, head), head):
        del weights["lm_head.weight"]


def decoder_module(
    architecture: Architecture, capacity: int, shapes: _Shapes, every_logit: bool
) -> tvm.IRModule:
    """The module with prefill and decode. `shapes` are those of the weights, by name."""
    builder = relax.BlockBuilder()
    for name, count in {"prefill": tvm.ir.Var("count", "int64"), "decode": 1}.items():
        try:
            _add_function(builder, name, count, architecture, capacity, shapes, every_logit)
        except ValueError as error:
            cause = str(error).strip().partition("\n")[0]
            raise ModelError(
                f"config.json does not fit the weights: {cause}. Save the model again."
            ) from error
    return builder.get()


def _add_function(
    builder: relax.BlockBuilder,
    name: str,
    count: int | tvm.ir.Var,
    architecture: Architecture,
    capacity: int,
    shapes: _Shapes,
    every_logit: bool,
) -> None:
    sizes = architecture.sizes
    tokens = relax.Var("tokens", relax.TensorType([count], "int32"))
    position = relax.Var("position", relax.TensorType([1], "int32"))
    cache_type = relax.TensorType(sizes.cache_shape(capacity), "float32")
    caches = [relax.Var(f"cache{i}", cache_type) for i in range(sizes.layers)]
    weights = {
        key: relax.Var(key.replace(".", "_"), relax.TensorType(shape, "float32"))
        for key, shape in shapes.items()
    }
    with builder.function(
        name, [tokens, position, *caches, *weights.values()], {"num_input": 2 + len(caches)}
    ):
        with builder.dataflow():
            layers = Layers(builder, sizes, weights, position, caches)
            hidden = architecture.body(layers, tokens)
            if not every_logit and not isinstance(count, int):
                last = op.strided_slice(hidden, [0], [count - 1], [count], assume_inbound=True)
                hidden = builder.emit(op.reshape(last, [1, hidden.ty.shape[1]]))
            logits = builder.emit_output(architecture.head(layers, hidden))
        builder.emit_func_output(logits)
