"""The statements of random PyTorch programs. Each function gives a line of Python about the tensor `x`.

A line's kind says when its result is exact, as in `tests.frontends.onnx.random_graphs`.
"""

from tests.frontends.onnx.random_graphs.drawing import need


def activation(draw, x):
    name = draw.pick(
        "F.gelu F.silu torch.tanh torch.sigmoid F.softplus F.elu torch.sin torch.erf F.hardswish"
    )
    # PyTorch's GELU of an infinity is NaN.
    draw.allows_special_values &= name != "F.gelu"
    return f"{name}({x})", "smooth"


def simple_function(draw, x):
    return draw.pick(
        [f"{x}.abs()", f"-{x}", f"{x}.relu()", f"{x}.clamp(-1, 1)", f"{x}.nan_to_num(1, 2, -2)"]
    ), "moves"


def arithmetic(draw, x):
    y = draw.partner(x)
    if draw.chance(0.3):
        return f"torch.{draw.pick('maximum minimum')}({x}, {y})", "moves"
    return f"{x} {draw.pick('+ - *')} {draw.pick([y, y, '2', '0.5'])}", "arithmetic"


def shared_value(draw, x):
    for _ in range(draw.between(1, 6)):
        x = draw.add(f"{x}.sin() - {x}", "smooth")
    return f"{x} * {x}", "smooth"


def comparison(draw, x):
    y = draw.partner(x)
    test = f"({x} {draw.pick('< <= == != > >=')} {y})"
    return draw.pick([test, f"torch.where({test}, {x}, {y})", f"{x}.masked_fill({test}, 1)"]), "jumps"


def rounding(draw, x):
    choices = [f"{x}.floor()", f"{x}.round()", f"{x}.sign()", f"{x} % 3", f"{x} // 2", f"{x}.isnan()"]
    return draw.pick(choices), "jumps"


def cast(draw, x):
    if draw.chance():
        return f"{x}.{draw.pick('float half double')}()", "moves"
    draw.allows_special_values = False
    return f"{x}.{draw.pick('long int bool')}()", "jumps"


def rounding_to_half(draw, x):
    narrow = draw.pick("half bfloat16")
    return f"(({x}.float() * 1.005).{narrow}().float() - {x}.float()) * 1024", "jumps"


def one_value(draw, x):
    """However `x` was rounded, one of its elements is its largest."""
    need(draw.shape(x))
    draw.allows_special_values = False
    best = draw.pick([f"{x}.amax(-1, True)", f"{x}.topk(1).values", f"{x}.sort().values[..., -1:]"])
    return f"({x} == {best}).any(-1)", "exact"


def reduction(draw, x):
    name = draw.pick("sum sum mean amax amin var std logsumexp norm argmax any count_nonzero")
    kinds = {"sum": "arithmetic", "amax": "moves", "amin": "moves"}
    kind = "jumps" if name in ("argmax", "any", "count_nonzero") else kinds.get(name, "smooth")
    axis = f"dim={draw.axis(x)}" if name == "logsumexp" or draw.chance(0.6) else ""
    return f"{x}.{name}({axis})", kind


def along_an_axis(draw, x):
    axis = draw.axis(x)
    return draw.pick(
        [
            (f"{x}.cumsum({axis})", "arithmetic"),
            (f"{x}.softmax({axis})", "smooth"),
            (f"{x}.log_softmax({axis})", "smooth"),
            (f"{x}.sort({axis}).values", "moves"),
            (f"{x}.argsort(dim={axis}, stable=True)", "jumps"),
            (f"{x}.cummax({axis}).values", "moves"),
            (f"F.layer_norm({x}, {x}.shape[-1:], eps=0.1)", "smooth"),
        ]
    )


def _view(draw, x):
    axis, other = draw.axis(x), draw.axis(x)
    before = ":, " * (axis % len(draw.shape(x)))
    return draw.pick(
        [
            f"{x}.transpose({axis}, {other})",
            f"{x}[{before}{draw.pick('1: :-1 ::2 1::3 :2 0 -1')}]",
            f"{x}.unsqueeze({axis})",
            f"{x}.diagonal({draw.between(-1, 1)}, {axis}, {other})",
            f"{x}.chunk(2, {axis})[0]",
        ]
    )


def view(draw, x):
    return _view(draw, x), "moves"


def write(draw, x):
    """Through a view, so that `x` and all its other views change. Later lines read `x` again."""
    need(draw.is_exact[x])
    target = draw.add(_view(draw, x), "moves") if draw.chance(0.8) else x
    y = draw.partner(target)
    change = draw.pick(
        ["add_(1)", "mul_(2)", "zero_()", "neg_()", f"copy_({y}.clone())", f"sub_({y}.clone())"]
    )
    draw.add(f"{target}.{change}", "jumps")
    return f"{x} + 0", "moves"


def copying_move(draw, x):
    axis = draw.axis(x)
    choices = [
        f"{x}.flip({axis})",
        f"{x}.roll({draw.between(-2, 3)}, {axis})",
        f"{x}.flatten({axis}).clone()",
        f"torch.cat([{x}, -{x}, {x}], {axis})",
        f"torch.stack([{x}, {draw.partner(x)}], {axis})",
        f"{x}.repeat_interleave(2, {axis})",
        f"{x}[None].expand(2, *{x}.shape).clone()",
        f"F.pad({x}, ({draw.between(-1, 2)}, {draw.between(0, 2)}), value=1)",
        f"{x}.tril({draw.between(-1, 1)})",
    ]
    return draw.pick(choices), "moves"


def indexing(draw, x):
    axis = draw.axis(x)
    indices = f"({x}.nan_to_num(0, 0, 0).abs().long() % 2)"
    choices = [
        (f"{x}.gather({axis}, {indices})", "jumps"),
        (f"{x}.scatter_add({axis}, {indices}, {x})", "jumps"),
        (f"{x}.index_select({axis}, torch.tensor([1, 0, 1]))", "moves"),
        (f"{x}[..., torch.tensor([-1, 0])]", "moves"),
        (f"{x}[{x} > 0]", "jumps"),
    ]
    return draw.pick(choices)


def layer(draw, x):
    shape = draw.shape(x)
    need(shape)
    if len(shape) in (3, 4) and draw.chance():
        rank, size = len(shape) - 2, draw.pick([1, 3])
        weight = draw.weight([draw.pick([3, 8]), shape[1], *[size] * rank], x)
        return f"F.conv{rank}d({x}, {weight}, stride={draw.between(1, 2)}, padding={size // 2})", "smooth"
    width = draw.pick([5, 32, 64])
    hidden = draw.add(f"F.linear({x}, {draw.weight([width, shape[-1]], x)})", "smooth")
    return f"{hidden}.tanh() @ {draw.weight([width, draw.pick([1, 6, 32])], x)}", "smooth"


def product(draw, x):
    return draw.pick(
        [f"{x} @ {x}.mT / 8", f"{x}.flatten() @ {x}.flatten() / 64", f"{x}.mT @ {x} / 8"]
    ), "smooth"


def attention(draw, x):
    need(len(draw.shape(x)) in (3, 4))
    # PyTorch's own kernels disagree on what they make of NaN.
    draw.allows_special_values = False
    if draw.chance():
        return f"F.scaled_dot_product_attention({x} / 4, {x}, {x}, is_causal={draw.chance()})", "smooth"
    hidden = f"torch.ones({x}.shape[-2], {x}.shape[-2], dtype=torch.bool).triu(1)"
    return f"({x} @ {x}.mT / 16).masked_fill({hidden}, -torch.inf).softmax(-1) @ {x}", "smooth"


def pooling(draw, x):
    need(len(draw.shape(x)) == 4)
    choices = [
        (f"F.max_pool2d({x}, 3, 2, 1)", "moves"),
        (f"F.avg_pool2d({x}, 2, ceil_mode=True)", "smooth"),
        (f"F.interpolate({x}, scale_factor=2.0)", "moves"),
    ]
    return draw.pick(choices)


STEPS = [
    *(activation, simple_function, shared_value, comparison, rounding, rounding_to_half, one_value),
    *(along_an_axis, indexing, product, attention, pooling),
    *(arithmetic, cast, reduction, view, write, copying_move, layer) * 2,
]
