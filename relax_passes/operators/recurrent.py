"""Recurrent layers of any length. One product covers all steps' inputs; then the steps run in order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import relax, tirx
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.ir.compute import Scalar, clamped, converted, dtype, emitted, int64, sizes, wide_type
from relax_passes.ir.multi_dispatch import emit_multi_dispatch
from relax_passes.ir.sizes import ceil_div, is_fixed, simplified
from relax_passes.ir.statements import (
    TEAM_SCOPE,
    TEAM_SIZE,
    allocate,
    assign,
    for_each,
    let,
    repeat,
    scratch,
    together,
    variable,
)

Activation = Callable[[Scalar], Scalar]

# A wider layer has too many weights for one core to read at each step, so each of its steps is a dispatch.
_MAX_TEAM_WIDTH = 256
# The loop iterations in one dispatch: within the limit of every driver, and far within a GPU's watchdog.
_ITERATIONS_PER_DISPATCH = 32768


@dataclass(frozen=True)
class Layer:
    """One direction of a recurrent layer.

    `x` is [step, batch, input]; weights and biases have a block of rows for each gate.
    """

    x: Expr
    w: Expr
    r: Expr
    w_bias: Expr | None = None
    r_bias: Expr | None = None
    hidden: Expr | None = None
    # Past its length, a sequence keeps its state and gives zeros.
    lengths: Expr | None = None
    reverse: bool = False


@dataclass(frozen=True)
class _Step:
    """What the thread of one hidden unit sees."""

    # A gate's input projection, with its bias.
    given: Callable[[int], Scalar]
    # The given gates' recurrent projections of a state, with their biases.
    recurrent: Callable[[Sequence[int], int], list[Scalar]]
    # The least and the greatest of zero and of all units' values in a state.
    extremes: Callable[[int], tuple[Scalar, Scalar]]
    # Each state's value at this unit.
    states: list[Scalar]
    # An element of the extra vector.
    extra: Callable[[int], Scalar]


# One phase of a step, which gives the new values of the states.
_Phase = Callable[[_Step], Sequence[Scalar]]


def rnn(builder: relax.BlockBuilder, layer: Layer, activation: Activation = tirx.tanh) -> tuple[Expr, ...]:
    """A plain RNN. It gives all outputs as [step, batch, hidden], and the last."""
    return _run(builder, "rnn", layer, 1, [], [lambda s: [activation(s.given(0) + s.recurrent([0], 0)[0])]])


def gru(
    builder: relax.BlockBuilder,
    layer: Layer,
    order: str = "rzh",
    linear_before_reset: bool = True,
    activations: Sequence[Activation] = (tirx.sigmoid, tirx.tanh),
) -> tuple[Expr, ...]:
    r, z, h = map(order.index, "rzh")
    gate, candidate = activations

    def blend(step: _Step, update: Scalar, memory: Scalar) -> Scalar:
        kept = let(gate(step.given(z) + update))
        return (1 - kept) * candidate(step.given(h) + memory) + kept * step.states[0]

    def whole(step: _Step) -> list[Scalar]:
        reset, update, memory = step.recurrent([r, z, h], 0)
        return [blend(step, update, gate(step.given(r) + reset) * memory)]

    # Otherwise the product needs every unit's reset state, which takes a phase and a state of its own.
    def reset(step: _Step) -> list[Scalar]:
        return [step.states[0], gate(step.given(r) + step.recurrent([r], 0)[0]) * step.states[0]]

    def update(step: _Step) -> list[Scalar]:
        return [blend(step, *step.recurrent([z], 0), *step.recurrent([h], 1)), step.states[1]]

    if linear_before_reset:
        return _run(builder, "gru", layer, 3, [], [whole])
    return _run(builder, "gru", layer, 3, [None], [reset, update])[:2]


def lstm(
    builder: relax.BlockBuilder,
    layer: Layer,
    cell: Expr | None = None,
    order: str = "ifco",
    peepholes: Expr | None = None,
    couples_input_and_forget: bool = False,
    activations: Sequence[Activation] = (tirx.sigmoid, tirx.tanh, tirx.tanh),
    rounds_to_bytes: bool = False,
) -> tuple[Expr, ...]:
    """An LSTM.

    It gives all outputs, the last one and the last cell. `peepholes` has blocks for the input, output and
    forget gates. With `rounds_to_bytes`, each sequence's output is quantized for the next step's product.
    """
    gates = [order.index(name) for name in "ifco"]
    gate, candidate, squash = activations

    def phase(step: _Step) -> list[Scalar]:
        def peep(block: int, total: Scalar, memory: Scalar) -> Scalar:
            return gate(total if peepholes is None else total + step.extra(block) * memory)

        shares = step.recurrent(gates, 2 if rounds_to_bytes else 0)
        i, f, c, o = (step.given(g) + share for g, share in zip(gates, shares, strict=True))
        old = step.states[1]
        taken = let(peep(0, i, old))
        new = let((1 - taken if couples_input_and_forget else peep(2, f, old)) * old + taken * candidate(c))
        return [peep(1, o, new) * squash(new), new, *step.states[2:]]

    def rounding(step: _Step) -> list[Scalar]:
        low, high = step.extremes(0)
        scale = let(tirx.Select(high > low, (high - low) / 255, tirx.const(1, low.ty)))
        zero_point = let(tirx.nearbyint(clamped(-low / scale, 0, 255)))
        centered = clamped(tirx.nearbyint(step.states[0] / scale), -zero_point, 255 - zero_point)
        return [*step.states[:2], centered * scale]

    if rounds_to_bytes:
        return _run(builder, "lstm", layer, 4, [cell, None], [rounding, phase], peepholes)[:3]
    return _run(builder, "lstm", layer, 4, [cell], [phase], peepholes)


def _run(
    builder: relax.BlockBuilder,
    name: str,
    layer: Layer,
    gates: int,
    more_states: Sequence[Expr | None],
    phases: Sequence[_Phase],
    extra: Expr | None = None,
) -> tuple[Expr, ...]:
    x, r = emitted(builder, layer.x), emitted(builder, layer.r)
    steps, batch, _ = sizes(x)
    rows, width = sizes(r)
    real = wide_type(dtype(x))
    if is_fixed(rows, width) and rows != gates * width:
        raise Error(f"the recurrent weights have the shape {[rows, width]}, not {[gates * width, width]}")

    def or_zeros(tensor: Expr | None, *shape: Any) -> Expr:
        return converted(builder, relax.op.zeros(list(shape), real) if tensor is None else tensor, real)

    given = relax.op.matmul(
        converted(builder, x, real), relax.op.permute_dims(converted(builder, layer.w, real))
    )
    if layer.w_bias is not None:
        given = relax.op.add(given, converted(builder, layer.w_bias, real))
    operands = {
        "given": given,
        "weights": relax.op.permute_dims(converted(builder, r, real)),
        "bias": or_zeros(layer.r_bias, rows),
        "initial": relax.op.stack([or_zeros(state, batch, width) for state in (layer.hidden, *more_states)]),
        "extra": extra,
        "lengths": layer.lengths,
    }
    tensors = {key: emitted(builder, tensor) for key, tensor in operands.items() if tensor is not None}

    def body(*buffers: Any) -> None:
        inputs = dict(zip(tensors, buffers, strict=False))
        _emit_steps(inputs, buffers[len(tensors) :], phases, layer.reverse, real)

    shapes = [[steps, batch, width], *[[batch, width]] * (1 + len(more_states))]
    types = [relax.TensorType(shape, dtype(x)) for shape in shapes]
    results = emit_multi_dispatch(builder, name, body, list(tensors.values()), types)
    return tuple(builder.emit(relax.TupleGetItem(results, i)) for i in range(len(types)))


def _emit_steps(
    inputs: dict[str, Any], results: Sequence[Any], phases: Sequence[_Phase], reverse: bool, real: str
) -> None:
    outputs, *finals = results
    steps, batch, width = outputs.shape
    cell = _Cell(inputs, outputs, len(finals), reverse, real)
    # The states are double-buffered: each phase reads one side and writes the other.
    states = scratch([2, *inputs["initial"].shape], real)
    with for_each(inputs["initial"].shape) as at:
        assign(states, [0, *at], inputs["initial"][tuple(at)])
    if is_fixed(simplified(width)) and 0 < simplified(width) <= _MAX_TEAM_WIDTH:
        _loop_in_teams(cell, phases, states)
    else:
        with repeat(steps) as count:
            for number, phase in enumerate(phases):
                with for_each([batch, width]) as (row, unit):
                    cell.advance(phase, count, row, unit, states, (count * len(phases) + number) % 2, row)
    with for_each([batch, width]) as at:
        for state, final in enumerate(finals):
            assign(final, at, states[(steps * len(phases) % 2, state, *at)].astype(str(final.dtype)))


@dataclass(frozen=True)
class _Cell:
    inputs: dict[str, Any]
    outputs: Any
    state_count: int
    reverse: bool
    real: str

    def advance(
        self, phase: _Phase, count: Scalar, row: Scalar, unit: Scalar, states: Any, side: Scalar, slot: Scalar
    ) -> None:
        """Compute one phase for one hidden unit. `slot` is where `states` holds this row."""
        inputs, (steps, _, width) = self.inputs, self.outputs.shape

        def recurrent(gates: Sequence[int], state: int) -> list[Scalar]:
            accumulators = [variable(inputs["bias"][gate * width + unit]) for gate in gates]
            with repeat(width) as k:
                for gate, total in zip(gates, accumulators, strict=True):
                    term = states[side, state, slot, k] * inputs["weights"][k, gate * width + unit]
                    assign(total, [0], total[0] + term)
            return [total[0] for total in accumulators]

        def extremes(state: int) -> tuple[Scalar, Scalar]:
            low, high = (variable(tirx.const(0, self.real)) for _ in range(2))
            with repeat(width) as k:
                assign(low, [0], tirx.min(low[0], states[side, state, slot, k]))
                assign(high, [0], tirx.max(high[0], states[side, state, slot, k]))
            return low[0], high[0]

        length = let(clamped(int64(inputs["lengths"][row]), 0, steps)) if "lengths" in inputs else steps
        is_running = count < length
        time = let(tirx.Select(is_running, length - 1 - count, count)) if self.reverse else count
        step = _Step(
            lambda gate: inputs["given"][time, row, gate * width + unit],
            recurrent,
            extremes,
            [let(states[side, state, slot, unit]) for state in range(self.state_count)],
            lambda block: inputs["extra"][block * width + unit].astype(self.real),
        )
        values = [let(value) for value in phase(step)]
        for state, (new, old) in enumerate(zip(values, step.states, strict=True)):
            assign(states, [1 - side, state, slot, unit], tirx.Select(is_running, new, old))
        output = tirx.Select(is_running, values[0], tirx.const(0, self.real))
        assign(self.outputs, [time, row, unit], output.astype(str(self.outputs.dtype)))


def _loop_in_teams(cell: _Cell, phases: Sequence[_Phase], states: Any) -> None:
    """Give each sequence a team of threads, which takes many steps with the states in shared memory."""
    steps, batch, width = map(simplified, cell.outputs.shape)
    products = 2 * len(phases) - 1
    # An even number of steps leaves the states on side 0.
    steps_per_dispatch = (
        _ITERATIONS_PER_DISPATCH // (ceil_div(width, TEAM_SIZE) * products * (width + 2) + 1) // 2 * 2
    )
    with repeat(ceil_div(steps, steps_per_dispatch)) as part, for_each([batch]) as (row,):
        shared = allocate("states", [2, cell.state_count, 1, width], cell.real, TEAM_SCOPE)
        first = part * steps_per_dispatch
        taken = tirx.min(steps - first, steps_per_dispatch)
        with together(width) as unit:
            for state in range(cell.state_count):
                assign(shared, [0, state, 0, unit], states[0, state, row, unit])
        with repeat(taken) as step:
            for number, phase in enumerate(phases):
                with together(width) as unit:
                    cell.advance(phase, first + step, row, unit, shared, (step * len(phases) + number) % 2, 0)
        with together(width) as unit:
            side = taken * len(phases) % 2
            for state in range(cell.state_count):
                assign(states, [side, state, row, unit], shared[side, state, 0, unit])
