"""The plan: kernels, and steps whose sizes and scalars are expressions of the inputs."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

import numpy as np

from targets.vulkan.plan.expression import Expr, evaluate, format_expr
from targets.vulkan.plan.kernel import Kernel


@cache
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
    # Whether the model itself lets them differ, so that its loose plan may take the call.
    is_assumption: bool = False
    kind: Literal["require"] = "require"


@dataclass(frozen=True)
class Allocate:
    """A new tensor. In a loop, an alias of an earlier iteration's keeps that one."""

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
    """Another name for a buffer, or for a range of its bytes.

    Both sides of a branch give their results the same one. A range that a kernel binds starts at a multiple
    of 256.
    """

    name: str
    buffer: str
    offset: Expr | None = None
    size: Expr | None = None
    kind: Literal["alias"] = "alias"


@dataclass(frozen=True)
class Copy:
    """Copies the first `size` bytes of one buffer to the start of another."""

    source: str
    destination: str
    size: Expr
    kind: Literal["copy"] = "copy"


@dataclass(frozen=True)
class Read:
    """Waits for the device, and names the integers or bools in a buffer."""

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
    # The buffer that it only carries over into a new one, which later steps update. A call that gives both
    # one tensor skips it.
    carries_over: str | None = None
    kind: Literal["dispatch"] = "dispatch"


@dataclass(frozen=True)
class Loop:
    name: str
    start: Expr
    stop: Expr
    body: tuple[Step, ...]
    kind: Literal["loop"] = "loop"


@dataclass(frozen=True)
class Break:
    """Leaves the innermost loop."""

    kind: Literal["break"] = "break"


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


Step = Let | Require | Allocate | Flag | Alias | Copy | Read | Dispatch | Loop | Break | Branch | Prefer


def all_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """Every step, including those in loops and on both sides of branches."""
    for step in steps:
        yield step
        yield from all_steps((*getattr(step, "body", ()), *getattr(step, "otherwise", ())))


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
class State:
    """A tensor that stays on the device from call to call. Entry points share the one of a name."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    buffer: str
    # The weight that it starts as. Without one it starts as zeros.
    initial: str | None = None


@dataclass(frozen=True)
class Plan:
    """The kernels and steps of one entry point.

    A buffer that is not an input, not state and not allocated by a step is the weight of that name.
    """

    compiled_for: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    kernels: tuple[Kernel, ...]
    sources: tuple[Source, ...]
    steps: tuple[Step, ...]
    state: tuple[State, ...] = ()
    # Whether it takes sizes to be equal that the model lets differ.
    has_assumptions: bool = False
    # The entry point whose calls it takes where an assumption fails. Callers do not see such a plan.
    loose_plan_of: str | None = None

    def with_inputs_as_state(self, names: Container[str]) -> Plan:
        """The plan in which these inputs, whose shapes are fixed, are state that starts as zeros."""
        kept = [port for port in self.inputs if port.name in names]
        state = [State(p.name, p.dtype, tuple(evaluate(n, {}) for n in p.shape), str(p.buffer)) for p in kept]
        inputs = tuple(port for port in self.inputs if port not in kept)
        return replace(self, inputs=inputs, state=(*self.state, *state))


# A plan, and its weights by buffer name.
Compiled = tuple[Plan, dict[str, np.ndarray]]
