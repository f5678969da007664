"""Merging and splitting `nn.pad`, and folding it into the operator that follows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import tvm
from tvm import relax
from tvm.ir import Call, Expr

from relax_passes.errors import Error
from relax_passes.ir.exprs import attributes
from relax_passes.ir.rewrite import Match, NoMatch, Op, Rule, Value, rewrite_pass

_MODES = ("constant", "reflect", "replicate", "circular")


@dataclass(frozen=True)
class Pad:
    """The attributes of an `nn.pad`, with a (before, after) pair for each axis."""

    widths: tuple[tuple[int, int], ...]
    mode: str
    value: float

    @staticmethod
    def of(call: Call) -> "Pad":
        attrs = call.attrs
        if attrs.pad_mode not in _MODES:
            raise Error(f"nn.pad has the unknown mode '{attrs.pad_mode}'; use one of {', '.join(_MODES)}")
        flat = [int(width) for width in attrs.pad_width]
        return Pad(tuple(zip(flat[::2], flat[1::2], strict=True)), str(attrs.pad_mode), attrs.pad_value)

    @property
    def axes(self) -> list[int]:
        return [axis for axis, pair in enumerate(self.widths) if any(pair)]

    @property
    def crops(self) -> bool:
        return any(min(pair) < 0 for pair in self.widths)

    def only(self, axes: list[int]) -> "Pad":
        return replace(self, widths=tuple(p if a in axes else (0, 0) for a, p in enumerate(self.widths)))

    def apply(self, data: Expr) -> Expr:
        return relax.op.nn.pad(data, [width for pair in self.widths for width in pair], self.mode, self.value)


def MergeConsecutivePads() -> tvm.transform.Pass:
    """Makes two pads one where the result is identical, and removes pads of width zero."""

    def drop(match: Match) -> Expr | None:
        return None if Pad.of(match.root.value).axes else match["x"].expr

    x = Value("x")
    rules = [
        Rule("remove empty pad", Op("nn.pad", x), drop, floats_only=False),
        Rule("merge pads", Op("nn.pad", Op("nn.pad", x, name="inner")), _merge, floats_only=False),
    ]
    return rewrite_pass("MergeConsecutivePads", rules)


def _merge(match: Match) -> Expr | None:
    inner, outer = Pad.of(match["inner"].value), Pad.of(match.root.value)
    if not inner.axes:
        return None
    if inner.crops or outer.crops:
        raise NoMatch("a negative width crops")
    if inner.mode != outer.mode:
        raise NoMatch(f"the modes {inner.mode} and {outer.mode} differ")
    # Compared as text, NaN equals NaN and 0.0 differs from -0.0.
    if inner.mode == "constant" and repr(inner.value) != repr(outer.value):
        raise NoMatch(f"the values {inner.value:g} and {outer.value:g} differ")
    if inner.mode in ("reflect", "circular") and set(inner.axes) & set(outer.axes):
        raise NoMatch(f"two {inner.mode} pads on one axis are not one wider pad")
    widths = tuple((a[0] + b[0], a[1] + b[1]) for a, b in zip(inner.widths, outer.widths, strict=True))
    return replace(outer, widths=widths).apply(match["x"].expr)


def SplitNonConstantPads(max_dims: int = 2) -> tvm.transform.Pass:
    """Makes a reflect, replicate or circular pad a chain of pads over at most `max_dims` axes each."""
    if not isinstance(max_dims, int) or max_dims < 1:
        raise Error(f"SplitNonConstantPads needs max_dims of at least 1, not {max_dims!r}")

    def split(match: Match) -> Expr | None:
        pad = Pad.of(match.root.value)
        if pad.mode == "constant" or len(pad.axes) <= max_dims:
            return None
        result = match["x"].expr
        for first in range(0, len(pad.axes), max_dims):
            result = pad.only(pad.axes[first : first + max_dims]).apply(result)
        return result

    rule = Rule("split pad", Op("nn.pad", Value("x")), split, floats_only=False)
    return rewrite_pass("SplitNonConstantPads", [rule])


def FoldPads() -> tvm.transform.Pass:
    """Moves a constant pad into the `padding` of the convolution or pooling that reads it."""
    padded = Op("nn.pad", Value("x"), name="pad", shared=True)

    def rule(family: str, check: Callable[[Match, Pad], dict[str, bool]]) -> Rule:
        pattern = Op(" ".join(f"nn.{family}{rank}d" for rank in (1, 2, 3)), padded)
        return Rule(f"into {family}", pattern, lambda match: _fold(match, check), floats_only=False)

    rules = [rule("conv", _check_zeros), rule("avg_pool", _check_average), rule("max_pool", _check_maximum)]
    return rewrite_pass("FoldPads", rules)


def _fold(match: Match, check: Callable[[Match, Pad], dict[str, bool]]) -> Expr | None:
    """Fold a pad into its reader.

    `check` refuses what would change the result, or gives the other attributes to set.
    """
    pad = Pad.of(match["pad"].value)
    attrs = attributes(match.root.value)
    if pad.mode != "constant":
        return None
    if pad.crops:
        raise NoMatch("a negative width crops")
    layout = attrs.get("data_layout") or attrs["layout"]
    spatial = [layout.index(letter) for letter in "DHW" if letter in layout]
    if not layout.isupper() or not set(pad.axes) <= set(spatial):
        raise NoMatch("the pad is not on the spatial axes alone")
    if attrs.get("ceil_mode"):
        raise NoMatch("with ceil_mode, a pooling's own padding changes which windows there are")
    attrs |= check(match, pad)
    added = [pad.widths[axis][side] for side in (0, 1) for axis in spatial]
    attrs["padding"] = [int(own) + width for own, width in zip(attrs["padding"], added, strict=True)]
    operator = getattr(relax.op.nn, match.root.op.removeprefix("nn."))
    return operator(match["x"].expr, *(operand.expr for operand in match.root.operands[1:]), **attrs)


def _check_zeros(_match: Match, pad: Pad) -> dict[str, bool]:
    if pad.value != 0:
        raise NoMatch(f"the pad's value is {pad.value:g}, not 0")
    return {}


def _check_average(match: Match, pad: Pad) -> dict[str, bool]:
    _check_zeros(match, pad)
    if not match.root.attrs.count_include_pad and any(match.root.attrs.padding):
        raise NoMatch("the average counts the pad's zeros but not its own padding")
    return {"count_include_pad": True}


def _check_maximum(match: Match, pad: Pad) -> dict[str, bool]:
    """Check a pad before max pooling, which ignores its own padding.

    The pad must never be the maximum, and never fill a window.
    """
    dtype, attrs = match.root.dtype, match.root.attrs
    is_non_negative = match["x"].source.op == "nn.relu" or dtype.startswith("uint")
    is_lowest = pad.value == -math.inf or (dtype.startswith("int") and pad.value == np.iinfo(dtype).min)
    if not is_lowest and not (pad.value == 0 and is_non_negative):
        raise NoMatch(f"the pad's value {pad.value:g} could be the maximum")
    layout, rank = attrs.layout, len(attrs.pool_size)
    for i, axis in enumerate(layout.index(letter) for letter in "DHW" if letter in layout):
        widest = max(pad.widths[axis][side] + attrs.padding[side * rank + i] for side in (0, 1))
        if widest and (widest >= attrs.pool_size[i] or attrs.dilation[i] != 1):
            raise NoMatch("a window could hold nothing but padding")
    return {}
