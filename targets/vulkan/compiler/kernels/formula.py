"""An operator's legalized TIR, read back as a function from indices to a value.

This is how any operator fuses, or runs on the elementwise and window families, with no code of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from relax_passes.ir.exprs import same_shape, same_size, variables
from relax_passes.ir.search import contains, find_all
from relax_passes.legalize.reshape import RESHAPE
from targets.vulkan.compiler.kernels.operands import Indices
from targets.vulkan.compiler.kernels.reshapes import source_indices
from targets.vulkan.compiler.kernels.tir import Buffer, Expr, index

Reader = Callable[[Indices], Expr]


@dataclass(frozen=True)
class Stage:
    """One loop nest: buffer[axes] = value, or with `initial`, `value` reduced over the reduction axes."""

    axes: tuple[tirx.Var, ...]
    value: Expr
    reduction_axes: tuple[tirx.Var, ...] = ()
    reduction_sizes: tuple[Expr, ...] = ()
    initial: Expr | None = None


def operator_name(function_name: str) -> str:
    """The operator behind a TIR function's name, without the number and implementation prefix TVM adds."""
    return function_name.rstrip("0123456789").removeprefix("tir_").removeprefix("te_") or function_name


def loads_in(expr: Expr) -> list[tvm.ir.TensorLoad]:
    return find_all(expr, tvm.ir.TensorLoad)


def is_load_of(expr: Expr, buffer: Buffer) -> bool:
    return isinstance(expr, tvm.ir.TensorLoad) and expr.source.same_as(buffer)


def _load(buffer: Buffer, indices: Indices) -> Expr:
    return tirx.BufferLoad(buffer, list(indices))


def substitute_reads(
    expr: Expr, values: Mapping[tirx.Var, Expr], read: Callable[[Buffer, Indices], Expr]
) -> Expr:
    def load(node: tvm.ir.TensorLoad, mutator: Any) -> Expr:
        return read(node.source, [index(mutator.mutate(i)).astype("int64") for i in node.indices])

    def variable(node: tirx.Var, _: Any) -> Expr:
        return index(values[node]).astype(str(node.ty)) if node in values else node

    return tvm_ffi.structural_mutate(expr, [(tvm.ir.TensorLoad, load), (tirx.Var, variable)])


@dataclass(frozen=True)
class Formula:
    inputs: tuple[Buffer, ...]
    output: Buffer
    stages: Mapping[Buffer, Stage]

    @classmethod
    def read(cls, func: tirx.PrimFunc) -> Formula | None:
        """`func` as a formula, if it is plain loop nests with one output and at most one reduction."""
        *inputs, output = (param for param in func.params if tirx.is_buffer_var(param))
        stages = read_stages(func)
        reductions = [buffer for buffer, stage in stages.items() if stage.initial is not None]
        if output not in stages or any(buffer in stages for buffer in inputs) or len(reductions) > 1:
            return None
        if RESHAPE in func.attrs and len(inputs) == 1:
            axes = stages[output].axes
            stages[output] = Stage(
                axes, _load(inputs[0], source_indices(axes, output.shape, inputs[0].shape))
            )
        formula = cls(tuple(inputs), output, stages)
        return formula if not reductions or formula._reads_only_at_own_indices(reductions[0]) else None

    @cached_property
    def reduction(self) -> tuple[Buffer, Stage] | None:
        return next(((b, stage) for b, stage in self.stages.items() if stage.initial is not None), None)

    def evaluate(self, expr: Expr, values: Mapping[tirx.Var, Expr], readers: Mapping[Buffer, Reader]) -> Expr:
        """`expr` with variables replaced, `readers` asked for their buffers, and other stages inlined."""
        return substitute_reads(expr, values, lambda buffer, at: self._element(buffer, at, values, readers))

    def value(
        self, indices: Indices, values: Mapping[tirx.Var, Expr], readers: Mapping[Buffer, Reader]
    ) -> Expr:
        return self._element(self.output, indices, values, readers)

    def _element(
        self, buffer: Buffer, at: Indices, values: Mapping[tirx.Var, Expr], readers: Mapping[Buffer, Reader]
    ) -> Expr:
        if buffer in readers:
            return readers[buffer](at)
        stage = self.stages[buffer]
        return self.evaluate(stage.value, {**values, **dict(zip(stage.axes, at, strict=True))}, readers)

    @cached_property
    def _flattened(self) -> Expr:
        """The output's value in terms of the inputs and the reduction."""
        kept = [*self.inputs, *(b for b, stage in self.stages.items() if stage.initial is not None)]
        return self.value(self.stages[self.output].axes, {}, {b: partial(_load, b) for b in kept})

    def _reads_only_at_own_indices(self, buffer: Buffer) -> bool:
        axes, shape = self.stages[self.output].axes, self.output.shape
        if not same_shape(buffer.shape, shape):
            return False
        return all(
            tvm_ffi.structural_equal(at, axis.astype(str(at.ty))) or tvm_ffi.structural_equal(size, index(1))
            for load in loads_in(self._flattened)
            if load.source.same_as(buffer)
            for at, axis, size in zip(load.indices, axes, shape, strict=True)
        )

    @cached_property
    def pointwise_inputs(self) -> frozenset[int]:
        """The inputs that are read only at the output's own indices."""
        if self.reduction:
            return frozenset()
        return frozenset(i for i, buffer in enumerate(self.inputs) if self._reads_only_at_own_indices(buffer))

    @cached_property
    def load_counts(self) -> list[int]:
        """For each input, the most loads that one element of the output takes."""
        sources = [load.source for load in loads_in(self._flattened)]
        return [sum(source.same_as(buffer) for source in sources) for buffer in self.inputs]

    @cached_property
    def is_gather(self) -> bool:
        """Whether it takes indices from data, and so may leave most of an input unread."""
        return any(loads_in(at) for load in loads_in(self._flattened) for at in load.indices)

    @cached_property
    def is_index_map(self) -> bool:
        """Whether the formula only moves, widens or pads elements, and so is cheap to repeat in a loader."""
        return self.reduction is None and _only_moves(self._flattened)

    @cached_property
    def divides_by_symbol(self) -> bool:
        """Whether it divides an index by a symbolic size, which takes a device dozens of instructions."""
        axes = set(self.stages[self.output].axes)

        def is_slow(division: Expr) -> bool:
            return not isinstance(division.b, tirx.IntImm) and not axes.isdisjoint(variables(division.a))

        return contains(self._flattened, (tirx.FloorDiv, tirx.FloorMod, tirx.Div, tirx.Mod), is_slow)


def _only_moves(value: Expr) -> bool:
    if isinstance(value, tvm.ir.TensorLoad):
        return not any(loads_in(i) for i in value.indices)
    if isinstance(value, tirx.Cast):
        return value.ty.dtype.bits >= value.value.ty.dtype.bits and _only_moves(value.value)
    if isinstance(value, tirx.Select):
        condition, *arms = value.condition, value.true_value, value.false_value
    elif isinstance(value, tvm.ir.Call) and value.op.name.endswith("if_then_else"):
        condition, *arms = value.args
    else:
        return isinstance(value, tirx.IntImm | tirx.FloatImm)
    return not loads_in(condition) and all(map(_only_moves, arms))


def read_stages(func: tirx.PrimFunc) -> dict[Buffer, Stage]:
    """The stages of `func` in order of execution.

    The result is empty unless `func` is plain loop nests, each filling its own buffer.
    """
    body = func.body
    stages = {}
    if isinstance(body, s_tir.SBlockRealize) and body.block.name_hint == "root":
        body = body.block.body
    for nest in tirx.stmt_list(body):
        found = _read_nest(nest)
        if found is None or found[0] in stages:
            return {}
        stages[found[0]] = found[1]
    return stages


def _read_nest(nest: tirx.Stmt) -> tuple[Buffer, Stage] | None:
    extents: dict[tirx.Var, Expr] = {}
    while (
        isinstance(nest, tirx.For)
        and nest.kind == tirx.ForKind.SERIAL
        and _is(nest.min, 0)
        and nest.step is None
    ):
        extents[nest.loop_var], nest = nest.extent, nest.body
    if not isinstance(nest, s_tir.SBlockRealize) or not _is(nest.predicate, 1):
        return None
    block, store = nest.block, nest.block.body
    if not isinstance(store, tirx.BufferStore) or block.match_buffers:
        return None
    sizes = {
        axis.var: index(1) if _is(value, 0) else extents.pop(value, None)
        for axis, value in zip(block.iter_vars, nest.iter_values, strict=True)
    }
    if extents or any(size is None for size in sizes.values()):
        return None
    reduced = [axis.var for axis in block.iter_vars if axis.iter_type == tirx.IterVar.CommReduce]
    reduction_sizes = tuple(sizes.pop(axis) for axis in reduced)
    axes = []
    for at, size in zip(store.indices, store.buffer.shape, strict=True):
        covered = index(1) if _is(at, 0) else sizes.pop(at, None)
        if covered is None or not same_size(covered.astype("int64"), size.astype("int64")):
            return None
        axes.append(at if isinstance(at, tirx.Var) else tirx.Var("unit", "int64"))
    has_initial = isinstance(block.init, tirx.BufferStore)
    if has_initial != bool(reduced) or not all(_is(size, 1) for size in sizes.values()):
        return None
    value = substitute_reads(store.value, dict.fromkeys(sizes, 0), _load)
    if not reduced and any(is_load_of(load, store.buffer) for load in loads_in(value)):
        return None
    initial = block.init.value if reduced else None
    return store.buffer, Stage(tuple(axes), value, tuple(reduced), reduction_sizes, initial)


def _is(expr: Expr, number: int) -> bool:
    return isinstance(expr, tirx.IntImm) and expr.value == number


@dataclass(frozen=True)
class Applied:
    """A formula at one call: its tensors, and its symbols in the caller's terms."""

    formula: Formula
    inputs: tuple[tvm.ir.Expr, ...]
    symbols: Mapping[tirx.Var, Expr]

    @classmethod
    def at(cls, call: tvm.ir.Call, func: tirx.PrimFunc, formula: Formula) -> Applied:
        inputs = []
        symbols = {}
        for param, argument in zip(func.params, [*call.args[1].fields, call], strict=True):
            if tirx.is_buffer_var(param):
                inputs.append(argument)
                sizes = zip(param.shape, argument.ty.shape.values, strict=True)
                symbols.update({own: given for own, given in sizes if isinstance(own, tirx.Var)})
            else:
                symbols[param] = argument
        return cls(formula, tuple(inputs[:-1]), symbols)

    def readers(self, reads: Sequence[Reader]) -> dict[Buffer, Reader]:
        return dict(zip(self.formula.inputs, reads, strict=True))

    def value(self, indices: Indices, reads: Sequence[Reader]) -> Expr:
        return self.formula.value(indices, self.symbols, self.readers(reads))

    def slice_start(self) -> int | None:
        """Where the output starts along its input's last axis, if it is such a slice of a single row."""
        output = self.formula.output
        if len(self.inputs) != 1 or not all(_is(size, 1) for size in output.shape[:-1]):
            return None
        column, source = tirx.Var("column", "int64"), self.formula.inputs[0]
        value = self.value([*[index(0)] * (len(output.shape) - 1), column], [partial(_load, source)])
        if not is_load_of(value, source):
            return None
        start = tvm.sym.Analyzer().simplify(value.indices[-1] - column)
        return start.value if isinstance(start, tirx.IntImm) else None

    def stage_value(self, name: str, indices: Indices, reads: Sequence[Reader]) -> Expr:
        """An element of the formula's intermediate tensor `name`."""
        (buffer,) = (buffer for buffer in self.formula.stages if buffer.name == name)
        return self.formula._element(buffer, indices, self.symbols, self.readers(reads))
