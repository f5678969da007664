"""Checks that a plan which was read from a file is well formed. It does not look inside the kernels."""

from __future__ import annotations

import dataclasses
import struct
from collections.abc import Iterable, Sequence
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from targets.vulkan.plan.expression import evaluate
from targets.vulkan.plan.kernel import Kernel
from targets.vulkan.plan.steps import (
    Alias,
    Allocate,
    Branch,
    Dispatch,
    Flag,
    Let,
    Loop,
    Plan,
    Port,
    Prefer,
    Read,
    Require,
    Step,
    all_steps,
    numpy_dtype,
)

_SCALAR_BYTES = {"int32": 4, "uint32": 4, "float32": 4, "int64": 8, "uint64": 8, "float64": 8}
_LAUNCH_PARAMS = {f"{level}Idx.{axis}" for level in ("block", "thread") for axis in "xyz"}
_MAX_ARGUMENT_BYTES = 1 << 16
_SPIRV_MAGIC, _SPIRV_HEADER_WORDS, _FUNCTION_END = 0x07230203, 5, 56


def validate(plan: Plan, weights: Iterable[str]) -> None:
    """Raise a `ValueError` that names the plan's first fault, if it has one."""
    _check_record(plan)
    for kernel in plan.kernels:
        _check_kernel(kernel)
    given = [expr for port in plan.inputs for expr in (*port.shape, *port.numbers)]
    walk = _Walk(
        plan,
        {expr for expr in given if isinstance(expr, str)},
        {*weights, *(port.buffer for port in plan.inputs if port.buffer is not None)},
    )
    _need(len({port.name for port in plan.inputs}) == len(plan.inputs), "two inputs have one name")
    for port in plan.inputs:
        walk.check_port(port)
    walk.follow(plan.steps)
    for port in plan.outputs:
        walk.check_port(port)


def _need(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def _check_record(record: Any) -> None:
    for name, annotation in _annotations(type(record)).items():  # type: ignore[arg-type]
        if not _is_a(getattr(record, name), annotation):
            raise ValueError(f"the {name} of a {type(record).__name__.lower()} has a wrong type")


@cache
def _annotations(record: type) -> dict[str, Any]:
    return get_type_hints(record)


def _is_a(value: Any, annotation: Any) -> bool:
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if annotation is Any or origin is frozenset:
        return True
    if origin is Literal:
        return value in arguments
    if origin in (UnionType, Union):
        return any(_is_a(value, choice) for choice in arguments)
    if not isinstance(value, origin or annotation):
        return False
    if origin is tuple:
        items = arguments[:1] * len(value) if arguments[-1] is Ellipsis else arguments
        return len(items) == len(value) and all(map(_is_a, value, items))
    if dataclasses.is_dataclass(value):
        _check_record(value)
    return True


def _check_kernel(kernel: Kernel) -> None:
    about = f"the kernel {kernel.name}"
    _need(_is_whole_spirv(kernel.spirv), f"{about} is not a whole SPIR-V module")
    _need(min(kernel.workgroup_size) > 0, f"{about} has an empty workgroup")
    _need(_LAUNCH_PARAMS.issuperset(kernel.launch_params), f"{about} has an unknown launch parameter")
    _need(all(s.dtype in _SCALAR_BYTES for s in kernel.scalars), f"{about} has a scalar of an unknown type")
    places = [(scalar.offset, _SCALAR_BYTES[scalar.dtype]) for scalar in kernel.scalars]
    places += [(b.address_offset, 8) for b in kernel.bindings if b.address_offset is not None]
    _need(0 <= kernel.argument_bytes <= _MAX_ARGUMENT_BYTES, f"{about} has an impossible argument block")
    inside = all(0 <= offset <= kernel.argument_bytes - size for offset, size in places)
    _need(inside, f"{about} has an argument outside its block")
    scalars = {scalar.name for scalar in kernel.scalars}
    counted_by = _names_in(kernel.loop_iterations) | _names_in(kernel.work)
    _need(scalars >= counted_by, f"{about} counts its loops by a scalar that it lacks")
    for binding in kernel.bindings:
        _check_dtype(binding.dtype)


def _is_whole_spirv(spirv: bytes) -> bool:
    if len(spirv) % 4 or not spirv.startswith(struct.pack("<I", _SPIRV_MAGIC)):
        return False
    return len(spirv) > 4 * _SPIRV_HEADER_WORDS and spirv.endswith(struct.pack("<HH", _FUNCTION_END, 1))


@dataclasses.dataclass
class _Walk:
    """Follows the steps, and knows the values and the buffers that those so far have named."""

    plan: Plan
    values: set[str]
    buffers: set[str]

    def check_port(self, port: Port) -> None:
        _check_dtype(port.dtype)
        self._use([*port.shape, *port.numbers], [] if port.buffer is None else [port.buffer])
        for size in port.shape:
            _need(
                not isinstance(size, float) and not (isinstance(size, int) and size < 0),
                f"{port} is no shape",
            )

    def follow(self, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case Let():
                    self._use([step.value])
                    self.values.add(step.name)
                case Require():
                    self._use([step.left, step.right])
                case Allocate():
                    self._use([step.size])
                    _need(not isinstance(step.size, float), f"the size of {step.buffer!r} is no integer")
                    self.buffers.add(step.buffer)
                case Flag():
                    self.buffers.add(step.buffer)
                case Alias():
                    self._use([], [step.buffer])
                    self.buffers.add(step.name)
                case Read():
                    _check_dtype(step.dtype)
                    self._use([], [step.buffer])
                    self.values.update(step.names)
                case Dispatch():
                    self._check_dispatch(step)
                case Loop():
                    self._use([step.start, step.stop])
                    _need(not any(isinstance(s, Read) for s in all_steps(step.body)), "a read is in a loop")
                    self.values.add(step.name)
                    self.follow(step.body)
                case Branch():
                    self._use([step.condition])
                    self.follow([*step.body, *step.otherwise])
                case Prefer():
                    self.follow([*step.body, *step.otherwise])

    def _check_dispatch(self, step: Dispatch) -> None:
        _need(0 <= step.kernel < len(self.plan.kernels), f"there is no kernel {step.kernel}")
        _need(0 <= step.source < len(self.plan.sources), f"there is no source {step.source}")
        kernel = self.plan.kernels[step.kernel]
        takes = len(kernel.bindings), len(kernel.scalars) + len(kernel.launch_params)
        _need(
            (len(step.buffers), len(step.numbers)) == takes,
            f"the kernel {kernel.name} is given a wrong count of arguments",
        )
        self._use(step.numbers, step.buffers)

    def _use(self, exprs: Iterable[Any], buffers: Iterable[str] = ()) -> None:
        for name in (name for expr in exprs for name in _names_in(expr)):
            _need(name in self.values, f"nothing defines the value {name!r}")
        for name in buffers:
            _need(name in self.buffers, f"nothing defines the buffer {name!r}")


def _check_dtype(name: str) -> None:
    """Require a numeric dtype. A tensor of objects would have the device write Python's pointers."""
    try:
        dtype = numpy_dtype(name)
    except (TypeError, SyntaxError):
        dtype = None
    is_number = dtype is not None and (dtype.kind in "biuf" or name.startswith(("bfloat", "float8")))
    _need(is_number and str(dtype) == name, f"{name!r} is no type of a tensor")


def _names_in(expr: Any) -> set[str]:
    """The names that an expression reads. Its operators are evaluated on ones, to check that they exist."""
    if not isinstance(expr, tuple):
        _need(isinstance(expr, str | int | float), f"{expr!r:.60} is no expression")
        return {expr} if isinstance(expr, str) else set()
    try:
        evaluate((expr[0], *[1] * len(expr[1:])), {})
    except (LookupError, TypeError):
        raise ValueError(f"{expr!r:.60} is no expression") from None
    return set().union(*map(_names_in, expr[1:]))
