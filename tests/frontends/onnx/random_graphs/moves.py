"""Steps that only move elements."""

from tests.frontends.onnx.random_graphs.drawing import need


def transpose(draw, x):
    need(x.value.ndim > 1)
    draw.apply("Transpose", x, perm=draw.rng.permutation(x.value.ndim).tolist(), kind="moves")


def reshape(draw, x):
    shape = x.value.shape
    op_type = draw.pick("Reshape Reshape Flatten Unsqueeze Squeeze")
    if op_type == "Flatten":
        draw.apply(op_type, x, axis=draw.axis(x), kind="moves")
    elif op_type == "Reshape":
        sizes = [-1, *draw.rng.permutation(shape).tolist()[draw.between(1, 2) :]]
        draw.apply(op_type, x, draw.rng.permutation(sizes), kind="moves")
    else:
        axes = range(len(shape) + 1) if op_type == "Unsqueeze" else [a for a, n in enumerate(shape) if n == 1]
        draw.apply(op_type, x, [draw.pick(axes)], kind="moves")


def slicing(draw, x):
    axis = draw.axis(x)
    bounds = [[draw.pick([*range(-7, 8), 2**62, -(2**62)])] for _ in range(2)]
    draw.apply("Slice", x, *bounds, [axis], [draw.pick([1, 1, 2, 3, -1, -2])], kind="moves")


def joining(draw, x):
    axis = draw.axis(x)
    shape = list(x.value.shape)
    op_type = draw.pick("Concat Concat Split Tile Expand")
    if op_type == "Concat":
        shape[axis] = draw.between(1, 4)
        parts = [x, draw.input(shape, x.value.dtype), draw.array(shape, x.value.dtype), x]
        draw.apply(op_type, *parts[draw.between(0, 1) * 2 :][:3], axis=axis, kind="moves")
    elif op_type == "Split":
        draw.apply(op_type, x, axis=axis, num_outputs=2, outputs=2, kind="moves")
    else:
        sizes = (
            draw.several(1, 2, len(shape)) if op_type == "Tile" else [2, *(3 if n == 1 else 1 for n in shape)]
        )
        draw.apply(op_type, x, sizes, kind="moves")


def padding(draw, x):
    mode, shape = draw.pick("constant constant reflect edge wrap"), x.value.shape
    need(shape)
    pads = [draw.between(-(mode == "constant"), min(size - 1, 2)) * draw.chance() for size in shape * 2]
    axes = zip(shape, pads, pads[len(shape) :], strict=False)
    need(all(size + min(before, 0) + min(after, 0) > 0 for size, before, after in axes))
    value = draw.array([], x.value.dtype) if draw.chance() else None
    draw.apply("Pad", x, pads, value, mode=mode, kind="moves")


def indexing(draw, x):
    axis = draw.axis(x)
    op_type = draw.pick("Gather Gather GatherElements ScatterElements Trilu")
    size, shape = x.value.shape[axis], [draw.between(1, n) for n in x.value.shape]
    indices = draw.rng.integers(-size, size, shape[: draw.between(0, 2)] if op_type == "Gather" else shape)
    if op_type == "Trilu":
        draw.apply(op_type, x, draw.between(-2, 2), upper=int(draw.chance()), kind="moves")
    elif op_type == "ScatterElements":
        updates, how = draw.array(shape, x.value.dtype), draw.pick("add max min")
        draw.apply(op_type, x, indices, updates, axis=axis, reduction=how, kind="arithmetic")
    else:
        draw.apply(op_type, x, indices, axis=axis, kind="moves")
