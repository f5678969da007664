"""Puts a loose plan beside the usual one, with equal weights stored once."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np

from targets.vulkan.errors import UnsupportedError
from targets.vulkan.plan.file import bytes_of
from targets.vulkan.plan.steps import Compiled, Plan


def with_loose_plan(usual: Compiled, loose: Compiled) -> dict[str, Compiled]:
    """The entries of a file with both."""
    (plan, weights), (loose_plan, loose_weights) = usual, loose
    if _output_types(plan) != _output_types(loose_plan):
        raise UnsupportedError("the ranks of its outputs would differ. Fix the sizes with `shapes`.")
    known = {_content(array): array for array in weights.values()}
    shared = {name: known.get(_content(array), array) for name, array in loose_weights.items()}
    return {"main": usual, "main#loose": (replace(loose_plan, loose_plan_of="main"), shared)}


def _output_types(plan: Plan) -> list[tuple[str, int]]:
    return [(port.dtype, len(port.shape)) for port in plan.outputs]


def _content(array: np.ndarray) -> tuple[Any, ...]:
    return array.shape, hashlib.sha256(bytes_of(array)).digest()
