"""Chooses the weights that keep 8 bits where the others get 4. It needs no calibration text."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from relax_passes.frontends.llm.architectures.base import Architecture
from relax_passes.frontends.llm.weights import Weight

# The share of the layers' weights that may be wide. At 5 and 8.5 bits, that averages under 5.5.
_WIDE_SHARE = 1 / 8
# One in so many layers keeps the projection out of its MLP wide for its outliers.
_LAYERS_PER_OUTLIER = 8


def sensitive_weights(architecture: Architecture, weights: Mapping[str, Weight]) -> list[str]:
    """The names of the weights whose errors cost most, as far as the share allows."""
    floats = {name: weight for name, weight in weights.items() if not weight.block_format}
    layers = [architecture.layer_names(i) for i in range(architecture.sizes.layers)]
    # A single huge weight here gives the massive activations that all later layers rely on.
    inner = [layer.mlp_output for layer in layers[1:-1] if layer.mlp_output in floats]
    inner.sort(key=lambda name: -_peak_over_rms(floats[name]))
    from_the_middle = sorted(range(len(layers)), key=lambda i: abs(2 * i - len(layers)))
    by_priority = [
        # No later layer averages out the errors of the last, and all layers build on the first.
        (layers[-1].mlp_output,),
        layers[-1].mlp_input,
        (layers[0].mlp_output,),
        *((name,) for name in inner[: math.ceil(len(layers) / _LAYERS_PER_OUTLIER)]),
        ("lm_head.weight",),
        *(layers[i].qkv for i in from_the_middle),
    ]
    prefixes = tuple(layer.prefix for layer in layers)
    room = _WIDE_SHARE * sum(w.size for name, w in floats.items() if name.startswith(prefixes))
    # A router is small, and its errors send a token through other experts.
    chosen = [layer.router for layer in layers if layer.router and layer.router in floats]
    room -= sum(floats[name].size for name in chosen)
    for joined in dict.fromkeys(by_priority):
        if floats.keys() >= set(joined) and (size := sum(floats[name].size for name in joined)) <= room:
            chosen += joined
            room -= size
    return chosen


def _peak_over_rms(weight: Weight) -> float:
    values = weight.read().astype(np.float32).ravel()
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(max(values.max(), -values.min()) / np.sqrt(values @ values / values.size)))
