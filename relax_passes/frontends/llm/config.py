"""Reading a checkpoint's config.json, and refusing by name what is not implemented."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tvm import relax
from tvm.relax import op

from relax_passes.errors import Error

Config = Mapping[str, Any]
_ACTIVATIONS = {
    "silu": op.nn.silu,
    "swish": op.nn.silu,
    "relu": op.nn.relu,
    "gelu": op.nn.gelu,
    "gelu_new": op.nn.gelu_tanh,
    "gelu_pytorch_tanh": op.nn.gelu_tanh,
}


class DamagedCheckpoint(Error):
    """The config and the weights do not make a whole model."""


def choose(known: Mapping[Any, Any], name: Any, what: str) -> Any:
    if name not in known:
        raise Error(f"The {what} {name!r} is not supported. Use a model with: {', '.join(map(str, known))}.")
    return known[name]


def activation(name: str) -> Callable[[relax.Expr], relax.Expr]:
    return choose(_ACTIVATIONS, name, "activation")


def require_neutral(config: Config, **neutral_values: Any) -> None:
    """Refuse each of these settings, unless it is absent or has the value at which it does nothing."""
    for key, neutral in neutral_values.items():
        if config.get(key) not in (None, neutral):
            raise Error(
                f"The checkpoint's config sets {key!r}, which is not implemented. Use a model without it."
            )


def windows_by_type(layer_types: list[str], layers: int, window: int | None) -> list[int | None]:
    """The sliding window of each layer, or None where it sees the whole text."""
    if len(layer_types) != layers:
        raise ValueError(f"'layer_types' has {len(layer_types)} entries for {layers} layers")
    if window is None and "sliding_attention" in layer_types:
        raise ValueError("'layer_types' has sliding layers, but no 'sliding_window' is in use")
    known = {"full_attention": None, "sliding_attention": window}
    return [choose(known, kind, "layer type") for kind in layer_types]
