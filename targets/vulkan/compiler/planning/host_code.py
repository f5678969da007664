"""Builds a TIR function into a routine: its kernels become SPIR-V, and its host code becomes steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

import tvm
from tvm import tirx

from targets.vulkan.compiler.planning.lowering import lower
from targets.vulkan.compiler.planning.routine import Routine
from targets.vulkan.compiler.planning.scope import Names, SymbolTable, byte_size
from targets.vulkan.compiler.spirv.codegen import emit
from targets.vulkan.compiler.target import to_target
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.errors import UnsupportedError
from targets.vulkan.plan.expression import apply
from targets.vulkan.plan.kernel import Kernel
from targets.vulkan.plan.steps import Allocate, Branch, Dispatch, Let, Loop, Prefer, Step


def build_routine(name: str, func: tirx.PrimFunc, device: DeviceInfo) -> Routine:
    host_code, device_code = lower(name, func, to_target(device).with_host("llvm"))
    scope, names = SymbolTable(), Names()
    kernels: list[Kernel] = []
    mma_choices: list[int | None] = []

    def declare(variable: tvm.ir.Expr) -> str | None:
        if isinstance(variable, tirx.Var) and variable not in scope.values:
            scope.values[variable] = names.fresh(variable.name)
        return scope.values.get(variable)

    def declare_param(param: tirx.Var) -> tuple[str | None, ...]:
        sizes = [*param.ty.shape, param.ty.elem_offset] if tirx.is_buffer_var(param) else []
        return tuple(map(declare, [param, *sizes]))

    @cache
    def find_kernel(kernel_name: str, mma_choice: int | None) -> int:
        kernels.append(emit(kernel_name, device_code[kernel_name], _assuming(device, mma_choice)))
        mma_choices.append(mma_choice)
        return len(kernels) - 1

    params = tuple(map(declare_param, host_code.params))
    steps = _HostCode(scope, names, find_kernel, None).steps(host_code.body)
    return Routine(name, params, tuple(kernels), tuple(mma_choices), tuple(steps))


def build_paged(
    name: str,
    func: tirx.PrimFunc,
    device: DeviceInfo,
    suffix: str,
    mma_choice: int | None,
    pages: Sequence[int],
) -> Routine:
    """The function's kernel whose name ends in `suffix`, for tensors that take `pages` bindings each."""
    _, device_code = lower(name, func, to_target(device).with_host("llvm"))
    kernel = emit(f"{name}{suffix}_paged", device_code[name + suffix], _assuming(device, mma_choice), pages)
    return Routine(name, (), (kernel,), (mma_choice,), ())


def _assuming(device: DeviceInfo, mma_choice: int | None) -> DeviceInfo:
    return device if mma_choice is None else device.with_tensor_cores(device.optional_mma_shapes[mma_choice])


class _HostCode:
    def __init__(
        self,
        scope: SymbolTable,
        names: Names,
        find_kernel: Callable[[str, int | None], int],
        mma_choice: int | None,
    ) -> None:
        self._mma_choice = mma_choice
        self._scope, self._names, self._find_kernel = scope, names, find_kernel

    def steps(self, statement: tirx.Stmt | None) -> list[Step]:
        scope, translate = self._scope, self._scope.translate
        is_nothing = isinstance(statement, tirx.Evaluate) and isinstance(statement.value, tirx.IntImm)
        if statement is None or is_nothing:
            return []
        if isinstance(statement, tirx.SeqStmt):
            return [step for part in statement.seq for step in self.steps(part)]
        if isinstance(statement, tirx.AttrStmt):
            return self.steps(statement.body)
        if isinstance(statement, tirx.Bind):
            value = translate(statement.value)
            return [Let(self._define(statement.var), value)]
        if isinstance(statement, tirx.AllocBuffer):
            buffer = statement.buffer
            return [
                Allocate(self._define(buffer), byte_size(map(translate, buffer.ty.shape), buffer.ty.dtype))
            ]
        if isinstance(statement, tirx.DeclBuffer):
            scope.values[statement.buffer] = self._buffer(statement.data)
            return []
        if isinstance(statement, tirx.For) and (statement.step is None or translate(statement.step) == 1):
            start = translate(statement.min)
            stop = apply("+", start, translate(statement.extent))
            return [Loop(self._define(statement.loop_var), start, stop, tuple(self.steps(statement.body)))]
        if isinstance(statement, tirx.IfThenElse) and _is_call(statement.condition, "tirx.call_pure_extern"):
            return [self._prefer(statement)]
        if isinstance(statement, tirx.IfThenElse):
            body, otherwise = (tuple(self.steps(case)) for case in (statement.then_case, statement.else_case))
            return [Branch(translate(statement.condition), body, otherwise)]
        if isinstance(statement, tirx.Evaluate) and _is_call(statement.value, "tirx.call_ffi_kernel"):
            name, *arguments = statement.value.args
            buffers = tuple(self._buffer(a) for a in arguments if not tvm.ir.is_prim_expr(a))
            numbers = tuple(translate(a) for a in arguments if tvm.ir.is_prim_expr(a))
            return [Dispatch(self._find_kernel(name.value, self._mma_choice), buffers, numbers, source=0)]
        raise UnsupportedError(
            f"A TIR function has a {type(statement).__name__} outside its kernels, which a plan cannot run. "
            "Bind it to threads, or build with tvm.compile and vulkan.pipeline."
        )

    def _prefer(self, choice: tirx.IfThenElse) -> Prefer:
        """The step whose first side is for devices that have one of a profile's optional MMA shapes."""
        name, *arguments = choice.condition.args
        if name.value != "has_optional_mma_shape":
            raise UnsupportedError(
                f"A TIR function calls {name.value} outside its kernels, which a plan cannot do."
            )
        better = _HostCode(self._scope, self._names, self._find_kernel, int(arguments[0]))
        return Prefer(tuple(better.steps(choice.then_case)), tuple(self.steps(choice.else_case)))

    def _define(self, variable: tirx.Var) -> str:
        name = self._scope.values[variable] = self._names.fresh(variable.name)
        return name

    def _buffer(self, pointer: tvm.ir.Expr) -> str:
        while _is_call(pointer, "tirx.buffer_data") or _is_call(pointer, "tirx.reinterpret"):
            pointer = pointer.args[0]
        return str(self._scope.translate(pointer))


def _is_call(expr: tvm.ir.Expr, name: str) -> bool:
    return isinstance(expr, tvm.ir.Call) and getattr(expr.op, "name", None) == name
