"""A decoder as one Relax module, whose two functions share their weights."""

from __future__ import annotations

from collections.abc import Mapping

import tvm
from tvm import relax
from tvm.relax import op

from relax_passes.frontends.llm.architectures.base import Architecture
from relax_passes.frontends.llm.config import DamagedCheckpoint
from relax_passes.frontends.llm.layers import Layers

_Shapes = Mapping[str, tuple[int, ...]]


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
            raise DamagedCheckpoint(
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
    length = relax.Var("length", relax.TensorType([1], "int32"))
    cache_type = relax.TensorType(sizes.cache_shape(capacity), "float32")
    caches = [relax.Var(f"cache{i}", cache_type) for i in range(sizes.layers)]
    weights = {
        key: relax.Var(key.replace(".", "_"), relax.TensorType(shape, "float32"))
        for key, shape in shapes.items()
    }
    with builder.function(
        name, [tokens, position, length, *caches, *weights.values()], {"num_input": 3 + len(caches)}
    ):
        with builder.dataflow():
            layers = Layers(builder, sizes, weights, tokens, position, length, caches)
            hidden = architecture.body(layers)
            if not every_logit and not isinstance(count, int):
                last = op.strided_slice(hidden, [0], [count - 1], [count], assume_inbound=True)
                hidden = builder.emit(op.reshape(last, [1, hidden.ty.shape[1]]))
            logits = builder.emit_output(architecture.head(layers, hidden))
        builder.emit_func_output(logits)
