"""Refuses weights that overflow float16 or a float16 scale, and warns of those that underflow."""

from __future__ import annotations

import math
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


class WeightRange:
    """Sees the model's own weights one at a time, and then checks the prepared ones.

    An infinity in those is the model's own, as in a mask, if it has one and nothing else that could overflow.
    """

    def __init__(self, precision: Precision) -> None:
        self._precision = precision
        self._has_warned = False
        self._has_infinity = False
        self._may_overflow = False

    def observe(self, weight: np.ndarray) -> None:
        if self._precision == Precision.FP32 or weight.dtype.kind != "f":
            return
        if weight.dtype == np.float32 and not self._has_warned:
            self._has_warned = _warn_of_tiny([weight], self._precision)
        # Two reductions need no temporary of the weight's size.
        peak = float(np.maximum(weight.max(initial=0), -weight.min(initial=0)))
        if not math.isfinite(peak):
            # A group's scale cannot span an infinity, so only what stays float16 is excused.
            self._has_infinity |= self._precision.weight_bits is None or weight.dtype == np.float16
            peak = _largest_finite(weight)
        self._may_overflow |= weight.itemsize > 2 and peak > LARGEST_HALF / 2

    def check_prepared(self, prepared: Sequence[np.ndarray]) -> None:
        if self._precision == Precision.FP32:
            return
        halves = [array for array in prepared if array.dtype == np.float16]
        # Folding a norm into a weight may make it tiny. Quantized weights' scales are small as a rule.
        if self._precision.weight_bits is None:
            _warn_of_tiny(halves, self._precision)
        allows_infinity = self._has_infinity and not self._may_overflow
        if not allows_infinity and not all(np.isfinite(array).all() for array in halves):
            raise _refusal(self._precision)


def _warn_of_tiny(arrays: Sequence[np.ndarray], precision: Precision) -> bool:
    """Warn of the first tiny weight, and say whether there is one."""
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
                return True
    return False


def _largest_finite(array: np.ndarray) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def _refusal(precision: Precision) -> UnsupportedError:
    return UnsupportedError(
        f"A weight is beyond ±{LARGEST_HALF}, which {precision.value!r} cannot hold. Use 'fp32'."
    )
