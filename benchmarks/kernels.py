"""Single operators, ours beside the dlight baseline.

Inputs and outputs are in ONNX's layout, so our times include any change to and from packed channels.
"""

import math
from collections.abc import Callable
from functools import partial

from benchmarks import command, harness
from benchmarks.cases import Case, normal, small_case


def matmul(m: int, n: int, k: int, batch: tuple[int, ...] = (), weight: bool = False) -> Case:
    left, right = normal({"a": (*batch, m, k)}), normal({"b": (*batch, k, n)})
    feeds, weights = (left, right) if weight else (left | right, {})
    return small_case("y = MatMul (a, b)", feeds, weights, flops=2 * m * n * k * math.prod(batch))


def conv(channels: int, filters: int, size: int, window: int, stride: int = 1, groups: int = 1) -> Case:
    pads, k_size = [window // 2] * 4, channels // groups * window**2
    nodes = f"c = Conv <pads = {pads}, strides = {[stride] * 2}, group = {groups}> (x, w, b)  y = Relu (c)"
    weights = normal({"w": (filters, channels // groups, window, window), "b": (filters,)}, k_size**-0.5)
    flops = 2 * filters * k_size * math.ceil(size / stride) ** 2
    return small_case(nodes, normal({"x": (1, channels, size, size)}), weights, flops)


def unary(nodes: str, *shape: int) -> Case:
    return small_case(nodes, normal({"x": shape}))


def layer_norm(rows: int, width: int) -> Case:
    weights = normal({"scale": (width,), "bias": (width,)})
    return small_case("y = LayerNormalization (x, scale, bias)", normal({"x": (rows, width)}), weights)


CASES: dict[str, Callable[[], Case]] = {
    "matmul 512x512x512": partial(matmul, 512, 512, 512),
    "matmul 512x512x512, weight": partial(matmul, 512, 512, 512, weight=True),
    "matmul 128x1536x384, weight": partial(matmul, 128, 1536, 384, weight=True),
    "matmul 1x1000x2048, weight": partial(matmul, 1, 1000, 2048, weight=True),
    "matmul 197x333x111": partial(matmul, 197, 333, 111),
    "matmul 12 of 128x128x32": partial(matmul, 128, 128, 32, batch=(12,)),
    "conv 7x7/2, 3 to 64 at 224": partial(conv, 3, 64, 224, 7, stride=2),
    "conv 3x3, 64 to 64 at 56": partial(conv, 64, 64, 56, 3),
    "conv 3x3, 256 to 256 at 14": partial(conv, 256, 256, 14, 3),
    "conv 1x1, 256 to 64 at 56": partial(conv, 256, 64, 56, 1),
    "conv 3x3 depthwise, 144 at 56": partial(conv, 144, 144, 56, 3, groups=144),
    "softmax 1536x128": partial(unary, "y = Softmax (x)", 1536, 128),
    "layer norm 512x768": partial(layer_norm, 512, 768),
    "max pool 3x3/2, 64 at 112": partial(
        unary,
        "y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (x)",
        1,
        64,
        112,
        112,
    ),
    "gelu 512x1536": partial(unary, "y = Gelu (x)", 512, 1536),
}

if __name__ == "__main__":
    command.run(partial(harness.main, CASES, __doc__, runs=15))
