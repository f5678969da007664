"""Reads a plan off a function that is only calls of scheduled TIR, views, tuples, shapes and control flow."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tvm
from tvm import relax

from relax_passes.ir import loop, provenance
from relax_passes.ir.multi_dispatch import CARRIES_OVER
from relax_passes.ir.run_time import Check
from targets.vulkan.compiler.kernels.scenario import SizeHints
from targets.vulkan.compiler.planning.functions import Functions
from targets.vulkan.compiler.planning.loops import PlanLoop
from targets.vulkan.compiler.planning.paging import with_pages
from targets.vulkan.compiler.planning.scope import Names, SymbolTable, byte_size
from targets.vulkan.compiler.planning.values import (
    Number,
    PlanTensor,
    PlanValue,
    Shape,
    as_port,
    flatten,
    kind_of,
)
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.errors import UnsupportedError
from targets.vulkan.plan.expression import Expr
from targets.vulkan.plan.steps import (
    Alias,
    Allocate,
    Branch,
    Dispatch,
    Flag,
    Let,
    Plan,
    Port,
    Read,
    Require,
    Source,
    Step,
)


def read_plan(
    mod: tvm.IRModule,
    device: DeviceInfo,
    input_names: Sequence[str],
    output_names: Sequence[str],
    weights: Sequence[Any],
    progress: Callable[[str], None],
    function: str = "main",
    typical: Mapping[str, int] | None = None,
) -> tuple[Plan, dict[str, np.ndarray]]:
    """The plan, and the weights that it uses. `weights` are those after the inputs, with tuples flat."""
    main, reader = mod[function], _Reader(mod, Functions(mod, function, device, progress))
    params = list(main.params)
    inputs = tuple(map(reader.declare_input, params, input_names))
    unread = iter(weights)
    for param in params[len(inputs) :]:
        reader.match(param, param.ty, reader.add_weight(param.name, unread, param.ty))
    inputs = tuple(map(reader.finish_input, params, inputs))

    for block in main.body.blocks:
        for binding in block.bindings:
            reader.bind(binding)

    results = list(flatten(reader.value(main.body.body)))
    outputs = tuple(as_port(name, value) for name, value in zip(output_names, results, strict=True))
    reader.used.update(port.buffer for port in outputs)
    steps = reader.paged_steps(inputs, device, SizeHints.for_inputs(params, typical))
    plan = Plan(
        device.name,
        inputs,
        outputs,
        tuple(reader.functions.kernels),
        tuple(reader.sources),
        steps,
    )
    return plan, {name: array for name, array in reader.weights.items() if name in reader.used}


def _declared_sizes(ty: tvm.ir.Type) -> Sequence[tvm.ir.Expr] | None:
    if isinstance(ty, relax.TensorType):
        return None if ty.shape is None else _declared_sizes(ty.shape.ty)
    return ty.values if isinstance(ty, relax.ShapeType) else None


class _Reader:
    def __init__(self, mod: tvm.IRModule, functions: Functions) -> None:
        self._mod = mod
        self._names = Names()
        self._scope = SymbolTable()
        self._values: dict[tvm.ir.Expr, PlanValue] = {}
        self.functions = functions
        self.steps: list[Step] = []
        self.sources: list[Source] = []
        # The variable whose value is being read.
        self._bound: relax.Var | None = None
        # By the variable that holds each one's tuple.
        self._checks: dict[tvm.ir.Expr, Check] = {}
        # The loops that have begun and not ended, the innermost last.
        self._loops: list[PlanLoop] = []
        self.weights: dict[str, np.ndarray] = {}
        self.used: set[str | None] = set()

    def paged_steps(self, inputs: Sequence[Port], device: DeviceInfo, hints: SizeHints) -> tuple[Step, ...]:
        return with_pages(self.steps, inputs, self.functions, self._names, device, hints)

    def declare_input(self, param: relax.Var, name: str) -> Port:
        """Name the sizes that can be read off this input. Its other sizes wait for `finish_input`."""
        ty = param.ty
        if isinstance(ty, tvm.ir.PrimType):
            value = Number(self._scope.values.setdefault(param, self._names.fresh(name)), str(ty))
            self._values[param] = value
            return as_port(name, value)
        if (
            not isinstance(ty, relax.TensorType | relax.ShapeType)
            or ty.ndim < 0
            or not getattr(ty, "dtype", True)
        ):
            raise UnsupportedError(
                f"The input {name} has the type {ty}. An input must be a scalar, a shape, "
                "or a tensor of known rank and dtype."
            )
        for size in _declared_sizes(ty) or ():
            if isinstance(size, relax.Var) and size not in self._scope.values:
                self._scope.values[size] = self._names.fresh(size.name)
        return Port(name, "", ())

    def finish_input(self, param: relax.Var, port: Port) -> Port:
        if port.numbers:
            return port
        ty, declared = param.ty, _declared_sizes(param.ty)
        if declared is None:
            sizes: tuple[Expr, ...] = tuple(
                self._names.fresh(f"{port.name}_{axis}") for axis in range(ty.ndim)
            )
        else:
            sizes = tuple(map(self._scope.translate, declared))
        is_tensor = isinstance(ty, relax.TensorType)
        value = PlanTensor(self._names.fresh(port.name), str(ty.dtype), sizes) if is_tensor else Shape(sizes)
        self._values[param] = value
        return as_port(port.name, value)

    def add_weight(self, hint: str, unread: Iterator[Any], ty: tvm.ir.Type) -> PlanValue:
        if isinstance(ty, relax.TupleType):
            return [self.add_weight(hint, unread, field) for field in ty.fields]
        weight = next(unread)
        if isinstance(ty, relax.ShapeType):
            return Shape(tuple(map(int, weight)))
        if isinstance(ty, tvm.ir.PrimType):
            return Number(np.asarray(weight).item(), str(ty))
        name = self._names.fresh(hint)
        self.weights[name] = weight
        return PlanTensor(name, str(weight.dtype), weight.shape)

    def match(self, variable: relax.Var, ty: tvm.ir.Type, value: PlanValue) -> None:
        """Bind `variable`, define the sizes that `ty` introduces, and require the others."""
        self._define(variable, value)
        self._match_type(ty, value)

    def _match_type(self, ty: tvm.ir.Type, value: PlanValue) -> None:
        if isinstance(value, list) and isinstance(ty, relax.TupleType):
            for field in zip(ty.fields, value, strict=True):
                self._match_type(*field)
        elif isinstance(value, PlanTensor | Shape) and (declared := _declared_sizes(ty)) is not None:
            sizes = value.shape if isinstance(value, PlanTensor) else value.sizes
            self._scope.match(declared, sizes)
            pairs = zip(sizes, map(self._scope.translate, declared), strict=True)
            self.steps += [Require(actual, wanted) for actual, wanted in pairs if actual != wanted]

    def bind(self, binding: relax.Binding) -> None:
        is_cast = isinstance(binding, relax.MatchCast)
        if check := Check.cast_from(binding.value) or self._checks.get(binding.value):
            self._checks[binding.var] = check
            if is_cast:
                self._check(check)
            return
        self._bound = binding.var
        value = self.value(binding.value)
        if is_cast:
            self.match(binding.var, binding.ty, value)
        else:
            self._define(binding.var, value)

    def _check(self, check: Check) -> None:
        subject = self.value(check.subject)
        if not check.is_on_data:
            self.steps.append(Require(subject.sizes[0], 1, check.message, check.is_assumption))
            return
        for position, step in reversed(list(enumerate(self.steps))):
            if isinstance(step, Allocate) and step.buffer == subject.buffer:
                self.steps[position] = Flag(subject.buffer, check.message)
                return

    def _define(self, variable: relax.Var, value: PlanValue) -> None:
        self._values[variable] = value
        if isinstance(value, Number):
            self._scope.values[variable] = value.value

    def value(self, expr: tvm.ir.Expr) -> Any:
        if expr in self._values:
            return self._values[expr]
        if isinstance(expr, tvm.ir.GenericConst) and isinstance(expr.ty, relax.TensorType):
            self._values[expr] = self.add_weight("constant", iter([expr.value.numpy()]), expr.ty)
            return self._values[expr]
        if isinstance(expr, relax.Tuple):
            return [self.value(field) for field in expr.fields]
        if isinstance(expr, relax.TupleGetItem):
            return self.value(expr.tuple_value)[expr.index]
        if isinstance(expr, relax.ShapeExpr):
            return Shape(tuple(map(self._scope.translate, expr.values)))
        if tvm.ir.is_prim_expr(expr):
            return Number(self._scope.translate(expr), str(expr.ty))
        if isinstance(expr, relax.Call):
            return self._call(expr)
        if isinstance(expr, relax.If):
            return self._branch(expr)
        raise _cannot_plan(type(expr).__name__)

    def _read(self, tensor: PlanTensor) -> tuple[str, ...]:
        count = byte_size(tensor.shape, "uint8")
        if not isinstance(count, int):
            raise _cannot_plan("a shape whose rank depends on data")
        names = tuple(self._names.fresh(f"{tensor.buffer}_{i}") for i in range(count))
        self.used.add(tensor.buffer)
        self.steps.append(Read(names, tensor.buffer, tensor.dtype))
        return names

    def _branch(self, branch: relax.If) -> PlanValue:
        test = self.value(branch.cond)
        condition = self._read(test)[0] if isinstance(test, PlanTensor) else test.value
        outer, known = self.steps, self._scope.values
        sides: list[tuple[PlanValue, list[Step]]] = []
        for side in (branch.true_branch, branch.false_branch):
            self.steps, self._scope.values = [], dict(known)
            for block in side.blocks:
                for binding in block.bindings:
                    self.bind(binding)
            sides.append((self.value(side.body), self.steps))
        self.steps, self._scope.values = outer, known
        (a, body), (b, otherwise) = sides
        result = self._join(a, b, body, otherwise)
        self.steps.append(Branch(condition, tuple(body), tuple(otherwise)))
        return result

    def _join(self, a: Any, b: Any, body: list[Step], otherwise: list[Step]) -> PlanValue:
        """The value that is `a` after the steps of `body`, and `b` after those of `otherwise`."""

        def either(first: Expr, second: Expr) -> Expr:
            if first == second:
                return first
            name = self._names.fresh("size")
            body.append(Let(name, first))
            otherwise.append(Let(name, second))
            return name

        if kind_of(a) != kind_of(b):
            raise _cannot_plan(f"a branch that gives either {kind_of(a)} or {kind_of(b)}")
        if isinstance(a, list):
            return [self._join(*pair, body, otherwise) for pair in zip(a, b, strict=True)]
        if isinstance(a, Number):
            return Number(either(a.value, b.value), a.dtype)
        if isinstance(a, Shape):
            return Shape(tuple(map(either, a.sizes, b.sizes)))
        name = self._names.fresh("branch")
        body.append(Alias(name, a.buffer))
        otherwise.append(Alias(name, b.buffer))
        self.used.update((a.buffer, b.buffer))
        return PlanTensor(name, a.dtype, tuple(map(either, a.shape, b.shape)))

    def _call(self, call: relax.Call) -> PlanValue:
        name = getattr(call.op, "name", None)
        arguments = list(call.args)
        if name in ("relax.call_pure_packed", "relax.call_dps_packed"):
            name = getattr(arguments.pop(0), "global_symbol", name)
        if name in ("relax.call_tir", "relax.call_tir_inplace"):
            return self._call_tir(call)
        if name in ("relax.reshape", "vm.builtin.reshape"):
            tensor, shape = map(self.value, arguments)
            view = PlanTensor(tensor.buffer, tensor.dtype, shape.sizes)
            before, after = (byte_size(t.shape, "uint8") for t in (tensor, view))
            if before != after:
                self.steps.append(Require(before, after))
            return view
        if name in ("relax.tensor_to_shape", "vm.builtin.tensor_to_shape"):
            return Shape(self._read(self.value(arguments[0])))
        if name == "relax.shape_of":
            return Shape(self.value(arguments[0]).shape)
        if name in (loop.BEGIN, loop.ROWS, loop.END):
            return self._loop_marker(name, *map(self.value, arguments))
        raise _cannot_plan(name or f"a call of {getattr(call.op, 'name_hint', 'another function')}")

    def _loop_marker(self, name: str, first: Any, *tensors: PlanTensor) -> PlanValue:
        self.used.update(tensor.buffer for tensor in tensors)
        if name == loop.BEGIN:
            self._loops.append(PlanLoop(self._names, self.steps, first.sizes[0], tensors))
            self.steps = self._loops[-1].body
            return self._loops[-1].header
        if name == loop.ROWS:
            return self._loops[-1].room_for(tensors[0], capacity=first.sizes[1])
        goes_on = self._read(first)[0] if isinstance(first, PlanTensor) else None
        self.steps = self._loops[-1].outer
        return self._loops.pop().close(goes_on, tensors)

    def _call_tir(self, call: relax.Call) -> PlanValue:
        name, returns = call.args[0].name_hint, call.ty_args[0]
        several = isinstance(returns, relax.TupleType)
        types, values = returns.fields if several else [returns], self.value(call.args[1])
        updated = [int(i) for i in getattr(call.attrs, "inplace_indices", [-1] * len(types))]
        if any(values[i].buffer in self.weights for i in updated if i >= 0):
            raise _cannot_plan("a weight that it changes in place")
        results = [
            values[i] if i >= 0 else self._allocate(name, ty) for i, ty in zip(updated, types, strict=True)
        ]
        fresh = [result for i, result in zip(updated, results, strict=True) if i < 0]
        self.used.update(value.buffer for value in values if isinstance(value, PlanTensor))
        arguments = [value.value if isinstance(value, Number) else value for value in values]

        attrs = self._mod[name].attrs or {}
        operators = tuple(map(str, attrs.get("vulkan.operators", ())))
        flops, moved = int(attrs.get("vulkan.flops", 0)), attrs.get("vulkan.bytes")
        nodes = provenance.nodes_of(self._bound)
        self.sources.append(Source(name, operators, flops, nodes, None if moved is None else int(moved)))
        steps = self.functions.call(name, [*arguments, *fresh], self._names, len(self.sources) - 1)
        self.steps += _carrying_over(steps, values[0].buffer) if CARRIES_OVER in attrs else steps
        return list(results) if several else results[0]

    def _allocate(self, hint: str, ty: relax.TensorType) -> PlanTensor:
        shape = self.value(ty.shape).sizes
        tensor = PlanTensor(self._names.fresh(hint), str(ty.dtype), shape)
        self.steps.append(Allocate(tensor.buffer, byte_size(shape, tensor.dtype)))
        return tensor


def _carrying_over(steps: Sequence[Step], buffer: str) -> list[Step]:
    """The steps of an operator that updates a copy of `buffer`, with the dispatch that copies it marked."""
    marked = list(steps)
    for position, step in enumerate(steps):
        if isinstance(step, Dispatch):
            if buffer in step.buffers:
                marked[position] = replace(step, carries_over=buffer)
            break
    return marked


def _cannot_plan(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"The model uses {what}, for which there is no Vulkan kernel or plan step. "
        "Replace it, or give the inputs fixed shapes if it only computes a shape."
    )
