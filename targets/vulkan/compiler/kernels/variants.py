"""A kernel of symbolic size may be built under several configs, among which each recording chooses."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from relax_passes.ir.exprs import variables
from targets.vulkan.compiler.kernels.family import Anchor
from targets.vulkan.compiler.kernels.scenario import Scenario, SizeHints
from targets.vulkan.device.info import DeviceClass

_MAX_VARIANTS = 3
# Each variant costs a kernel's compile time and a pipeline, so it must be this much faster at some size.
_WORTHWHILE_GAIN = 1.3
# The sizes that are tried, as multiples of the typical one, and the size past which nothing changes.
_FACTORS = (1 / 64, 1 / 16, 1 / 4, 4, 16, 64, 256, 1024)
_LARGE = 4096


@dataclass(frozen=True)
class Variant:
    """The scenario whose config serves the anchor's varying size up to `limit`.

    The last variant has no limit.
    """

    scenario: Scenario
    limit: int | None = None


def variants_of(anchor: Anchor[Any], typical: Scenario) -> list[Variant]:
    """The variants to build, in order of size. The typical scenario is always among them."""
    names = [symbol.name for symbol in variables(anchor.varying_size)]
    if not names or typical.device.device_class == DeviceClass.CPU:
        return [Variant(typical)]
    by_size = _scenarios_by_size(anchor, typical, names)
    sizes = sorted(by_size)
    usual = typical.hints.of(anchor.varying_size)
    by_size[sizes[-1]] = replace(by_size[sizes[-1]], may_split=False)
    best = {size: anchor.configs(by_size[size])[0] for size in sizes}
    # For each size: the cycles that its own best config takes at every size.
    cycles = {size: {other: anchor.cycles(best[size], by_size[other]) for other in sizes} for size in sizes}
    chosen = [usual]

    def gain(size: int) -> float:
        return min(cycles[each][size] for each in chosen) / cycles[size][size]

    if best[usual] != anchor.configs(replace(typical, may_split=False))[0]:
        chosen.append(sizes[-1])
    # The two ends are weighed first: decoding one token, and long inputs.
    for size in (sizes[0], sizes[-1], *sorted(sizes, key=gain, reverse=True)):
        if len(chosen) < _MAX_VARIANTS and gain(size) > _WORTHWHILE_GAIN:
            chosen.append(size)
    chosen.sort()
    variants = []
    for small, large in zip(chosen, chosen[1:], strict=False):
        between = [size for size in sizes if small < size <= large]
        switch = next((size for size in between if cycles[large][size] <= cycles[small][size]), large)
        variants.append(Variant(by_size[small], math.isqrt(switch * sizes[sizes.index(switch) - 1])))
    return [*variants, Variant(replace(by_size[chosen[-1]], may_split=False))]


def _scenarios_by_size(anchor: Anchor[Any], typical: Scenario, names: list[str]) -> dict[int, Scenario]:
    usual = typical.hints.of(anchor.varying_size)
    ones = SizeHints({**typical.hints.values, **dict.fromkeys(names, 1)})
    found = {ones.of(anchor.varying_size): replace(typical, hints=ones), usual: typical}
    for factor in (factor for factor in _FACTORS if factor <= 4 or usual * factor <= _LARGE):
        share = factor ** (1 / len(names))
        scaled = {name: max(1, round(typical.hints.of_symbol(name) * share)) for name in names}
        hints = SizeHints({**typical.hints.values, **scaled})
        found.setdefault(hints.of(anchor.varying_size), replace(typical, hints=hints))
    return found
