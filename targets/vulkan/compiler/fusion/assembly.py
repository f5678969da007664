"""Builds a group's kernel: its family's body, with the neighbours as load and store callbacks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import tvm
from tvm import relax, tirx
from tvm.script.ir_builder import tirx as T

from relax_passes.ir.multi_dispatch import function_of, symbols_of, written
from relax_passes.ir.search import contains
from relax_passes.ir.statements import variable
from relax_passes.operators.grouped_weights import Grouping
from targets.vulkan.compiler.fusion.grouping import Group, is_immediate
from targets.vulkan.compiler.fusion.traffic import bytes_moved
from targets.vulkan.compiler.kernels.family import SIZED_BUFFERS, Anchor, dtype_of, shape_of
from targets.vulkan.compiler.kernels.operands import Indices, Operand, Result, buffer_operand, storage_order
from targets.vulkan.compiler.kernels.quantized import QuantizedWeight
from targets.vulkan.compiler.kernels.scenario import Scenario, SizeHints
from targets.vulkan.compiler.kernels.tir import LANES, Buffer, Expr, fixed, index, let, round_up
from targets.vulkan.compiler.kernels.window import Elementwise
from targets.vulkan.compiler.weights.encodings import GROUPING, PARTS, ZERO_PADDED_SHAPE
from targets.vulkan.compiler.workarounds import opaque, shield_cancellations, shield_shifted_divisions
from targets.vulkan.device.info import DeviceClass, DeviceInfo

# The limit on operators inlined into one expression. A chain that reads each value twice would double with
# each step, so longer ones go through a variable, which TVM does not look through.
_MAX_INLINED = 12


@dataclass(frozen=True)
class Either:
    """Two configs, or further choices, between which the host chooses when it records."""

    condition: Expr
    then: Any
    otherwise: Any


class GroupKernel:
    """One group, ready to be built under any of its family's configs."""

    def __init__(self, group: Group, packed: Mapping[relax.Var, int]) -> None:
        self.group, self._packed = group, packed
        self.anchor: Anchor[Any] = group.kernel_anchor or Elementwise(group.root.node.value)
        self.tensors, self.result = list(group.tensors), group.root.node.var
        computing = [
            each for each in group.operators if each.node.var not in group.maps and each not in group.slices
        ]
        self.name = "_".join(operator.name for operator in computing[:5])

    def stored_shape(self, tensor: relax.Expr) -> list[Expr]:
        shape = shape_of(tensor)
        axis = self._packed.get(tensor)
        return [round_up(shape[i], LANES) if i == axis else shape[i] for i in storage_order(len(shape), axis)]

    def packed_axis_of(self, tensor: relax.Expr) -> int | None:
        return self._packed.get(tensor)

    @property
    def packed_axis(self) -> int | None:
        return self.packed_axis_of(self.result)

    def scenario(self, device: DeviceInfo, hints: SizeHints) -> Scenario:
        # A GPU would otherwise take a GEMV for a whole vocoder. On a CPU driver the config for one row runs
        # as fast there, and compiles in half the time.
        if device.device_class != DeviceClass.CPU:
            hints = hints.with_large_differences(self.anchor.shape)
        return Scenario(device, hints, self._operands)

    def signature(self, hints: SizeHints) -> str:
        """A key for tuning records, which is equal for kernels that the same config suits."""
        anchor = self.anchor
        groupings = [each.quantized.grouping for each in self._operands if each.quantized]
        formats = [f" {g.block_format or f'int{g.bits}'}" for g in groupings]
        # Attention may round its operands to float16 although their types are float32.
        formats += [" fp16"] if anchor.multiplies_halves and dtype_of(anchor.inputs[0]) != "float16" else []
        return "".join(
            [anchor.signature, *formats, hints.format_values([anchor.shape, *map(shape_of, anchor.inputs)])]
        )

    @cached_property
    def _operands(self) -> list[Operand]:
        buffers = self._declare_inputs()
        return [self._operand(tensor, buffers) for tensor in self.anchor.inputs]

    def _declare_inputs(self) -> dict[relax.Expr, Buffer]:
        return {tensor: self._declare(tensor, f"input{i}") for i, tensor in enumerate(self.tensors)}

    def build(self, config: Any) -> tuple[tirx.PrimFunc, list[Expr]]:
        """The kernel under a config or an `Either`, and the scalars between its tensors and its result."""
        buffers = self._declare_inputs()
        output = self._declare(self.result, "output")
        operands = [self._operand(tensor, buffers) for tensor in self.anchor.inputs]

        def finish(indices: Indices, *values: Expr) -> Expr:
            return self._apply_members(indices, values, buffers)

        def emit(choice: Any) -> None:
            if not isinstance(choice, Either):
                self.anchor.emit(operands, result, choice)
                return
            with T.If(choice.condition):
                with T.Then():
                    emit(choice.then)
                with T.Else():
                    emit(choice.otherwise)

        result = Result(shape_of(self.result), self.anchor.dtype, output, finish, self.packed_axis)
        body = written(lambda: emit(config))
        from_shapes, scalars = symbols_of(body, [*buffers.values(), output])
        body = shield_shifted_divisions(body, {*from_shapes, *scalars})
        func, scalars = function_of(body, list(buffers.values()), [output])
        flops = fixed(self.anchor.flops)
        func = func.with_attr("vulkan.operators", [operator.name for operator in self.group.operators])
        func = func.with_attr("vulkan.flops", flops if isinstance(flops, int) else 0)
        if (moved := bytes_moved(self.group)) is not None:
            func = func.with_attr("vulkan.bytes", moved)
        func = func.with_attr(SIZED_BUFFERS, True)
        if (from_shapes or scalars) and not self._has_wide_values(body):
            # TVM narrows only the indices that it can bound, and 64-bit division is slow on any GPU.
            func = tirx.transform.ForceNarrowIndexToInt32()(tvm.IRModule({"main": func}))["main"]
        return func, scalars

    def _has_wide_values(self, body: tirx.Stmt) -> bool:
        """Whether any 64-bit integer in the kernel is something other than an index or a size."""
        operators = self.group.operators
        tensors = [tensor for operator in operators for tensor in (operator.node.var, *operator.inputs)]
        if any(dtype_of(tensor).endswith("int64") for tensor in tensors):
            return True
        return contains(body, tirx.IntImm, lambda literal: abs(literal.value) >= 2**31 - 1)

    def _declare(self, tensor: relax.Expr, name: str) -> Buffer:
        shape = [index(size) for size in self.stored_shape(tensor)]
        return tirx.decl_buffer(shape, dtype_of(tensor), name, layout=None)

    def _operand(self, tensor: relax.Expr, buffers: Mapping[relax.Expr, Buffer]) -> Operand:
        shape = shape_of(tensor)
        dtype = dtype_of(tensor)
        if is_immediate(tensor):
            value = tirx.const(tensor.value.numpy().item(), dtype)
            return Operand(shape, dtype, lambda _: opaque(value) if value.value == 0 else value)
        if tensor not in self.group.maps:
            return buffer_operand(buffers[tensor], shape, self._packed.get(tensor))
        operator = self.group.maps[tensor]
        applied, reads = operator.applied, [self._operand(source, buffers).load for source in operator.inputs]
        assert applied is not None and operator.func is not None
        padded = [int(size) for size in operator.func.attrs.get(ZERO_PADDED_SHAPE, ())]
        operand = Operand(shape, dtype, lambda indices: applied.value(indices, reads), padded or None)
        if GROUPING not in operator.func.attrs:
            return operand
        parts = (replace(operand, read=partial(applied.stage_value, name, reads=reads)) for name in PARTS)
        grouping = Grouping.from_attribute(operator.func.attrs[GROUPING])
        return replace(operand, quantized=QuantizedWeight(grouping, *parts))

    def _apply_members(
        self, indices: Indices, values: Sequence[Expr], buffers: Mapping[relax.Expr, Buffer]
    ) -> Expr:
        group = self.group
        given = group.slices or ([group.anchor] if group.anchor else [])
        computed = {operator.node.var: let(value) for operator, value in zip(given, values, strict=False)}
        # The operators in each value, once TVM has replaced every name by its expression.
        inlined = Counter(computed.keys())

        def read(member: relax.Var, tensor: relax.Expr, at: Indices) -> Expr:
            inlined[member] += inlined[tensor]
            return computed[tensor] if tensor in computed else self._operand(tensor, buffers).load(at)

        for member in group.members:
            assert member.applied is not None
            name = member.node.var
            reads = [partial(read, name, tensor) for tensor in member.inputs]
            # TVM fails on some let-bound floats that it tries to bound, so all are made opaque to it.
            element = opaque(shield_cancellations(member.applied.value(indices, reads)))
            if inlined[name] < _MAX_INLINED:
                computed[name], inlined[name] = let(element), inlined[name] + 1
            else:
                computed[name], inlined[name] = variable(element)[0], 1
        return computed[self.result]
