"""The plan: kernels, and steps whose sizes and scalars are expressions of the inputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.plan.expression import Expr, format_expr
from targets.vulkan.plan.kernel import Kernel


def numpy_dtype(name: str) -> np.dtype:
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes  # noqa: F401, PLC0415  (teaches NumPy these names)
    return np.dtype(name)


@dataclass(frozen=True)
class Port:
    """An input or output of the model. A name in an input's shape takes the size that it is given.

    A tensor lies in the device buffer `buffer`. A scalar or a shape stays on the host, as `numbers`.
    """

    name: str
    dtype: str
    shape: tuple[Expr, ...]
    buffer: str | None = None
    numbers: tuple[Expr, ...] = ()

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(map(format_expr, self.shape))}]"


@dataclass(frozen=True)
class Let:
    name: str
    value: Expr
    kind: Literal["let"] = "let"


@dataclass(frozen=True)
class Require:
    """Two sizes that the model takes to be equal."""

    left: Expr
    right: Expr
    # What to tell the user if they are not, where the model has its own words.
    message: str = ""
    kind: Literal["require"] = "require"


@dataclass(frozen=True)
class Allocate:
    buffer: str
    size: Expr
    kind: Literal["allocate"] = "allocate"


@dataclass(frozen=True)
class Flag:
    """An int32 that starts as 0. If a kernel has set it when the host next waits, the run fails."""

    buffer: str
    message: str
    kind: Literal["flag"] = "flag"


@dataclass(frozen=True)
class Alias:
    """Another name for a buffer. Both sides of a branch give their results the same one."""

    name: str
    buffer: str
    kind: Literal["alias"] = "alias"


@dataclass(frozen=True)
class Read:
    """Waits for the device, and names the integers or bools in a buffer. It never stands in a loop."""

    names: tuple[str, ...]
    buffer: str
    dtype: str
    kind: Literal["read"] = "read"


@dataclass(frozen=True)
class Dispatch:
    """One kernel launch.

    `kernel` and `source` are positions in the plan's lists. `numbers` are scalars, then extents.
    """

    kernel: int
    buffers: tuple[str, ...]
    numbers: tuple[Expr, ...]
    source: int
    kind: Literal["dispatch"] = "dispatch"


@dataclass(frozen=True)
class Loop:
    name: str
    start: Expr
    stop: Expr
    body: tuple[Step, ...]
    kind: Literal["loop"] = "loop"


@dataclass(frozen=True)
class Branch:
    condition: Expr
    body: tuple[Step, ...]
    otherwise: tuple[Step, ...]
    kind: Literal["branch"] = "branch"


@dataclass(frozen=True)
class Prefer:
    """Two ways to compute one result. A device takes `body` if it can run all its kernels."""

    body: tuple[Step, ...]
    otherwise: tuple[Step, ...]
    kind: Literal["prefer"] = "prefer"


Step = Let | Require | Allocate | Flag | Alias | Read | Dispatch | Loop | Branch | Prefer


def all_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """Every step, including those in loops and on both sides of branches."""
    for step in steps:
        yield step
        yield from all_steps((*getattr(step, "body", ()), *getattr(step, "otherwise", ())))


def dispatched_kernels(steps: Iterable[Step]) -> set[int]:
    return {step.kernel for step in all_steps(steps) if isinstance(step, Dispatch)}


@dataclass(frozen=True)
class Source:
    """One call in the lowered module, which one or more dispatches carry out. It serves reports."""

    name: str
    operators: tuple[str, ...]
    # 0 where it is unknown.
    flops: int
    # The nodes that it computes, as the model names them.
    nodes: tuple[str, ...] = ()
    # The bytes that it moves, if that is less than its tensors hold. 0 where it is unknown.
    bytes: int | None = None


@dataclass(frozen=True)
class Plan:
    """A compiled model's kernels and steps.

    A buffer that is neither an input nor allocated by a step is the weight of that name.
    """

    compiled_for: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    kernels: tuple[Kernel, ...]
    sources: tuple[Source, ...]
    steps: tuple[Step, ...]

    def resolved_for(self, device: DeviceInfo) -> Plan:
        """The plan with each `Prefer` replaced by the side that `device` takes."""

        def resolved(steps: Iterable[Step]) -> Iterator[Step]:
            for step in steps:
                match step:
                    case Prefer():
                        fits = all(self.kernels[i].fits(device) for i in dispatched_kernels(step.body))
                        yield from resolved(step.body if fits else step.otherwise)
                    case Branch():
                        body, otherwise = (tuple(resolved(side)) for side in (step.body, step.otherwise))
                        yield Branch(step.condition, body, otherwise)
                    case Loop():
                        yield replace(step, body=tuple(resolved(step.body)))
                    case _:
                        yield step

        return replace(self, steps=tuple(resolved(self.steps)))


# A plan, and its weights by buffer name.
Compiled = tuple[Plan, dict[str, np.ndarray]]
