"""Steps that multiply, convolve, pool and resize."""

import numpy as np

from tests.frontends.onnx.random_graphs.drawing import SIZES, need


def product(draw, x):
    need(x.value.ndim)
    *outer, k_size = x.value.shape
    columns = draw.pick(SIZES)
    op_type = draw.pick("MatMul MatMul Gemm Einsum")
    shape = [*outer[:-1][: len(outer) * (op_type == "MatMul" and draw.chance())], k_size, columns]
    other = draw.input(shape, x.value.dtype) if draw.chance(0.3) else draw.weight(shape, x.value.dtype)
    kind = "smooth" if draw.is_quantized else "arithmetic"
    if op_type == "Gemm":
        draw.apply(op_type, x, other, draw.array([columns]), alpha=0.5, beta=2.0, kind=kind)
    else:
        options = {"equation": "...i,ij->j..."} if op_type == "Einsum" else {}
        draw.apply(op_type, x, other, kind=kind, **options)


def _window(draw, x):
    rank = x.value.ndim - 2
    need(1 <= rank <= 3 and x.value.dtype in (np.float32, np.uint8))
    size = draw.several(1, 3, rank)
    dilations = [1 + draw.chance(0.2) for _ in range(rank)]
    need(all((k - 1) * d < n for k, d, n in zip(size, dilations, x.value.shape[2:], strict=True)))
    pads = [draw.between(0, k // 2) for k in size * 2]
    return {"kernel_shape": size, "strides": draw.several(1, 2, rank), "pads": pads, "dilations": dilations}


def convolution(draw, x):
    window, channels = _window(draw, x), x.value.shape[1]
    groups = draw.pick([1, 1, *(count for count in range(1, channels + 1) if channels % count == 0)])
    each = draw.pick(SIZES if groups == 1 else [1, 1, 2, 4])
    is_transposed = draw.chance(0.25)
    shape = [channels, each] if is_transposed else [each * groups, channels // groups]
    weight = draw.weight([*shape, *window["kernel_shape"]])
    bias = draw.array([each * groups])
    op_type = "ConvTranspose" if is_transposed else "Conv"
    draw.apply(op_type, x, weight / 2, bias if draw.chance() else None, group=groups, **window)


def pooling(draw, x):
    window = _window(draw, x)
    op_type = draw.pick("MaxPool AveragePool GlobalAveragePool MaxPool AveragePool")
    if op_type == "MaxPool":
        outputs = 1 + (x.is_exact and draw.chance(0.3))
        draw.apply(op_type, x, ceil_mode=int(draw.chance()), outputs=outputs, kind="moves", **window)
    elif op_type == "AveragePool":
        ceil_mode, counts_padding = draw.several(0, 1, 2)
        need(not (ceil_mode and counts_padding and max(window["dilations"]) > 1))  # we refuse that
        draw.apply(op_type, x, ceil_mode=ceil_mode, count_include_pad=counts_padding, **window)
    else:
        draw.apply(op_type, x)


def resizing(draw, x):
    need(x.value.ndim == 4)
    mode = draw.pick("nearest nearest linear cubic")
    # With powers of two, ONNX Runtime's float32 coordinates are exact, so its ties are real ties.
    factors = [0.5, 1.0, 2.0, 4.0] if mode == "nearest" else [0.75, 1.5, 2.0]
    scales = [1.0, 1.0, draw.pick(factors), draw.pick(factors)]
    coordinates = draw.pick("half_pixel asymmetric" + ("" if mode == "nearest" else " align_corners"))
    options = {
        "coordinate_transformation_mode": coordinates,
        "nearest_mode": draw.pick("floor ceil round_prefer_floor"),
    }
    need(mode == "nearest" or min(x.value.shape[2:]) > 3)
    draw.apply(
        "Resize", x, None, scales, mode=mode, kind="moves" if mode == "nearest" else "smooth", **options
    )
