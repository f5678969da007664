"""Softmax and the norms: the statistics that each takes of a row, and how it then normalizes an element."""

from __future__ import annotations

from collections.abc import Sequence
from operator import add

import numpy as np
from tvm import relax, tirx

from targets.vulkan.compiler.kernels.operands import Indices, Operand
from targets.vulkan.compiler.kernels.rows import Finish, Reduce, RowAnchor
from targets.vulkan.compiler.kernels.tir import LANES, Expr, divides


class Softmax(RowAnchor):
    family = "softmax"

    def __init__(self, call: relax.Call) -> None:
        super().__init__(call, [call.attrs.axis])
        self._is_log = call.op.name.endswith("log_softmax")

    def statistics(self, reduce: Reduce, parameters: Sequence[Operand]) -> Finish:
        dtype = self.sum_type
        row_max = reduce(tirx.max, float(np.finfo(dtype).min), lambda x, _: x)

        def exponential(x: Expr, lane: Expr) -> Expr:
            return tirx.exp(x - row_max(lane))

        if not self._is_log:
            denominator = reduce(add, 0, exponential)
            return lambda x, lane, _: exponential(x, lane) / denominator(lane)
        # The maximum's term of 1 is kept out of the sum, or rounding would lose the small terms.
        ties = reduce(add, 0, lambda x, lane: x.equal(row_max(lane)).astype(dtype))
        rest = reduce(add, 0, lambda x, lane: exponential(x, lane) * tirx.NE(x, row_max(lane)).astype(dtype))
        return lambda x, lane, _: x - row_max(lane) - tirx.log1p(rest(lane) + (ties(lane) - 1))


class Norm(RowAnchor):
    """Layer, RMS and instance norm."""

    family = "norm"

    def __init__(self, call: relax.Call) -> None:
        attrs = call.attrs
        self._is_centred = not call.op.name.endswith("rms_norm")
        super().__init__(call, attrs.axes)
        self._epsilon = float(attrs.epsilon)
        self._scales, self._shifts = getattr(attrs, "scale", True), getattr(attrs, "center", False)
        self._parameter_axes = [attrs.channel_axis] if hasattr(attrs, "channel_axis") else list(attrs.axes)

    def statistics(self, reduce: Reduce, parameters: Sequence[Operand]) -> Finish:
        dtype = self.sum_type
        inverse_length = tirx.const(1, dtype) / tirx.convert(self.length).astype(dtype)
        # The variance takes two passes, since E[x²] - E[x]² would suffer cancellation.
        total = reduce(add, 0, lambda x, _: x) if self._is_centred else None

        def centred(x: Expr, lane: Expr) -> Expr:
            return x - total(lane) * inverse_length if total else x

        squares = reduce(add, 0, lambda x, lane: centred(x, lane) * centred(x, lane))

        def finish(x: Expr, lane: Expr, at: Indices) -> Expr:
            value = centred(x, lane) * tirx.rsqrt(
                squares(lane) * inverse_length + tirx.const(self._epsilon, dtype)
            )
            own = [at[axis] for axis in self._parameter_axes]
            if self._scales:
                value *= parameters[0].load(own).astype(dtype)
            return value + parameters[1].load(own).astype(dtype) if self._shifts else value

        return finish


class GroupNorm(Norm):
    """Group norm, which views the channel axis as groups by channels per group."""

    def __init__(self, call: relax.Call) -> None:
        super().__init__(call)
        self._channels = channels = int(call.attrs.channel_axis) % len(self.shape)
        self._channels_per_group = self.shape[channels] // int(call.attrs.num_groups)
        self.sizes[channels : channels + 1] = [int(call.attrs.num_groups), self._channels_per_group]
        self.reduced = sorted({channels + 1, *map(self.view_axis, self.reduced)})

    @classmethod
    def match(cls, call: relax.Call) -> GroupNorm | None:
        anchor = cls(call)
        return anchor if anchor.can_pack(len(anchor.shape) - 1) else None

    def can_pack(self, axis: int) -> bool:
        return axis != self._channels or divides(LANES, self._channels_per_group)

    def view_axis(self, axis: int) -> int:
        return axis + (axis >= self._channels)

    def tensor_indices(self, view: Indices) -> list[Expr]:
        at = self._channels
        return [*view[:at], view[at] * self._channels_per_group + view[at + 1], *view[at + 2 :]]
