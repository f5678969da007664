"""Translates TIR expressions to tuples of scalars, without branches."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import tvm
from tvm import tirx

from relax_passes.ir.exprs import op_name
from targets.vulkan.compiler.spirv.emulation.conversions import narrowed, number, reinterpreted
from targets.vulkan.compiler.spirv.translator.allocations import Shared
from targets.vulkan.compiler.spirv.translator.arithmetic import (
    BINARY,
    binary_operation,
    cast_lane,
    multiply_add,
)
from targets.vulkan.compiler.spirv.translator.fragments import Fragments, FragmentVariable, Place
from targets.vulkan.compiler.spirv.translator.interface import Interface, element_type
from targets.vulkan.compiler.spirv.translator.intrinsics import call_intrinsic
from targets.vulkan.compiler.spirv.translator.memo import Evaluate, Lanes, Variables
from targets.vulkan.compiler.spirv.translator.memory import Memory, barrier
from targets.vulkan.compiler.spirv.translator.subgroups import REDUCTIONS, Subgroups
from targets.vulkan.compiler.spirv.translator.sums import SUMMED, Sum, evaluated
from targets.vulkan.compiler.spirv.writer.builder import Builder
from targets.vulkan.compiler.spirv.writer.grammar import MatrixUse, Scope
from targets.vulkan.compiler.spirv.writer.module import bits_of
from targets.vulkan.compiler.spirv.writer.values import SpirvValue
from targets.vulkan.device.info import MmaShape
from targets.vulkan.errors import UnsupportedError

# These calls only tell TVM something about their first argument.
_HINTS = ("likely", "tvm_thread_invariant", "ignore_loop_partition", "opaque")


class Expressions:
    """Evaluates expressions under the variables and buffers bound so far.

    Both sides of a condition are computed. The side not taken is harmless, because its loads are
    redirected to element 0 and no operation traps.
    """

    def __init__(self, builder: Builder, interface: Interface) -> None:
        self._builder, self._interface = builder, interface
        self.variables = Variables(builder)
        self.allocations: dict[tirx.Var, Memory] = {}
        self.subgroups = Subgroups(builder, interface)
        self.fragments = Fragments(builder)
        self._guard: SpirvValue | None = None
        # By address, because literals of different types compare equal, and variables compare slowly.
        self._buffers: dict[int, tuple[Memory, int]] = {}
        self._prepared: dict[int, Evaluate] = {}
        # The commonest nodes are read once, into a closure, since reading TVM's objects takes most of the
        # time.
        self._preparers: dict[type, Callable[[Any], Evaluate]] = {
            **dict.fromkeys(BINARY, self._binary),
            tirx.Cast: self._conversion,
            tvm.ir.TensorLoad: self._load,
            tvm.ir.Call: self._call,
        }
        self._handlers: dict[type, Callable[[Any], Lanes]] = {
            **dict.fromkeys((tirx.IntImm, tirx.FloatImm), self._number),
            **dict.fromkeys((tirx.Not, tirx.BitwiseNot), self._invert),
            **dict.fromkeys((tirx.And, tirx.Or), self._logical),
            tirx.Select: lambda e: self._choose(e.condition, e.true_value, e.false_value),
            tirx.Broadcast: lambda e: self.lanes(e.value) * int(e.lanes),
            tirx.Ramp: self._ramp,
            tirx.Shuffle: self._shuffle,
            tirx.Let: self._let,
        }
        # The calls that are not plain functions of scalars, by name. Each handler takes the call's arguments.
        self._calls: dict[str, Callable[..., Lanes]] = {
            **dict.fromkeys(_HINTS, lambda value, *_: self.lanes(value)),
            **{name: partial(self._reduce, name) for name in REDUCTIONS},
            **{name: partial(self._on_fragments, *entry) for name, entry in self._fragment_calls().items()},
            "if_then_else": self._choose,
            "never": lambda *_: (number(builder, "bool", False),),
            "atomic_add": lambda address, amount: (self._atomic_add(address, amount),),
            "shuffle_xor": lambda value, mask: (self.subgroups.shuffle_xor(self.scalar(value), int(mask)),),
            "subgroup_barrier": partial(_for_effect, barrier, builder, scope=Scope.Subgroup),
            "prefetch_from_here": partial(_for_effect, builder.prefetch),
        }

    def lanes(self, expr: tvm.ir.Expr) -> Lanes:
        return self._prepare(expr)()

    def _prepare(self, expr: tvm.ir.Expr) -> Evaluate:
        if (prepared := self._prepared.get(expr.__chandle__())) is not None:
            return prepared
        kind = type(expr)
        if kind is tirx.Var:
            prepared = partial(getattr, self.variables.slot(expr), "lanes")
        elif kind is tirx.IntImm and str(expr.ty) in SUMMED:
            prepared = partial(tuple, (Sum(self._builder, str(expr.ty), {}, expr.value),))
        elif kind in self._preparers:
            prepared = self.variables.memoized(expr, self._preparers[kind](expr))
        elif kind in self._handlers:
            prepared = self.variables.memoized(expr, partial(self._handlers[kind], expr))
        else:
            raise UnsupportedError(f"the expression {expr} ({kind.__name__}) has no Vulkan form.")
        self._prepared[expr.__chandle__()] = prepared
        return prepared

    def values(self, expr: tvm.ir.Expr) -> list[SpirvValue]:
        return [evaluated(lane) for lane in self.lanes(expr)]

    def scalar(self, expr: tvm.ir.Expr) -> SpirvValue:
        (value,) = self.values(expr)
        return value

    def locate(self, buffer: tirx.Var, index: tvm.ir.Expr) -> tuple[Memory, list[Sum]]:
        """The memory behind a flat buffer, and the position there of each scalar accessed."""
        if (address := buffer.__chandle__()) not in self._buffers:
            self._buffers[address] = self._memory_of(buffer)
        memory, width = self._buffers[address]
        starts = [Sum.of(cast_lane(lane, "int32")) for lane in self.lanes(index)]
        if width == 1:
            return memory, starts
        return memory, [start * width + lane for start in starts for lane in range(width)]

    def _memory_of(self, buffer: tirx.Var) -> tuple[Memory, int]:
        """The memory behind a buffer, and the scalars in each of the buffer's elements."""
        root, (dtype, width) = self._interface.root(buffer), element_type(buffer.ty.dtype)
        memory = self.allocations.get(root) or self._interface.tensor(root, dtype)
        if memory.dtype != dtype and bits_of(memory.dtype) != bits_of(dtype):
            raise UnsupportedError(
                f"the buffer {root.name} is used both as {memory.dtype} and as {dtype}. Use two buffers."
            )
        return memory, width

    def _load(self, load: tvm.ir.TensorLoad) -> Evaluate:
        buffer = load.source
        (index,) = load.indices
        dtype = element_type(load.ty)[0]

        def evaluate() -> Lanes:
            memory, positions = self.locate(buffer, index)
            return tuple(retyped(memory.load(at, self._guard), memory.dtype, dtype) for at in positions)

        return evaluate

    def _conversion(self, expr: tirx.Cast) -> Evaluate:
        value = self._prepare(expr.value)
        dtype = element_type(expr.ty)[0]
        return lambda: tuple(cast_lane(lane, dtype) for lane in value())

    def _number(self, literal: tirx.IntImm | tirx.FloatImm) -> Lanes:
        return (number(self._builder, str(literal.ty), literal.value),)

    def _binary(self, expr: Any) -> Evaluate:
        kind = type(expr)
        dtype = element_type(expr.ty)[0]
        if kind is tirx.Add and dtype == "float32":
            # CPU drivers use fused multiply-adds only where the SPIR-V asks for them.
            for product, addend in ((expr.b, expr.a), (expr.a, expr.b)):
                if isinstance(product, tirx.Mul):
                    parts = list(map(self._prepare, (product.a, product.b, addend)))
                    return lambda: tuple(map(multiply_add, *(part() for part in parts)))
        operation = binary_operation(kind, dtype)
        left = self._prepare(expr.a)
        right = self._prepare(expr.b)
        if kind is tirx.Sub and isinstance(expr.b, tvm.ir.Call) and _callee(expr.b)[0] == "opaque":
            return lambda: self._exactly(operation, left(), right())
        return lambda: tuple(map(operation, left(), right()))

    def _exactly(self, operation: Callable[..., Any], left: Lanes, right: Lanes) -> Lanes:
        """Apply the operation without reassociation.

        Drivers would cancel `(x + y) - y`, with which models round.
        """
        with self._builder.exact():
            return tuple(map(operation, left, right))

    def _invert(self, expr: tirx.Not | tirx.BitwiseNot) -> Lanes:
        return tuple(narrowed(~value, element_type(expr.ty)[0]) for value in self.values(expr.a))

    @contextmanager
    def _only_if(self, condition: list[SpirvValue]) -> Iterator[None]:
        outer = self._guard
        if len(condition) == 1:
            self._guard = condition[0] if outer is None else outer & condition[0]
        yield
        self._guard = outer

    def _logical(self, expr: tirx.And | tirx.Or) -> Lanes:
        is_and = isinstance(expr, tirx.And)
        first = self.values(expr.a)
        with self._only_if(first if is_and else [~value for value in first]):
            second = self.values(expr.b)
        return tuple(a & b if is_and else a | b for a, b in zip(first, second, strict=True))

    def _choose(self, condition: tvm.ir.Expr, then: tvm.ir.Expr, otherwise: tvm.ir.Expr) -> Lanes:
        flags = self.values(condition)
        if len(flags) == 1 and flags[0].known is not None:
            return self.lanes(then if flags[0].known else otherwise)
        with self._only_if(flags):
            chosen = self.values(then)
        with self._only_if([~flag for flag in flags]):
            others = self.values(otherwise)
        flags *= len(chosen) // len(flags)
        return tuple(a.where(flag, b) for flag, a, b in zip(flags, chosen, others, strict=True))

    def _ramp(self, ramp: tirx.Ramp) -> Lanes:
        (base,) = self.lanes(ramp.base)
        (stride,) = self.lanes(ramp.stride)
        dtype = str(ramp.base.ty)
        steps = range(int(ramp.lanes))
        if dtype in SUMMED:
            return tuple(Sum.of(base) + Sum.of(stride) * step for step in steps)
        return tuple(narrowed(evaluated(base) + evaluated(stride) * step, dtype) for step in steps)

    def _shuffle(self, shuffle: tirx.Shuffle) -> Lanes:
        joined = [lane for part in shuffle.vectors for lane in self.lanes(part)]
        return tuple(joined[self.scalar(index).known] for index in shuffle.indices)

    def _let(self, let: tirx.Let) -> Lanes:
        self.variables[let.var] = self.lanes(let.value)
        return self.lanes(let.body)

    def _call(self, call: tvm.ir.Call) -> Evaluate:
        name, arguments = _callee(call)
        if name in self._calls:
            return partial(self._calls[name], *arguments)
        return partial(self._intrinsic, call, name, arguments)

    def _intrinsic(self, call: tvm.ir.Call, name: str, arguments: list[Any]) -> Lanes:
        dtype, width = element_type(call.ty)
        argument_dtype, argument_width = element_type(arguments[0].ty) if arguments else ("nothing", width)
        if argument_width != width:
            raise UnsupportedError(f"'{name}' from {arguments[0].ty} to {call.ty} has no Vulkan form.")
        columns = [self.values(argument) for argument in arguments]
        return tuple(
            call_intrinsic(name, [column[lane] for column in columns], argument_dtype, dtype)
            for lane in range(width)
        )

    def _reduce(self, name: str, value: tvm.ir.Expr) -> Lanes:
        return (self.subgroups.reduce(name, self.scalar(value)),)

    def _fragment_calls(self) -> dict[str, tuple[int, Callable[..., SpirvValue | None]]]:
        """For each tensor core operation: its number of fragments, and its handler."""
        fragments = self.fragments
        return {
            "fragment_fill": (1, lambda fragment, value: fragments.fill(fragment, self.scalar(value))),
            "fragment_load": (1, lambda fragment, *place: fragments.load(fragment, self._place(*place))),
            "fragment_store": (1, lambda fragment, *place: fragments.store(fragment, self._place(*place))),
            "fragment_mma": (3, fragments.mma),
            "fragment_map": (1, lambda fragment, value: fragments.map(fragment, lambda: self.scalar(value))),
            "fragment_element": (1, fragments.element),
        }

    def _on_fragments(
        self, count: int, operation: Callable[..., SpirvValue | None], *arguments: Any
    ) -> Lanes:
        """Run a tensor core operation.

        The arguments are the shape, then each fragment's use, name and number, then the operands.
        """
        shape = MmaShape(*(argument.value for argument in arguments[:6]))
        rest = list(arguments[6:])
        fragments = []
        for _ in range(count):
            use, array, number, *rest = rest
            fragments.append(
                FragmentVariable(shape, MatrixUse[use.value], array.value, self.scalar(number).known)
            )
        result = operation(*fragments, *rest)
        return () if result is None else (result,)

    def _place(self, address: tvm.ir.Call, stride: tirx.IntImm, is_column_major: tirx.IntImm) -> Place:
        memory, positions = self.locate(address.args[0].source, *address.args[0].indices)
        assert isinstance(memory, Shared)
        return Place(memory, positions[0], stride.value, bool(is_column_major.value))

    def _atomic_add(self, address: tvm.ir.Expr, amount: tvm.ir.Expr) -> SpirvValue:
        if op_name(address) != "tirx.address_of":
            raise UnsupportedError("atomic_add takes T.address_of(buffer[index]) as its first argument.")
        memory, (position,) = self.locate(address.args[0].source, *address.args[0].indices)
        value = self.scalar(amount)
        if self._guard is not None:
            position = Sum.of(position.value().where(self._guard, 0))
            value = value.where(self._guard, 0)
        return memory.atomic_add(position, value)


def _callee(call: tvm.ir.Call) -> tuple[str, list[Any]]:
    """The name of the intrinsic or the external function, and its arguments."""
    if not isinstance(call.op, tvm.ir.Op):
        raise UnsupportedError(
            f"a kernel cannot call the function {call.op}. Apply tirx.transform.InlinePrivateFunctions."
        )
    name = call.op.name.rpartition(".")[2]
    arguments = list(call.args)
    if name in ("call_pure_extern", "call_extern"):
        name = arguments.pop(0).value
    return name, arguments


def _for_effect(emit: Callable[..., None], *arguments: Any, **options: Any) -> Lanes:
    emit(*arguments, **options)
    return ()


def retyped(value: SpirvValue, stored: str, wanted: str) -> SpirvValue:
    """Reinterpret a value as the wanted type.

    TVM reuses one allocation for several types of the same width.
    """
    return value if stored == wanted else reinterpreted(value, wanted)
