"""A decoder as one Relax module, whose two functions share their weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import tvm
from tvm import relax, te, tirx
from tvm.relax import op

from relax_passes.frontends.llm.architectures.base import Architecture
from relax_passes.frontends.llm.config import DamagedCheckpoint
from relax_passes.frontends.llm.layers import Layers
from relax_passes.frontends.llm.weights import Weight
from relax_passes.ir.compute import Indices, Scalar, compute, int64, is_inside
from relax_passes.ir.exprs import relax_functions
from relax_passes.ir.run_time import refuse_any
from relax_passes.operators.greedy import greedy_step
from relax_passes.operators.grouped_weights import SENSITIVE_WEIGHTS


def decoder_module(
    architecture: Architecture,
    capacity: int,
    weights: Mapping[str, Weight],
    cache_dtype: str,
    every_logit: bool,
    sensitive: Sequence[str],
) -> tvm.IRModule:
    """The module with `prefill(tokens, position, length, caches…)` and `decode(token, position, caches…)`.

    Each gives the logits, the likeliest next token, and that token's position. The `sensitive` weights are
    marked for a back end that quantizes.
    """
    builder = relax.BlockBuilder()
    cache_type = relax.TensorType(architecture.sizes.cache_shape(capacity), cache_dtype)
    for name, count in {"prefill": tvm.ir.Var("count", "int64"), "decode": 1}.items():
        try:
            _add_function(builder, name, count, architecture, cache_type, weights, every_logit)
        except ValueError as error:
            cause = str(error).strip().partition("\n")[0]
            raise DamagedCheckpoint(
                f"The checkpoint's config does not fit the weights: {cause}. Save the model again."
            ) from error
    marked = [_parameter_name(name) for name in sensitive]
    mod = builder.get()
    for name, func in relax_functions(mod).items():
        mod[name] = func.with_attr(SENSITIVE_WEIGHTS, marked)
    return mod


def _parameter_name(weight_name: str) -> str:
    return weight_name.replace(".", "_")


def _add_function(
    builder: relax.BlockBuilder,
    name: str,
    count: int | tvm.ir.Var,
    architecture: Architecture,
    cache_type: relax.TensorType,
    weights: Mapping[str, Weight],
    every_logit: bool,
) -> None:
    sizes, is_prefill = architecture.sizes, not isinstance(count, int)
    tokens = relax.Var("tokens" if is_prefill else "token", relax.TensorType([count], "int32"))
    position = relax.Var("position", relax.TensorType([1], "int32"))
    length = relax.Var("length", relax.TensorType([1], "int32"))
    caches = [relax.Var(f"cache{i}", cache_type) for i in range(sizes.layers)]
    inputs = [tokens, position, *[length] * is_prefill, *caches]
    parameters = {
        key: relax.Var(_parameter_name(key), relax.TensorType(weight.shape, weight.dtype.name))
        for key, weight in weights.items()
    }
    with builder.function(name, [*inputs, *parameters.values()], {"num_input": len(inputs)}):
        with builder.dataflow():
            text_length = length if is_prefill else op.add(position, relax.const(1, "int32"))
            layers = Layers(builder, sizes, weights, parameters, tokens, position, text_length, caches)
            hidden = architecture.body(layers)
            if is_prefill and not every_logit:
                last = op.strided_slice(hidden, [0], [count - 1], [count], assume_inbound=True)
                hidden = builder.emit(op.reshape(last, [1, hidden.ty.shape[1]]))
            logits = layers.emit(architecture.head(layers, hidden))
            _check_inputs(layers, int(logits.ty.shape[1]), int(cache_type.shape[1]))
            outputs = [
                builder.emit_output(x) for x in (logits, *greedy_step(builder, logits, position, count))
            ]
        builder.emit_func_output(outputs)


def _check_inputs(layers: Layers, vocabulary: int, capacity: int) -> None:
    def is_outside(at: Indices, tokens: te.Tensor, position: te.Tensor) -> Scalar:
        return tirx.Not(is_inside([int64(tokens(*at)), int64(position(0)) + at[0]], [vocabulary, capacity]))

    builder, tokens = layers.builder, layers.tokens
    faults = compute(builder, "check_tokens", list(tokens.ty.shape), is_outside, tokens, layers.position)
    message = f"A token or its position is out of range. Keep tokens under {vocabulary}"
    refuse_any(builder, faults, f"{message}, and positions under {capacity}.")
