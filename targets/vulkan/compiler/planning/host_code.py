"""Splits TIR functions into kernels and host code, and turns the host code into steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import tvm
import tvm_ffi
from tvm import tirx

from targets.vulkan.compiler.planning.scope import Names, SymbolTable, byte_size
from targets.vulkan.compiler.planning.values import PlanTensor
from targets.vulkan.compiler.spirv.codegen import emit_kernel
from targets.vulkan.compiler.target import to_target
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.errors import UnsupportedError
from targets.vulkan.plan.expression import Expr, apply
from targets.vulkan.plan.kernel import Kernel
from targets.vulkan.plan.steps import Allocate, Branch, Dispatch, Let, Loop, Prefer, Step

# Left out of TVM's TIR pipeline. The first would bury the host code in calling convention. The others
# run on the kernels alone: they would otherwise move float arithmetic to the host, or need the first.
_PACK_ARGUMENTS = "tirx.MakePackedAPI"
_KERNEL_PASSES = [
    tirx.transform.CommonSubexprElim(),
    tirx.transform.FP8StorageLegalize(),
    tirx.transform.BF16StorageLegalize(),
]


class Functions:
    """The TIR functions of a module. Each is built when first called, and equal kernels once."""

    def __init__(self, mod: tvm.IRModule, device: DeviceInfo, names: Names) -> None:
        self.kernels: list[Kernel] = []
        self._mod, self._device, self._names = mod, device, names
        self._target = to_target(device).with_host("llvm")
        self._host_code: dict[str, tirx.PrimFunc] = {}
        self._device_code: dict[str, tirx.PrimFunc] = {}
        self._kernel_by_name: dict[str, int] = {}
        self._kernel_by_code: dict[tuple[tvm_ffi.StructuralKey, DeviceInfo], int] = {}

    def call(self, name: str, arguments: Sequence[PlanTensor | Expr], source: int) -> list[Step]:
        if name not in self._host_code:
            self._host_code[name] = self._build(name)
        func, scope = self._host_code[name], SymbolTable()
        for param, argument in zip(func.params, arguments, strict=True):
            if isinstance(argument, PlanTensor):
                scope.values[param] = argument.buffer
                scope.match([*param.ty.shape, param.ty.elem_offset], [*argument.shape, 0])
            else:
                scope.values[param] = argument
        return _HostCode(scope, self._names, self._kernel, source, self._device).steps(func.body)

    def _build(self, name: str) -> tirx.PrimFunc:
        mod = tvm.IRModule({name: self._mod[name].with_attr("global_symbol", name)})
        lower, _, finalize = tirx.get_tir_pipeline("default")
        skipped = [_PACK_ARGUMENTS, *(step.info.name for step in _KERNEL_PASSES)]
        with tvm.transform.PassContext(
            disabled_pass=skipped, config=tvm.transform.PassContext.current().config
        ):
            mod = lower(tirx.transform.BindTarget(self._target)(mod))
        kernels = tirx.transform.Filter(lambda func: "tirx.kernel_launch_params" in func.attrs)(mod)
        kernels = tvm.transform.Sequential([*_KERNEL_PASSES, finalize()])(kernels)
        self._device_code |= {variable.name_hint: func for variable, func in kernels.functions.items()}
        return mod[name]

    def _kernel(self, name: str, device: DeviceInfo) -> int:
        if name not in self._kernel_by_name:
            func = self._device_code.pop(name)
            code = tvm_ffi.StructuralKey(func.without_attr("global_symbol")), device
            if code not in self._kernel_by_code:
                self.kernels.append(emit_kernel(name, func, device))
                self._kernel_by_code[code] = len(self.kernels) - 1
            self._kernel_by_name[name] = self._kernel_by_code[code]
        return self._kernel_by_name[name]


class _HostCode:
    """One call of one host function."""

    def __init__(
        self,
        scope: SymbolTable,
        names: Names,
        find_kernel: Callable[[str, DeviceInfo], int],
        source: int,
        device: DeviceInfo,
    ) -> None:
        self._device = device
        self._scope, self._names, self._find_kernel, self._source = scope, names, find_kernel, source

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
            return [Dispatch(self._find_kernel(name.value, self._device), buffers, numbers, self._source)]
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
        device = self._device.with_tensor_cores(self._device.optional_mma_shapes[int(arguments[0])])
        better = _HostCode(self._scope, self._names, self._find_kernel, self._source, device)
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
