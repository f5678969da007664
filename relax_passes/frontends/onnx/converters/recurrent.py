"""RNN, GRU and LSTM."""

from collections.abc import Callable, Sequence

from tvm import relax, tirx
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.frontends.onnx.converters.registry import Result, converts
from relax_passes.frontends.onnx.node import Node
from relax_passes.ir.compute import Scalar, clamped, emitted, sizes
from relax_passes.operators import recurrent
from relax_passes.operators.indexing import slice_axis
from relax_passes.operators.recurrent import Activation, Layer

# Each activation, with the defaults of the α and β that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Scalar], tuple[float, ...]]] = {
    "relu": (lambda x: tirx.max(x, 0), ()),
    "tanh": (tirx.tanh, ()),
    "sigmoid": (tirx.sigmoid, ()),
    "affine": (lambda x, a, b: x * a + b, (1, 0)),
    "leakyrelu": (lambda x, a: tirx.Select(x < 0, x * a, x), (0.01,)),
    "thresholdedrelu": (lambda x, a: tirx.Select(x > a, x, tirx.const(0, x.ty)), (1,)),
    "scaledtanh": (lambda x, a, b: tirx.tanh(x * b) * a, (1, 1)),
    "hardsigmoid": (lambda x, a, b: clamped(x * a + b, 0, 1), (0.2, 0.5)),
    "elu": (lambda x, a: tirx.Select(x < 0, (tirx.exp(x) - 1) * a, x), (1,)),
    "softsign": (lambda x: x / (tirx.abs(x) + 1), ()),
    "softplus": (lambda x: tirx.max(x, 0) + tirx.log1p(tirx.exp(-tirx.abs(x))), ()),
}
_DEFAULTS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activations(node: Node, directions: int) -> list[list[Activation]]:
    count = len(_DEFAULTS[node.op_type])
    limit = node.attrs.get("clip", 0)
    names = [name.lower() for name in node.attrs.get("activations") or _DEFAULTS[node.op_type] * directions]
    if len(names) < count * directions or not set(names) <= set(_ACTIVATIONS):
        raise Error(
            f"expected {count * directions} of the activations {', '.join(_ACTIVATIONS)}; got {names}"
        )
    given = [iter(node.attrs.get(f"activation_{name}", ())) for name in ("alpha", "beta")]

    def activation(position: int, name: str) -> Activation:
        function, defaults = _ACTIVATIONS[name]
        parameters = [next(source, default) for source, default in zip(given, defaults, strict=False)]
        is_clipped = limit > 0 and position % count < 2  # an LSTM's cell is not a gate
        return lambda x: function(clamped(x, -limit, limit) if is_clipped else x, *parameters)

    functions = [activation(*pair) for pair in enumerate(names)]
    return [functions[side * count : (side + 1) * count] for side in range(directions)]


@converts("RNN", "GRU", "LSTM")
def _recurrent(node: Node) -> Result:
    if node.attrs["direction"] not in _DIRECTIONS:
        raise Error(
            f"the direction {node.attrs['direction']!r} is unknown; use one of {', '.join(_DIRECTIONS)}"
        )
    directions = _DIRECTIONS[node.attrs["direction"]]
    is_batch_first = node.attrs.get("layout")
    functions = _activations(node, len(directions))
    sides = [_direction(node, side, reverse, functions[side]) for side, reverse in enumerate(directions)]
    outputs, *states = (list(parts) for parts in zip(*sides, strict=True))
    if not is_batch_first:
        return [relax.op.stack(outputs, 1), *(relax.op.stack(state, 0) for state in states)]
    return [
        relax.op.permute_dims(relax.op.stack(outputs, 2), [1, 0, 2, 3]),
        *(relax.op.stack(s, 1) for s in states),
    ]


def _direction(node: Node, side: int, reverse: bool, activations: Sequence[Activation]) -> tuple[Expr, ...]:
    builder = node.builder
    count = len(_DIRECTIONS[node.attrs["direction"]])
    width = node.shape(2)[-1]
    rows, features = _GATES[node.op_type] * width, node.shape(1)[-1]

    def time_first(index: int) -> Expr:
        tensor = node.tensor(index)
        if node.attrs.get("layout"):
            return emitted(builder, relax.op.permute_dims(tensor, [1, 0, 2]))
        return tensor

    def own(tensor: Expr, *shape: int) -> Expr:
        whole = node.context.conformed(tensor, [count, *shape])
        return builder.emit(relax.op.squeeze(slice_axis(builder, whole, 0, side, side + 1), [0]))

    x = time_first(0)
    steps, batch, _ = sizes(x)
    hidden, cell = (own(time_first(index), batch, width) if node.has(index) else None for index in (5, 6))
    biases = [
        slice_axis(builder, own(node.tensor(3), 2 * rows), 0, i, i + rows) if node.has(3) else None
        for i in (0, rows)
    ]
    if node.has(4):
        node.check_indices(4, [steps + 1], allows_negative=False)
    layer = Layer(
        node.context.conformed(x, [steps, batch, features]),
        own(node.tensor(1), rows, features),
        own(node.tensor(2), rows, width),
        w_bias=biases[0],
        r_bias=biases[1],
        hidden=hidden,
        lengths=node.context.conformed(node.tensor(4), [batch]) if node.has(4) else None,
        reverse=reverse,
    )
    if node.op_type == "RNN":
        return recurrent.rnn(builder, layer, *activations)
    if node.op_type == "GRU":
        return recurrent.gru(builder, layer, "zrh", bool(node.attrs.get("linear_before_reset")), activations)
    peepholes = own(node.tensor(7), 3 * width) if node.has(7) else None
    is_coupled, rounds = (bool(node.attrs.get(name)) for name in ("input_forget", "rounds_to_bytes"))
    return recurrent.lstm(builder, layer, cell, "iofc", peepholes, is_coupled, activations, rounds)
