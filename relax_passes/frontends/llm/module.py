"""A decoder as one Relax module, whose two functions share their weights."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import tvm
from tvm import relax, te, tirx
from tvm.relax import op

from relax_passes.errors import Error
from relax_passes.frontends.llm.architectures.base import Architecture
from relax_passes.frontends.llm.config import DamagedCheckpoint
from relax_passes.frontends.llm.layers import Layers
from relax_passes.frontends.llm.weights import Weight
from relax_passes.ir.compute import Indices, Scalar, compute, int64, is_inside
from relax_passes.ir.run_time import refuse_any
from relax_passes.operators.greedy import greedy_step, with_repetition_penalty
from relax_passes.operators.grouped_weights import SENSITIVE_WEIGHTS


@dataclass(frozen=True)
class DecoderOptions:
    capacity: int
    cache_dtype: str = "float32"
    # That of the next token. The logits come without it.
    repetition_penalty: float = 1.0
    # Whether prefill gives the logits after each of its tokens, and not only the last.
    every_logit: bool = False
    # The weights to mark for a back end that quantizes.
    sensitive: Sequence[str] = ()
    # Whether a weight that no layer reads is refused.
    needs_every_weight: bool = False


def decoder_module(
    architecture: Architecture, weights: Mapping[str, Weight], options: DecoderOptions
) -> tvm.IRModule:
    """The module with `prefill(tokens, position, length, state…)` and `decode(token, position, state…)`.

    Each updates its state in place, and gives the logits, the likeliest next token, and that one's position.
    """
    builder = relax.BlockBuilder()
    for name, count in {"prefill": tvm.ir.Var("count", "int64"), "decode": 1}.items():
        _add_function(builder, name, count, architecture, weights, options)
    return builder.get()


def _parameter_name(weight_name: str) -> str:
    return weight_name.replace(".", "_")


def _add_function(
    builder: relax.BlockBuilder,
    name: str,
    count: int | tvm.ir.Var,
    architecture: Architecture,
    weights: Mapping[str, Weight],
    options: DecoderOptions,
) -> None:
    sizes, is_prefill = architecture.sizes, not isinstance(count, int)
    tokens = relax.Var("tokens" if is_prefill else "token", relax.TensorType([count], "int32"))
    position = relax.Var("position", relax.TensorType([1], "int32"))
    length = relax.Var("length", relax.TensorType([1], "int32"))
    cache_type = relax.TensorType(sizes.cache_shape(options.capacity), options.cache_dtype)
    history = relax.Var("history", relax.TensorType([options.capacity], "int32"))
    penalty = options.repetition_penalty
    caches = [relax.Var(f"cache{i}", cache_type) for i in range(sizes.layers)]
    inputs = [tokens, position, *[length] * is_prefill, *caches, *[history] * (penalty != 1)]
    parameters = {
        key: relax.Var(_parameter_name(key), relax.TensorType(weight.shape, weight.dtype.name))
        for key, weight in weights.items()
    }
    attributes = {"num_input": len(inputs), SENSITIVE_WEIGHTS: list(map(_parameter_name, options.sensitive))}
    text_length = length if is_prefill else op.add(position, relax.const(1, "int32"))
    layers = Layers(builder, sizes, weights, parameters, tokens, position, text_length, caches)
    with builder.function(name, [*inputs, *parameters.values()], attributes):
        with _explaining_misfits(layers), builder.dataflow():
            hidden = architecture.body(layers)
            if is_prefill and not options.every_logit:
                last = op.strided_slice(hidden, [0], [count - 1], [count], assume_inbound=True)
                hidden = builder.emit(op.reshape(last, [1, hidden.ty.shape[1]]))
            logits = layers.emit(architecture.head(layers, hidden))
            _check_inputs(layers, int(logits.ty.shape[1]))
            scores = logits
            if penalty != 1:
                scores = with_repetition_penalty(builder, logits, tokens, position, history, penalty)
            chosen = greedy_step(builder, scores, position, count)
            outputs = [builder.emit_output(output) for output in (logits, *chosen)]
        builder.emit_func_output(outputs)
    if options.needs_every_weight and (unread := weights.keys() - set(layers.weights_read)):
        raise Error(
            f"The checkpoint has the tensor {min(unread)}, for which its architecture and settings have no "
            "use. Use a model without it."
        )


@contextmanager
def _explaining_misfits(layers: Layers) -> Iterator[None]:
    """Turns a failure of shapes, while a function is built, into a fault of the checkpoint."""
    try:
        yield
    except Exception as error:
        # TVM prints a warning for a block that is left open.
        layers.builder._end_block()
        if not isinstance(error, ValueError):
            raise
        cause = str(error).strip().partition("\n")[0]
        # TVM's own message is a dump of the operator, and names no weight.
        if "ir.Op(" in cause:
            last = layers.weights_read[-1]
            cause = f"shapes disagree at or before {last}, which is {list(layers.weights[last].shape)}"
        raise DamagedCheckpoint(
            f"The checkpoint's config does not fit the weights: {cause}. Save the model again."
        ) from error


def _check_inputs(layers: Layers, vocabulary: int) -> None:
    capacity = layers.capacity

    def is_outside(at: Indices, tokens: te.Tensor, position: te.Tensor) -> Scalar:
        return tirx.Not(is_inside([int64(tokens(*at)), int64(position(0)) + at[0]], [vocabulary, capacity]))

    builder, tokens = layers.builder, layers.tokens
    faults = compute(builder, "check_tokens", list(tokens.ty.shape), is_outside, tokens, layers.position)
    message = f"A token or its position is out of range. Keep tokens under {vocabulary}"
    refuse_any(builder, faults, f"{message}, and positions under {capacity}.")
