"""Translates TIR expressions to tuples of scalars, without branches."""

from __future__ import annotations

from collections.abc import Callable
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
from targets.vulkan.compiler.spirv.translator.memo import Closure, Closures, Lanes, Slot
from targets.vulkan.compiler.spirv.translator.memory import Memory, barrier
from targets.vulkan.compiler.spirv.translator.subgroups import REDUCTIONS, Subgroups
from targets.vulkan.compiler.spirv.translator.sums import SUMMED, Sum, evaluated, linear_combination
from targets.vulkan.compiler.spirv.writer.builder import Builder
from targets.vulkan.compiler.spirv.writer.grammar import MatrixUse, Scope
from targets.vulkan.compiler.spirv.writer.module import bits_of
from targets.vulkan.compiler.spirv.writer.values import SpirvValue
from targets.vulkan.device.info import MmaShape
from targets.vulkan.errors import UnsupportedError

# These calls only tell TVM something about their first argument.
_HINTS = ("likely", "tvm_thread_invariant", "ignore_loop_partition", "opaque")
# Gives the memory behind a flat buffer, and the position there of each scalar accessed.
Locate = Callable[[], tuple[Memory, list[Sum]]]


class Expressions:
    """Evaluates expressions under the variables and buffers bound so far.

    Both sides of a condition are computed. The side not taken is harmless, because its loads are
    redirected to element 0 and no operation traps.
    """

    def __init__(self, builder: Builder, interface: Interface) -> None:
        self._builder, self._interface = builder, interface
        self.allocations: dict[tirx.Var, Memory] = {}
        self.subgroups = Subgroups(builder, interface)
        self.fragments = Fragments(builder)
        self._guard: SpirvValue | None = None
        self._shared = Closures(builder)
        # By address, because literals of different types compare equal, and variables compare slowly.
        self._buffers: dict[int, tuple[Memory, int]] = {}
        self._slots: dict[int, Slot] = {}
        self._closures: dict[int, Closure] = {}
        self._readers: dict[type, Callable[[Any], Closure]] = {
            **dict.fromkeys(BINARY, self._binary),
            **dict.fromkeys((tirx.IntImm, tirx.FloatImm), self._number),
            **dict.fromkeys((tirx.Not, tirx.BitwiseNot), self._invert),
            **dict.fromkeys((tirx.And, tirx.Or), self._logical),
            tirx.Var: lambda variable: Closure.of_variable(self.slot(variable)),
            tirx.Cast: self._conversion,
            tirx.Select: lambda e: self._choice(e.condition, e.true_value, e.false_value),
            tirx.Broadcast: self._broadcast,
            tirx.Ramp: self._ramp,
            tirx.Shuffle: self._shuffle,
            tirx.Let: self._let,
            tvm.ir.TensorLoad: self._load,
            tvm.ir.Call: self._call,
        }
        # The calls that have effects or depend on other threads, by name. Each takes the call's arguments.
        self._effects: dict[str, Callable[..., Lanes]] = {
            **{name: partial(self._reduce, name) for name in REDUCTIONS},
            **{name: partial(self._on_fragments, *entry) for name, entry in self._fragment_calls().items()},
            "atomic_add": lambda address, amount: (self._atomic_add(address, amount),),
            "shuffle_xor": lambda value, mask: (self.subgroups.shuffle_xor(self.scalar(value), int(mask)),),
            "subgroup_barrier": partial(_for_effect, barrier, builder, scope=Scope.Subgroup),
            "prefetch_from_here": partial(_for_effect, builder.prefetch),
        }

    def slot(self, variable: tirx.Var) -> Slot:
        if (address := variable.__chandle__()) not in self._slots:
            self._slots[address] = Slot()
        return self._slots[address]

    def is_computable(self, expr: tvm.ir.Expr) -> bool:
        """Whether all its variables are bound."""
        slots = self.closure(expr).slots
        if slots is None:
            slots = tuple(map(self.slot, filter(tvm.ir.is_prim_var, tirx.analysis.undefined_vars(expr))))
        return all(hasattr(slot, "lanes") for slot in slots)

    def closure(self, expr: tvm.ir.Expr) -> Closure:
        address = expr.__chandle__()
        if (found := self._closures.get(address)) is None:
            if (read := self._readers.get(type(expr))) is None:
                raise UnsupportedError(f"the expression {expr} ({type(expr).__name__}) has no Vulkan form.")
            found = self._closures[address] = read(expr)
        return found

    def scalar(self, expr: tvm.ir.Expr) -> SpirvValue:
        (lane,) = self.closure(expr).evaluate()
        return evaluated(lane)

    def locator(self, buffer: tirx.Var, index: tvm.ir.Expr) -> Locate:
        lanes, address = self.closure(index).evaluate, buffer.__chandle__()

        def locate() -> tuple[Memory, list[Sum]]:
            if address not in self._buffers:
                self._buffers[address] = self._memory_of(buffer)
            memory, width = self._buffers[address]
            starts = [
                lane if type(lane) is Sum and lane.is_int32 else Sum.of(cast_lane(lane, "int32"))
                for lane in lanes()
            ]
            if width == 1:
                return memory, starts
            return memory, [start * width + lane for start in starts for lane in range(width)]

        return locate

    def _memory_of(self, buffer: tirx.Var) -> tuple[Memory, int]:
        """The memory behind a buffer, and the scalars in each of the buffer's elements."""
        root, (dtype, width) = self._interface.root(buffer), element_type(buffer.ty.dtype)
        memory = self.allocations.get(root) or self._interface.tensor(root, dtype)
        if memory.dtype != dtype and bits_of(memory.dtype) != bits_of(dtype):
            raise UnsupportedError(
                f"the buffer {root.name} is used both as {memory.dtype} and as {dtype}. Use two buffers."
            )
        return memory, width

    def _load(self, load: tvm.ir.TensorLoad) -> Closure:
        locate = self.locator(load.source, *load.indices)
        dtype = element_type(load.ty)[0]

        def evaluate() -> Lanes:
            memory, positions = locate()
            return tuple([retyped(memory.load(at, self._guard), memory.dtype, dtype) for at in positions])

        return Closure(evaluate)

    def _conversion(self, expr: tirx.Cast) -> Closure:
        value = self.closure(expr.value)
        dtype = element_type(expr.ty)[0]
        return self._shared.pure(
            (tirx.Cast, dtype), [value], lambda: tuple([cast_lane(lane, dtype) for lane in value.evaluate()])
        )

    def _number(self, literal: tirx.IntImm | tirx.FloatImm) -> Closure:
        return self._constant(str(literal.ty), literal.value)

    def _constant(self, dtype: str, value: float) -> Closure:
        def evaluate() -> Lanes:
            if dtype in SUMMED:
                return (Sum(self._builder, dtype, {}, int(value)),)
            return (number(self._builder, dtype, value),)

        # By repr, since 0.0 == -0.0 and NaN != NaN.
        return self._shared.pure((dtype, repr(value)), [], evaluate)

    def _binary(self, expr: Any) -> Closure:
        kind, a, b = type(expr), expr.a, expr.b
        dtype, width = element_type(expr.ty)
        if dtype in SUMMED and width == 1 and _is_linear(kind, b):
            return self._sum(expr, dtype)
        if kind is tirx.Add and dtype == "float32":
            # CPU drivers use fused multiply-adds only where the SPIR-V asks for them.
            for product, addend in ((b, a), (a, b)):
                if type(product) is tirx.Mul:
                    return self._multiply_add(*map(self.closure, (product.a, product.b, addend)))
        operation = binary_operation(kind, dtype)
        operands = self.closure(a), self.closure(b)
        left, right = (operand.evaluate for operand in operands)
        if kind is tirx.Sub and type(b) is tvm.ir.Call and _callee(b)[0] == "opaque":
            return self._shared.pure("exact", operands, lambda: self._exactly(operation, left(), right()))
        return self._shared.pure(kind, operands, lambda: tuple(map(operation, left(), right())))

    def _sum(self, expr: tvm.ir.Expr, dtype: str) -> Closure:
        """A tree of sums and of products with constants, which is evaluated in one step."""
        terms: list[Closure] = []
        factors: list[int] = []
        offset = 0
        pending = [(expr, 1)]
        while pending:
            part, factor = pending.pop()
            if (kind := type(part)) is tirx.IntImm:
                offset += part.value * factor
            elif kind not in BINARY or not _is_linear(kind, b := part.b):
                terms.append(self.closure(part))
                factors.append(factor)
            elif kind is tirx.Mul:
                pending.append((part.a, factor * b.value))
            else:
                pending += [(b, factor if kind is tirx.Add else -factor), (part.a, factor)]
        scaled = [(term.evaluate, factor) for term, factor in zip(terms, factors, strict=True)]
        evaluate = partial(linear_combination, self._builder, dtype, scaled, offset)
        return self._shared.pure((Sum, dtype, offset, *factors), terms, evaluate)

    def _multiply_add(self, *operands: Closure) -> Closure:
        a, b, addend = (operand.evaluate for operand in operands)
        return self._shared.pure("fma", operands, lambda: tuple(map(multiply_add, a(), b(), addend())))

    def _exactly(self, operation: Callable[..., Any], left: Lanes, right: Lanes) -> Lanes:
        """Apply the operation without reassociation.

        Drivers would cancel `(x + y) - y`, with which models round.
        """
        with self._builder.exact():
            return tuple(map(operation, left, right))

    def _invert(self, expr: tirx.Not | tirx.BitwiseNot) -> Closure:
        operand = self.closure(expr.a)
        dtype = element_type(expr.ty)[0]
        return self._shared.pure(
            tirx.Not, [operand], lambda: tuple([narrowed(~value, dtype) for value in values_of(operand)])
        )

    def _guarded(self, closure: Closure, flags: list[SpirvValue], wanted: bool) -> list[SpirvValue]:
        """Evaluate an expression that counts only where the flags are as wanted."""
        if closure.slots is not None or len(flags) > 1:
            return values_of(closure)
        outer, condition = self._guard, flags[0] if wanted else ~flags[0]
        self._guard = condition if outer is None else outer & condition
        values = values_of(closure)
        self._guard = outer
        return values

    def _logical(self, expr: tirx.And | tirx.Or) -> Closure:
        is_and = type(expr) is tirx.And
        left, right = self.closure(expr.a), self.closure(expr.b)

        def evaluate() -> Lanes:
            first = values_of(left)
            second = self._guarded(right, first, is_and)
            return tuple([a & b if is_and else a | b for a, b in zip(first, second, strict=True)])

        return self._shared.pure(type(expr), [left, right], evaluate)

    def _choice(self, *parts: tvm.ir.Expr) -> Closure:
        condition, then, otherwise = operands = list(map(self.closure, parts))

        def evaluate() -> Lanes:
            flags = values_of(condition)
            if len(flags) == 1 and flags[0].known is not None:
                return (then if flags[0].known else otherwise).evaluate()
            chosen = self._guarded(then, flags, True)
            others = self._guarded(otherwise, flags, False)
            flags *= len(chosen) // len(flags)
            return tuple([a.where(flag, b) for flag, a, b in zip(flags, chosen, others, strict=True)])

        return self._shared.pure(tirx.Select, operands, evaluate)

    def _broadcast(self, expr: tirx.Broadcast) -> Closure:
        value, count = self.closure(expr.value), int(expr.lanes)
        return self._shared.pure((tirx.Broadcast, count), [value], lambda: value.evaluate() * count)

    def _ramp(self, ramp: tirx.Ramp) -> Closure:
        operands = self.closure(ramp.base), self.closure(ramp.stride)
        dtype, steps = str(ramp.base.ty), range(int(ramp.lanes))

        def evaluate() -> Lanes:
            (base,), (stride,) = (operand.evaluate() for operand in operands)
            if dtype in SUMMED:
                return tuple([Sum.of(base) + Sum.of(stride) * step for step in steps])
            return tuple(narrowed(evaluated(base) + evaluated(stride) * step, dtype) for step in steps)

        return self._shared.pure((tirx.Ramp, steps), operands, evaluate)

    def _shuffle(self, shuffle: tirx.Shuffle) -> Closure:
        vectors, indices = list(map(self.closure, shuffle.vectors)), list(map(self.closure, shuffle.indices))

        def evaluate() -> Lanes:
            joined = [lane for part in vectors for lane in part.evaluate()]
            return tuple(joined[values_of(index)[0].known] for index in indices)

        return self._shared.pure((tirx.Shuffle, len(vectors)), [*vectors, *indices], evaluate)

    def _let(self, let: tirx.Let) -> Closure:
        value = self.closure(let.value)
        if value.slots is not None:
            # TVM gives each floor division variables of its own. Without them the equal ones are shared.
            self._closures[let.var.__chandle__()] = value
            return self.closure(let.body)
        slot, body = self.slot(let.var), self.closure(let.body)

        def evaluate() -> Lanes:
            slot.set(value.evaluate())
            return body.evaluate()

        return Closure(evaluate)

    def _call(self, call: tvm.ir.Call) -> Closure:
        name, arguments = _callee(call)
        if name in _HINTS:
            return self.closure(arguments[0])
        if name == "if_then_else":
            return self._choice(*arguments)
        if name == "never":
            return self._constant("bool", False)
        if name in self._effects:
            return Closure(partial(self._effects[name], *arguments))
        return self._intrinsic(call, name, arguments)

    def _intrinsic(self, call: tvm.ir.Call, name: str, arguments: list[Any]) -> Closure:
        dtype, width = element_type(call.ty)
        argument_dtype, argument_width = element_type(arguments[0].ty) if arguments else ("nothing", width)
        if argument_width != width:
            raise UnsupportedError(f"'{name}' from {arguments[0].ty} to {call.ty} has no Vulkan form.")
        operands = list(map(self.closure, arguments))

        def evaluate() -> Lanes:
            columns = list(map(values_of, operands))
            return tuple(
                call_intrinsic(name, [column[lane] for column in columns], argument_dtype, dtype)
                for lane in range(width)
            )

        return Closure(evaluate)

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
        memory, positions = self.locator(address.args[0].source, *address.args[0].indices)()
        assert isinstance(memory, Shared)
        return Place(memory, positions[0], stride.value, bool(is_column_major.value))

    def _atomic_add(self, address: tvm.ir.Expr, amount: tvm.ir.Expr) -> SpirvValue:
        if op_name(address) != "tirx.address_of":
            raise UnsupportedError("atomic_add takes T.address_of(buffer[index]) as its first argument.")
        memory, (position,) = self.locator(address.args[0].source, *address.args[0].indices)()
        value = self.scalar(amount)
        if self._guard is not None:
            position = Sum.of(position.value().where(self._guard, 0))
            value = value.where(self._guard, 0)
        return memory.atomic_add(position, value)


def values_of(closure: Closure) -> list[SpirvValue]:
    return [lane.value() if isinstance(lane, Sum) else lane for lane in closure.evaluate()]


def _is_linear(kind: type, right: tvm.ir.Expr) -> bool:
    return kind in (tirx.Add, tirx.Sub) or (kind is tirx.Mul and type(right) is tirx.IntImm)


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
