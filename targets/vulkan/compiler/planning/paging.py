"""Binds each tensor that is too large for one binding as several pages, for a kernel that is built for them.

Where sizes are symbolic the plan keeps both kernels, and a recording takes the paged one only if it must.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from targets.vulkan.compiler.kernels.scenario import SizeHints
from targets.vulkan.compiler.planning.functions import Functions, Pages
from targets.vulkan.compiler.planning.scope import Names
from targets.vulkan.compiler.spirv.translator.pages import page_bytes
from targets.vulkan.device.info import MAX_ELEMENTS, DeviceInfo
from targets.vulkan.errors import UnsupportedError
from targets.vulkan.plan.expression import Expr, apply
from targets.vulkan.plan.kernel import Kernel
from targets.vulkan.plan.steps import (
    Alias,
    Branch,
    Dispatch,
    Let,
    Loop,
    Port,
    Require,
    Step,
    all_steps,
    numpy_dtype,
)


def with_pages(
    steps: Sequence[Step],
    inputs: Sequence[Port],
    functions: Functions,
    names: Names,
    device: DeviceInfo,
    hints: SizeHints,
) -> tuple[Step, ...]:
    """The steps, with each dispatch paged whose tensors outgrow a binding at the largest expected sizes."""
    largest = _largest_values(steps, inputs, hints)
    wanted: dict[Dispatch, Pages] = {}
    for step in all_steps(steps):
        if isinstance(step, Dispatch):
            sizes = functions.bound_sizes(step)
            pages = _count_pages(functions.kernels[step.kernel], sizes, largest, device)
            if any(count > 1 for count in pages):
                wanted[step] = pages
    if not wanted:
        return tuple(steps)
    kernels = functions.add_paged(wanted)

    def paged(step: Dispatch) -> Iterable[Step]:
        if step not in wanted:
            return [step]
        return _paged_steps(step, kernels[step], wanted[step], functions, names, device)

    return tuple(_replacing_dispatches(steps, paged))


def _largest_values(steps: Sequence[Step], inputs: Sequence[Port], hints: SizeHints) -> dict[str, Any]:
    """The value of each name when every input is as large as is expected."""
    symbols = [size for port in inputs for size in (*port.shape, *port.numbers) if isinstance(size, str)]
    given = {symbol: hints.largest(symbol.partition("#")[0]) for symbol in symbols}
    # A size that is read from data counts as the largest of those.
    values: dict[str, Any] = defaultdict(lambda: max([hints.largest(""), *given.values()]), given)
    for step in all_steps(steps):
        if isinstance(step, Let | Loop):
            value = _estimate(step.value if isinstance(step, Let) else step.stop, values)
            # Both sides of a branch may define one name.
            values[step.name] = max(value, values.get(step.name, value))
    return values


def _estimate(expr: Expr, largest: Mapping[str, Any]) -> Any:
    if not isinstance(expr, tuple):
        return largest[expr] if isinstance(expr, str) else expr
    name, *operands = expr
    values = [_estimate(operand, largest) for operand in operands]
    # A signed number from data is a difference of two sizes, and is largest where the second is zero.
    if name == "-" and all(isinstance(operand, str) for operand in operands) and values[0] == values[1]:
        return values[0]
    return apply(name, *values)


def _count_pages(
    kernel: Kernel, sizes: Sequence[Expr], largest: Mapping[str, Any], device: DeviceInfo
) -> Pages:
    """The pages of each tensor. Those of symbolic size share the bindings that are left."""
    limit, page = device.max_storage_buffer_bytes, page_bytes(device)
    pages = []
    for binding, size in zip(kernel.bindings, sizes, strict=True):
        reachable = _reachable_bytes(binding.dtype)
        if isinstance(size, int) and size > reachable:
            raise UnsupportedError(
                f"The kernel {kernel.name} takes a tensor of {size >> 20} MiB, with more elements than "
                "32-bit indices reach. Use smaller shapes."
            )
        most = min(_estimate(size, largest), reachable)
        pages.append(1 if most <= limit else math.ceil(most / page))
    bindings = device.max_storage_buffers - kernel.arguments_in_buffer
    while sum(pages) > bindings and max(pages) > 1:
        symbolic = [i for i, size in enumerate(sizes) if pages[i] > 1 and not isinstance(size, int)]
        if not symbolic:
            raise UnsupportedError(
                f"The kernel {kernel.name} needs {sum(pages)} buffers of at most {limit >> 20} MiB for its "
                f"tensors, but {device.name} binds {bindings}. Use smaller shapes, or 'fp16'."
            )
        pages[max(symbolic, key=pages.__getitem__)] -= 1
    return tuple(pages)


def _reachable_bytes(dtype: str) -> int:
    return MAX_ELEMENTS * numpy_dtype(dtype).itemsize


def _paged_steps(
    step: Dispatch, kernel: int, pages: Pages, functions: Functions, names: Names, device: DeviceInfo
) -> list[Step]:
    limit, page = device.max_storage_buffer_bytes, page_bytes(device)
    tensors = zip(
        step.buffers, functions.bound_sizes(step), functions.kernels[step.kernel].bindings, strict=True
    )
    steps: list[Step] = []
    buffers, overflows = [], []
    for (buffer, size, binding), count in zip(tensors, pages, strict=True):
        if count == 1:
            buffers.append(buffer)
            continue
        overflows.append(apply(">", size, limit))
        if not isinstance(size, int):
            capacity = min(count * page, _reachable_bytes(binding.dtype))
            steps.append(Require(apply(">", size, capacity), 0, _too_large(capacity)))
        for start in range(0, count * page, page):
            # A page that the tensor does not reach repeats the first, and is never used.
            offset = apply("*", apply(">", size, start), start)
            buffers.append(names.fresh(f"{buffer}_page"))
            steps.append(Alias(buffers[-1], buffer, offset, apply("min", apply("-", size, offset), page)))
    steps.append(replace(step, kernel=kernel, buffers=tuple(buffers)))
    if any(overflow is True for overflow in overflows):
        return steps
    return [Branch(reduce(partial(apply, "|"), overflows), tuple(steps), (step,))]


def _too_large(capacity: int) -> str:
    return (
        f"With these inputs a tensor has over {capacity >> 20} MiB, which is more than the model was "
        "compiled for. Compile it with larger `typical` sizes, or pass smaller inputs."
    )


def _replacing_dispatches(
    steps: Iterable[Step], replacement: Callable[[Dispatch], Iterable[Step]]
) -> Iterator[Step]:
    for step in steps:
        if isinstance(step, Dispatch):
            yield from replacement(step)
            continue
        nested: dict[str, Any] = {
            part: tuple(_replacing_dispatches(getattr(step, part), replacement))
            for part in ("body", "otherwise")
            if hasattr(step, part)
        }
        yield replace(step, **nested) if nested else step
