"""Products, convolutions, norms and recurrent layers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from tvm import relax, tirx
from tvm.ir import Expr
from tvm.relax.op import nn

from relax_passes.errors import Error
from relax_passes.frontends.torch.converters.registry import converts
from relax_passes.frontends.torch.node import Node, Operand
from relax_passes.ir.compute import compute, sizes
from relax_passes.ir.exprs import Size, is_one, same_size
from relax_passes.ir.sizes import aligned, broadcast, is_empty, product
from relax_passes.operators import recurrent
from relax_passes.operators.grouped_matmul import grouped_matmul


@converts("matmul", "mm", "bmm")
def _matmul(node: Node, a: Expr, b: Expr) -> Expr:
    left, right = sizes(a), sizes(b) if b.ty.ndim > 1 else [*sizes(b), 1]
    batch, columns = broadcast(left[:-2], right[:-2]), sizes(b)[1:][-1:]
    if is_empty(left) or is_empty(right):
        return node.full(0, [*batch, *left[-2:-1], *columns])

    a = node.conform(a, [*aligned(left[:-2], batch), *left[-2:]])
    b = node.conform(node.reshape(b, right), [*aligned(right[:-2], batch), left[-1], right[-1]])
    return node.reshape(relax.op.matmul(a, b), [*batch, *left[-2:-1], *columns])


@converts("grouped_mm_fallback", library="transformers")
@converts("_grouped_mm")
def _grouped_matmul(
    node: Node, a: Expr, b: Expr, ends: Expr | None, bias: Expr | None = None, *_: Any
) -> Expr:
    if bias is not None or a.ty.ndim == b.ty.ndim == 2:
        raise Error("a bias, or groups along the summed axis, are not supported; use a matmul for each group")
    if ends is None:
        return node.cast(_matmul(node, a, b))
    if a.ty.ndim == 3:
        product = _grouped_matmul(node, node.permute(b, [1, 0]), node.permute(a, [0, 2, 1]), ends)
        return node.permute(product, [1, 0])
    node.require_equal(sizes(a)[1], sizes(b)[1])
    return node.cast(grouped_matmul(node.builder, a, b, node.conform(ends, sizes(b)[:1])))


@converts("linear")
def _linear(node: Node, x: Expr, weight: Expr, bias: Expr | None) -> Expr:
    result = _matmul(node, x, node.permute(weight, range(weight.ty.ndim)[::-1]))
    return result if bias is None else result + bias


@converts("addmm")
def _add_product(node: Node, bias: Expr, a: Expr, b: Expr, beta: Operand, alpha: Operand) -> Expr:
    def scaled(x: Expr, factor: Operand) -> Expr:
        return x if isinstance(factor, int | float) and factor == 1 else x * node.cast(factor)

    # Flattened rows are usually unflattened next, and that view would keep what follows from fusing.
    view = node.source.args[1]
    if view.target is torch.ops.aten.view.default and bias.ty.ndim < 2:
        shape = [node.symbols.size(size) for size in view.args[0].meta["val"].shape]
        a = node.reshape(a, shape) if len(shape) > 2 and same_size(shape[-1], sizes(a)[-1]) else a
    result = scaled(_matmul(node, a, b), alpha)
    is_unused = isinstance(beta, int | float) and beta == 0  # and then even its NaNs do not count
    return node.reshape(result if is_unused else result + scaled(node.operands(bias)[0], beta), node.shape)


@converts("convolution")
def _convolution(node: Node, x: Expr, weight: Expr, bias: Expr | None, *settings: Any) -> Expr:
    strides, padding, dilation, is_transposed, output_padding, groups = settings
    rank = x.ty.ndim - 2
    options = {"strides": strides, "padding": padding, "dilation": dilation}
    options |= {"output_padding": output_padding} if is_transposed else {}
    options = {name: tuple(value * rank if len(value) == 1 else value) for name, value in options.items()}
    convolve = partial(_transposed_convolution, node) if is_transposed else getattr(nn, f"conv{rank}d")
    result = convolve(x, weight, groups=groups, **options)
    return result if bias is None else result + node.reshape(bias, [*sizes(bias), *[1] * rank])


def _transposed_convolution(
    node: Node, x: Expr, weight: Expr, padding: Sequence[int], output_padding: Sequence[int], **options: Any
) -> Expr:
    """Relax keeps the output padding below the stride, and PyTorch only below the stride or the dilation."""
    after, grown, zeros = [], [], [0, 0, 0, 0]
    for cropped, extra, stride in zip(padding, output_padding, options["strides"], strict=True):
        grown.append(min(extra, stride - 1))
        after.append(max(cropped - (extra - grown[-1]), 0))
        zeros += [0, max(extra - grown[-1] - cropped, 0)]
    operator = getattr(nn, f"conv{len(padding)}d_transpose")
    result = operator(x, weight, padding=(*padding, *after), output_padding=tuple(grown), **options)
    return nn.pad(node.emit(result), zeros) if any(zeros) else result


def _softmax(function: Callable[[Expr, int], Expr]) -> Callable[..., Expr]:
    def convert(node: Node, x: Expr, axis: int, _widens: bool) -> Expr:
        return node.reshape(function(node.reshape(node.cast(x), node.shape or [1]), axis), node.shape)

    return convert


converts("_softmax")(_softmax(nn.softmax))
converts("_log_softmax")(_softmax(nn.log_softmax))


def _affine(node: Node, shape: Sequence[Size], weight: Expr | None, bias: Expr | None) -> list[Expr]:
    return [
        node.full(neutral if given is None else given, shape) for given, neutral in ((weight, 1), (bias, 0))
    ]


@converts("layer_norm")
def _layer_norm(
    node: Node, x: Expr, shape: list[Size], weight: Expr | None, bias: Expr | None, epsilon: float, *_: Any
) -> Expr:
    axes = list(range(x.ty.ndim - len(shape), x.ty.ndim))
    return nn.layer_norm(x, *_affine(node, shape, weight, bias), axes, epsilon)


@converts("rms_norm")
def _rms_norm(node: Node, x: Expr, shape: list[Size], weight: Expr | None, epsilon: float | None) -> Expr:
    default = torch.finfo(torch.float64 if node.dtype == "float64" else torch.float32).eps
    axes = list(range(x.ty.ndim - len(shape), x.ty.ndim))
    scale, _ = _affine(node, shape, weight, None)
    return nn.rms_norm(x, scale, axes, default if epsilon is None else epsilon)


@converts("group_norm")
def _group_norm(
    node: Node, x: Expr, groups: int, weight: Expr | None, bias: Expr | None, epsilon: float, *_: Any
) -> Expr:
    data = node.reshape(x, sizes(x) if x.ty.ndim > 2 else [*sizes(x), 1])
    operands = node.without_bfloat16(data, *_affine(node, sizes(x)[1:2], weight, bias))
    result = nn.group_norm(*operands, groups, 1, list(range(2, data.ty.ndim)), epsilon)
    return node.reshape(node.cast(result), sizes(x))


@converts("_native_batch_norm_legit_no_training")
def _batch_norm(
    node: Node,
    x: Expr,
    weight: Expr | None,
    bias: Expr | None,
    mean: Expr,
    variance: Expr,
    _: Any,
    epsilon: float,
) -> list[Expr]:
    parameters = [*_affine(node, sizes(mean), weight, bias), node.cast(mean), node.cast(variance)]
    return [relax.TupleGetItem(nn.batch_norm(x, *parameters, axis=1, epsilon=epsilon, training=False), 0)]


@converts("_native_batch_norm_legit.no_stats")
def _norm_by_own_statistics(
    node: Node, x: Expr, weight: Expr | None, bias: Expr | None, _training: bool, _: Any, epsilon: float
) -> list[Expr]:
    """It is also how an instance norm arrives, with the batch among the channels."""
    batch, channels, *rest = sizes(x)
    order = [1, 0, *range(2, x.ty.ndim)]
    affine = _affine(node, [channels], weight, bias)
    if is_one(batch) and rest:
        return [nn.instance_norm(x, *affine, 1, order[2:], epsilon)]
    rows = node.reshape(node.permute(x, order), [1, channels, product([batch, *rest])])
    result = node.reshape(nn.instance_norm(rows, *affine, 1, [2], epsilon), [channels, batch, *rest])
    return [node.permute(result, order)]


@converts("instance_norm")
def _instance_norm(node: Node, x: Expr, weight: Expr | None, bias: Expr | None, *settings: Any) -> Expr:
    mean, variance, uses_own_statistics, momentum, epsilon, _ = settings
    if not uses_own_statistics:
        return _batch_norm(node, x, weight, bias, mean, variance, momentum, epsilon)[0]
    if mean is not None:
        raise Error("it updates its running statistics; call model.eval() before exporting")
    return nn.instance_norm(
        x, *_affine(node, sizes(x)[1:2], weight, bias), 1, list(range(2, x.ty.ndim)), epsilon
    )


# The forms in a program that is already decomposed. Their statistics serve only training.
converts("native_layer_norm")(lambda *arguments: [_layer_norm(*arguments)])
converts("_fused_rms_norm")(lambda *arguments: [_rms_norm(*arguments)])
converts("native_group_norm")(lambda node, x, w, b, *rest: [_group_norm(node, x, rest[3], w, b, rest[4])])


def _recurrent(cell: Callable[..., tuple[Expr, ...]]) -> Callable[..., list[Expr]]:
    def convert(node: Node, x: Expr, initial: Any, parameters: list[Expr], *settings: Any) -> list[Expr]:
        has_biases, layers, dropout, is_training, is_bidirectional, is_batch_first = settings
        directions, each = 1 + is_bidirectional, 4 if has_biases else 2
        if is_training and dropout and layers > 1:
            raise Error("it drops out at random; call model.eval() before exporting")
        if len(parameters) != layers * directions * each:
            raise Error("an LSTM with proj_size is not supported")

        def entry(states: Expr, position: int) -> Expr:
            return compute(node.builder, "state", sizes(states)[1:], lambda at, s: s(position, *at), states)

        order, finals = [1, 0, 2] if is_batch_first else [0, 1, 2], []
        initials = initial if isinstance(initial, list) else [initial]
        x = node.permute(x, order)
        for first in range(0, layers * directions, directions):
            outputs = []
            for position in range(first, first + directions):
                hidden, *others = (entry(states, position) for states in initials)
                w, r, *biases = parameters[position * each : (position + 1) * each]
                w_bias, r_bias = biases or (None, None)
                layer = recurrent.Layer(x, w, r, w_bias, r_bias, hidden, reverse=position > first)
                output, *final = cell(node.builder, layer, *others)
                outputs.append(output)
                finals.append([node.reshape(state, [1, *sizes(state)]) for state in final])
            x = node.emit(relax.op.concat(outputs, 2)) if is_bidirectional else outputs[0]
        return [
            node.permute(x, order),
            *(relax.op.concat(list(states), 0) for states in zip(*finals, strict=True)),
        ]

    return convert


converts("lstm.input")(_recurrent(recurrent.lstm))
converts("gru.input")(_recurrent(recurrent.gru))
converts("rnn_tanh.input")(_recurrent(recurrent.rnn))
converts("rnn_relu.input")(_recurrent(partial(recurrent.rnn, activation=lambda x: tirx.max(x, 0))))
