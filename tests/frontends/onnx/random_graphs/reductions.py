"""Steps that combine or rank the elements along axes."""

from tests.frontends.onnx.random_graphs.drawing import need


def reduction(draw, x):
    axes = sorted({draw.axis(x) % x.value.ndim for _ in range(draw.between(1, 2))})
    op_type = draw.pick("Sum Sum Mean Mean Max Min L1 L2 SumSquare LogSumExp")
    kind = "moves" if op_type in ("Max", "Min") else "arithmetic" if op_type in ("Sum", "L1") else "smooth"
    draw.apply(f"Reduce{op_type}", x, axes, keepdims=int(draw.chance()), kind=kind)


def ranking(draw, x):
    axis, flag = draw.axis(x), int(draw.chance())
    if draw.chance():
        op_type = draw.pick("ArgMax ArgMin")
        draw.apply(op_type, x, axis=axis, select_last_index=flag, keepdims=int(draw.chance()), kind="jumps")
    else:
        k = draw.between(1, x.value.shape[axis])
        draw.apply("TopK", x, [k], axis=axis, largest=flag, outputs=2, kind="jumps")


def along_an_axis(draw, x):
    if draw.chance(0.4):
        flags = {name: int(draw.chance()) for name in ("exclusive", "reverse")}
        draw.apply("CumSum", x, draw.axis(x), kind="arithmetic", **flags)
    else:
        draw.apply(draw.pick("Softmax LogSoftmax"), x, axis=draw.axis(x))


def norm(draw, x):
    need(x.value.ndim >= 2)
    op_type, shape = draw.pick("Layer Instance Batch") + "Normalization", x.value.shape
    axis = draw.between(1, len(shape) - 1)
    parameters = [draw.array(shape[axis:] if op_type[0] == "L" else shape[1:2]) for _ in range(3)]
    parameters = [*parameters, abs(parameters[0])] if op_type[0] == "B" else parameters[:2]
    draw.apply(op_type, x, *parameters, epsilon=0.1, **({"axis": axis} if op_type[0] == "L" else {}))
