"""Refuses weights that overflow float16 or a float16 scale, and warns of those that underflow."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np

from relax_passes.ir.rewrite import Graph, Node
from targets.vulkan.compiler.graph.constants import arrays_of_constants
from targets.vulkan.errors import UnsupportedError
from targets.vulkan.plan.request import Precision

LARGEST_HALF = 65504
# Below this even a tensor's largest element is subnormal in float16, and has lost bits.
_SMALLEST_PEAK = 2.0**-15


def check_constants(graph: Graph, narrowed: Sequence[Node], precision: Precision) -> None:
    """Check the range of those narrowed values that are made of constants alone."""
    arrays = arrays_of_constants(graph, narrowed)
    _warn_of_tiny(arrays, precision)
    for array in arrays:
        # Float16 holds an infinity, but a group's scale cannot span one.
        is_held = precision.weight_bits is None or np.isfinite(array).all()
        if not is_held or _largest_finite(array) > LARGEST_HALF:
            raise _refusal(precision)


def check_weights(weights: Sequence[np.ndarray], precision: Precision) -> bool:
    """Check the model's own weights, and say whether an infinity in the prepared ones is theirs.

    It is, as in a mask, if the model already has one and nothing else that could overflow.
    """
    _warn_of_tiny([array for array in weights if array.dtype == np.float32], precision)
    floats = [array for array in weights if array.dtype.kind == "f"]
    # A group's scale cannot span an infinity, so only what stays float16 is excused.
    excused = [array for array in floats if precision.weight_bits is None or array.dtype == np.float16]
    if all(np.isfinite(array).all() for array in excused):
        return False
    return all(_largest_finite(array) <= LARGEST_HALF / 2 for array in floats if array.itemsize > 2)


def check_prepared(prepared: Sequence[np.ndarray], precision: Precision, allows_infinity: bool) -> None:
    """Check the prepared weights for overflow."""
    halves = [array for array in prepared if array.dtype == np.float16]
    # Folding a norm into a weight may make it tiny. Quantized weights' scales are small as a rule.
    if precision.weight_bits is None:
        _warn_of_tiny(halves, precision)
    if not allows_infinity and not all(np.isfinite(array).all() for array in halves):
        raise _refusal(precision)


def _warn_of_tiny(arrays: Sequence[np.ndarray], precision: Precision) -> None:
    for array in arrays:
        is_layer = array.dtype.kind == "f" and sum(size > 1 for size in array.shape) > 1
        # The first element clears nearly every weight, which saves scanning it.
        if is_layer and array.size and abs(array.flat[0]) < _SMALLEST_PEAK:
            peak = float(np.abs(array).max())
            if 0 < peak < _SMALLEST_PEAK:
                warnings.warn(
                    f"A weight is at most {peak:.1e} in size, so {precision.value!r} keeps few of its "
                    "digits, or none. Use 'fp32', or scale the weight up.",
                    stacklevel=2,
                )
                return


def _largest_finite(array: np.ndarray) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def _refusal(precision: Precision) -> UnsupportedError:
    return UnsupportedError(
        f"A weight is beyond ±{LARGEST_HALF}, which {precision.value!r} cannot hold. Use 'fp32'."
    )
