"""TIR statements to a SPIR-V function, and the finished kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import tvm
from tvm import tirx

from relax_passes.ir.exprs import op_name
from relax_passes.ir.search import contains
from targets.vulkan.compiler.spirv.emulation.conversions import cast
from targets.vulkan.compiler.spirv.translator.allocations import Local, Shared
from targets.vulkan.compiler.spirv.translator.expressions import Expressions, retyped, values_of
from targets.vulkan.compiler.spirv.translator.interface import Interface, element_type
from targets.vulkan.compiler.spirv.translator.iterations import loop_iterations, work
from targets.vulkan.compiler.spirv.translator.lockstep import separate_reads_from_writes
from targets.vulkan.compiler.spirv.translator.memory import barrier
from targets.vulkan.compiler.spirv.translator.sums import SUMMED, Sum
from targets.vulkan.compiler.spirv.writer.builder import Builder, Ref
from targets.vulkan.compiler.spirv.writer.grammar import Op
from targets.vulkan.compiler.spirv.writer.module import Module
from targets.vulkan.compiler.spirv.writer.values import Native, SpirvValue
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.errors import UnsupportedError
from targets.vulkan.plan.kernel import Kernel
from targets.vulkan.runtime import check_fits

_JUMPS = ("tirx.break_loop", "tirx.continue_loop", "tirx.thread_return")
# Drivers that unroll longer loops keep their loads for later loops, and run out of registers.
_MAX_DRIVER_UNROLLING = 16
# Emits a statement that has been read out of TVM's objects. Those are slow, and unrolling repeats it.
_Action = Callable[[], None]


def emit(name: str, func: tirx.PrimFunc, device: DeviceInfo, pages: Sequence[int] = ()) -> Kernel:
    """Compile one device function, as `target.build.vulkan` receives it. `pages` is as for `Interface`."""
    try:
        kernel = _Statements(separate_reads_from_writes(func), device, pages).compile(name)
        check_fits(kernel, device)
    except UnsupportedError as error:
        raise UnsupportedError(f"Cannot build the kernel '{name}': {error}") from None
    return kernel


def _has_jumps(body: tirx.Stmt) -> bool:
    kinds = (tvm.ir.Call, tirx.Break, tirx.Continue, tirx.Return)
    return contains(body, kinds, lambda node: not isinstance(node, tvm.ir.Call) or op_name(node) in _JUMPS)


def _prefetches(body: tirx.Stmt) -> bool:
    return contains(body, tvm.ir.StringImm, lambda name: name.value == "prefetch_from_here")


def _are_consecutive(positions: Sequence[Sum]) -> bool:
    distances = [position + positions[0] * -1 for position in positions[1:]]
    return all(not distance.terms and distance.offset == lane for lane, distance in enumerate(distances, 1))


class _Statements:
    def __init__(self, func: tirx.PrimFunc, device: DeviceInfo, pages: Sequence[int]) -> None:
        self._func = func
        self._builder = builder = Builder(Module(device))
        self._interface = interface = Interface(builder, func, pages)
        self._expressions = Expressions(builder, interface)
        for param, value in zip(interface.scalar_params, interface.scalar_values, strict=True):
            self._expressions.slot(param).set((value,))
        self._actions: dict[int, _Action] = {}
        self._may_unroll = not _has_jumps(func.body)
        builder.is_divergent = not self._may_unroll
        self._readers: dict[type, Callable[[Any], _Action]] = {
            tirx.SeqStmt: self._sequence,
            tirx.Bind: self._bind,
            tirx.BufferStore: self._store,
            tirx.For: self._for,
        }
        # The rarer statements are read each time.
        self._handlers: dict[type, Callable[[Any], None]] = {
            tirx.AttrStmt: self._attribute,
            tirx.AllocBuffer: lambda allocation: self._allocate(allocation.buffer, allocation.buffer),
            tirx.DeclBuffer: self._declare,
            tirx.IfThenElse: self._branch,
            tirx.While: self._while,
            tirx.Evaluate: self._evaluate,
            tirx.Break: lambda _: builder.break_loop(),
            tirx.Continue: lambda _: builder.continue_loop(),
            tirx.Return: lambda _: builder.return_early(),
        }

    def compile(self, name: str) -> Kernel:
        interface, module = self._interface, self._builder.module
        self._run(self._func.body)
        subgroups, shape = self._expressions.subgroups, self._expressions.fragments.shape
        allocations = [*self._expressions.allocations.values(), *subgroups.scratch]
        for allocation in allocations:
            if isinstance(allocation, Local):
                allocation.finish()
        bindings = interface.finish()
        spirv = module.assemble(self._builder.finish(), interface.workgroup_size)
        names = dict(zip(interface.scalar_params, (s.name for s in interface.scalars), strict=True))
        return Kernel(
            name=name,
            spirv=spirv,
            bindings=bindings,
            scalars=interface.scalars,
            launch_params=tuple(map(str, self._func.attrs.get("tirx.kernel_launch_params", ()))),
            workgroup_size=interface.workgroup_size,
            shared_bytes=sum(memory.nbytes for memory in allocations if isinstance(memory, Shared)),
            features=frozenset(module.features),
            argument_bytes=interface.argument_bytes,
            arguments_in_buffer=interface.arguments_in_buffer,
            takes_grid_origin=interface.takes_grid_origin,
            loop_iterations=loop_iterations(self._func.body, names, unrolls=self._may_unroll),
            subgroup_size=interface.subgroup_size,
            matrix_shape=shape[:3] if shape else None,
            matrix_types=shape[3:] if shape else Kernel.matrix_types,
            work=work(self._func.body, names, module.device.subgroup_size),
        )

    def _run(self, statement: tirx.Stmt) -> None:
        self._action(statement)()

    def _action(self, statement: tirx.Stmt) -> _Action:
        address, kind = statement.__chandle__(), type(statement)
        if address not in self._actions:
            if kind in self._readers:
                self._actions[address] = self._readers[kind](statement)
            elif kind in self._handlers:
                self._actions[address] = partial(self._handlers[kind], statement)
            else:
                raise UnsupportedError(f"{kind.__name__} has no Vulkan form. Move it to host code.")
        return self._actions[address]

    def _sequence(self, sequence: tirx.SeqStmt) -> _Action:
        actions = list(map(self._action, sequence.seq))

        def run() -> None:
            for action in actions:
                action()

        return run

    def _bind(self, bind: tirx.Bind) -> _Action:
        expressions, value = self._expressions, bind.value
        slot = expressions.slot(bind.var)
        evaluate = None

        def run() -> None:
            nonlocal evaluate
            # TVM may name a size that only declares buffers, though it passes the kernel nothing for it.
            if evaluate is None and expressions.is_computable(value):
                evaluate = expressions.closure(value).evaluate
            if evaluate is not None:
                slot.set(evaluate())

        return run

    def _bind_counter(self, variable: tirx.Var, value: SpirvValue) -> None:
        dtype = str(variable.ty)
        lane = Sum.of(value).as_type(dtype) if dtype in SUMMED else cast(value, dtype)
        self._expressions.slot(variable).set((lane,))

    def _attribute(self, attribute: tirx.AttrStmt) -> None:
        if attribute.attr_key == "thread_extent":
            self._bind_counter(attribute.node.var, self._interface.thread_index(attribute.node.thread_tag))
        self._run(attribute.body)

    def _declare(self, declaration: tirx.DeclBuffer) -> None:
        # TVM's scans allocate each thread's variables on the host, and pass them in as one tensor.
        if declaration.buffer.scope().startswith(("local", "shared")):
            self._allocate(self._interface.root(declaration.buffer), declaration.buffer)

    def _allocate(self, root: tirx.Var, buffer: tirx.Var) -> None:
        allocations = self._expressions.allocations
        if root in allocations:
            return
        if not all(isinstance(extent, tirx.IntImm) for extent in buffer.shape):
            raise UnsupportedError(
                f"the {buffer.scope()} buffer {buffer.name} has the shape {buffer.shape}, but a kernel's "
                "own buffers need a fixed size. Fix that size, or pass the buffer as an argument."
            )
        dtype, lanes = element_type(buffer.ty.dtype)
        length = lanes * math.prod(int(extent) for extent in buffer.shape)
        if buffer.scope().startswith("shared"):
            # The scope "shared.x4" holds vectors of four, though TIR reads and writes scalars.
            width = int(buffer.scope().partition("shared.x")[2] or lanes)
            allocations[root] = Shared(self._builder, dtype, length, width)
        else:
            allocations[root] = Local(self._builder, dtype, length)

    def _store(self, store: tirx.BufferStore) -> _Action:
        stored, dtype = self._expressions.closure(store.value), element_type(store.value.ty)[0]
        locate = self._expressions.locator(store.buffer, *store.indices)

        def run() -> None:
            values = values_of(stored)
            memory, positions = locate()
            if dtype != memory.dtype:
                values = [retyped(value, dtype, memory.dtype) for value in values]
            if len(positions) == 1 or _are_consecutive(positions):
                memory.store(positions[0], values)
            else:
                for position, value in zip(positions, values, strict=True):
                    memory.store(position, [value])

        return run

    def _branch(self, branch: tirx.IfThenElse) -> None:
        condition, otherwise = self._expressions.scalar(branch.condition), branch.else_case
        if condition.known is None:
            run_otherwise = None if otherwise is None else lambda: self._run(otherwise)
            self._builder.branch(condition.ref, lambda: self._run(branch.then_case), run_otherwise)
        elif condition.known:
            self._run(branch.then_case)
        elif otherwise is not None:
            self._run(otherwise)

    def _for(self, loop: tirx.For) -> _Action:
        """A loop counts its iterations from 0 in 32 bits, whatever the type of its variable."""
        expressions, body = self._expressions, loop.body
        first, length = expressions.closure(loop.min), expressions.closure(loop.extent)
        stride = None if loop.step is None else expressions.closure(loop.step)
        slot, is_summed = expressions.slot(loop.loop_var), str(loop.loop_var.ty) in SUMMED
        run_body, is_unrolled = self._action(body), loop.kind == tirx.ForKind.UNROLLED

        def run() -> None:
            start = Sum.of(first.evaluate()[0])
            extent = cast(values_of(length)[0], "int32")
            step = extent.like(1) if stride is None else cast(values_of(stride)[0], "int32")

            def iterate(count: Sum | int) -> None:
                position = start + count
                slot.set((position if is_summed else position.value(),))
                run_body()

            is_fixed = extent.known is not None and step.known is not None
            if is_fixed and self._may_unroll and (is_unrolled or extent.known == 1):
                for count in range(0, extent.known, step.known):
                    iterate(count)
            else:
                keep_rolled = (extent.known or 0) > _MAX_DRIVER_UNROLLING or _prefetches(body)
                self._counted_loop(extent, step, iterate, keep_rolled)

        return run

    def _counted_loop(
        self, extent: SpirvValue, step: SpirvValue, iterate: Callable[[Sum], None], keep_rolled: bool
    ) -> None:
        builder = self._builder
        int32 = builder.module.type("int32")
        counter = builder.variable(int32)
        builder.effect(Op.Store, counter, extent.like(0).ref)
        counts: list[SpirvValue] = []

        def condition() -> Ref:
            loaded = builder.ordered(
                Op.Load, int32, counter, from_data=extent.ref.from_data, varies=step.ref.varies
            )
            counts.append(Native(builder, "int32", loaded))
            return (counts[0] < extent).ref

        builder.loop(
            condition,
            lambda: iterate(Sum.of(counts[0])),
            lambda: builder.effect(Op.Store, counter, (counts[0] + step).ref),
            keep_rolled,
        )

    def _while(self, loop: tirx.While) -> None:
        self._builder.loop(lambda: self._expressions.scalar(loop.condition).ref, lambda: self._run(loop.body))

    def _evaluate(self, statement: tirx.Evaluate) -> None:
        value = statement.value
        match op_name(value):
            case "tirx.tvm_storage_sync":
                self._barrier(value.args[0].value)
            case "tirx.break_loop":
                self._builder.break_loop()
            case "tirx.continue_loop":
                self._builder.continue_loop()
            case "tirx.thread_return":
                self._builder.return_early()
            case _:
                self._expressions.closure(value).evaluate()

    def _barrier(self, scope: str) -> None:
        if scope == "global":
            raise UnsupportedError("Vulkan has no barrier across workgroups. Split the kernel in two.")
        barrier(self._builder, covers_tensors=self._interface.reads_own_stores)
