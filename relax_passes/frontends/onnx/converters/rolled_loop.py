"""A loop that stays rolled, since its count comes from a size or from data, or is large."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm import relax
from tvm.ir import Expr, Var

from relax_passes.errors import Error
from relax_passes.frontends.building import build_body
from relax_passes.frontends.onnx.context import NeedsBranches
from relax_passes.frontends.onnx.converters.branches import with_sizes
from relax_passes.frontends.onnx.node import Node
from relax_passes.frontends.onnx.values import AppendOnlySequence, OnnxValue, StackedSequence
from relax_passes.ir import loop
from relax_passes.ir.compute import dtype, int64, sizes
from relax_passes.ir.exprs import Size, same_size, variables
from relax_passes.ir.sizes import smaller


@dataclass(frozen=True)
class Iteration:
    """What one pass through a loop's body gives."""

    # A bool scalar, or None where only the count ends the loop.
    goes_on: Expr | None
    states: list[OnnxValue]
    rows: list[OnnxValue]


# It converts the body, given the iteration's number and the states.
Body = Callable[[Size, list[OnnxValue]], Iteration]


def rolled(node: Node, count: Size, states: Sequence[OnnxValue], body: Body) -> list[OnnxValue]:
    """The last states, and then each of the body's rows, stacked along a new first axis."""
    if not node.context.allows_branches:
        raise NeedsBranches
    if any(isinstance(state, StackedSequence | AppendOnlySequence) for state in states):
        raise Error("it adds to a sequence that another loop builds; fix the input shapes")
    return _RolledLoop(node, count, states, body).emit()


class _RolledLoop:
    def __init__(self, node: Node, count: Size, states: Sequence[OnnxValue], body: Body) -> None:
        self._builder, self._context = node.builder, node.context
        self._count, self._states, self._body = count, states, body
        self._first = [node.context.tensor(state) for state in states if not isinstance(state, tuple)]
        # Each tensor state's sizes. None stands for one that the body changes.
        self._shapes: list[list[Size | None]] = [list(sizes(state)) for state in self._first]
        self._rows: list[Expr] = []
        self._may_end_early = False

    def emit(self) -> list[OnnxValue]:
        builder, rewind_draws = self._builder, self._context.random.checkpoint()
        # A size is taken to stay until the body shows otherwise. The body is then converted again.
        while True:
            changing = self._changing_sizes()
            with self._context.only_if(relax.const(True)):  # the loop may never run
                repeated = build_body(builder, self._emit_body, is_dataflow=False)
            if changing == self._changing_sizes():
                break
            rewind_draws()
        casts = [b.ty for block in repeated.blocks for b in block.bindings if isinstance(b, relax.MatchCast)]
        local = set(relax.analysis.definable_tir_vars_in_type(relax.TupleType(casts)))
        local -= set(variables(self._count, [tensor.ty for tensor in self._first]))
        row_shapes = [[None if local.intersection(variables(n)) else n for n in sizes(r)] for r in self._rows]

        def emit_nothing() -> Expr:
            shapes = [[0, *(0 if size is None else size for size in shape)] for shape in row_shapes]
            empty = map(relax.op.zeros, map(relax.ShapeExpr, shapes), map(dtype, self._rows))
            return relax.Tuple([*self._first, *map(builder.emit, empty)])

        skipped = build_body(builder, emit_nothing, is_dataflow=False)
        results = builder.emit(relax.If(int64(self._count) > 0, repeated, skipped))
        length = Var(builder.get_unique_name("iterations"), "int64") if self._may_end_early else self._count
        shapes = [*self._shapes, *([length, *shape] for shape in row_shapes)]
        return self._arranged([with_sizes(builder, results[i], shape) for i, shape in enumerate(shapes)])

    def _changing_sizes(self) -> int:
        return sum(size is None for shape in self._shapes for size in shape)

    def _emit_body(self) -> Expr:
        builder, tensor = self._builder, self._context.tensor
        shapes = [
            [Var(builder.get_unique_name("size"), "int64") if size is None else size for size in shape]
            for shape in self._shapes
        ]
        iteration, tensors = loop.begin_loop(builder, self._count, self._first, shapes)
        unused = iter(tensors)
        states = [AppendOnlySequence() if isinstance(x, tuple) else next(unused) for x in self._states]
        with self._context.random.in_loop(iteration):
            result = self._body(iteration, states)
        following, appended = list[Expr](), list[OnnxValue]()
        for old, new in zip(states, result.states, strict=True):
            if not isinstance(old, AppendOnlySequence):
                following.append(tensor(new))
            elif isinstance(new, AppendOnlySequence) and len(new.appended) == 1:
                appended += new.appended
            else:
                raise Error("each iteration must append one tensor to a sequence; fix the input shapes")
        for shape, old, new in zip(self._shapes, tensors, following, strict=True):
            if len(sizes(old)) != len(sizes(new)) or dtype(old) != dtype(new):
                raise Error(f"its body turns a state of {old.ty} into {new.ty}; keep its rank and type")
            shape[:] = [
                n if n is not None and same_size(n, m) else None
                for n, m in zip(shape, sizes(new), strict=True)
            ]

        self._rows = [tensor(row) for row in (*appended, *result.rows)]
        self._may_end_early = result.goes_on is not None
        # Doubling keeps the copies linear where the count is only a bound.
        capacity = smaller(self._count, 2 * iteration + 16) if self._may_end_early else self._count
        stacks = [loop.append_row(builder, iteration, row, capacity) for row in self._rows]
        return loop.end_loop(builder, result.goes_on, [*following, *stacks])

    def _arranged(self, tensors: list[Expr]) -> list[OnnxValue]:
        """The loop's results in the model's order, in which sequences stand among the states."""
        last, stacks = iter(tensors[: len(self._first)]), iter(tensors[len(self._first) :])
        states = [
            StackedSequence(x, next(stacks)) if isinstance(x, tuple) else next(last) for x in self._states
        ]
        return [*states, *stacks]
