"""Small models on which a GPU is likeliest to differ from a software driver."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks import kernels
from benchmarks.cases import Case, normal, small_case
from examples import network


def exact_scalars() -> Case:
    nodes = "f = Where (mask, f1, f2)  i = Where (mask, i1, i2)  l = Where (mask, l1, l2)"
    pairs: dict[str, np.ndarray] = {
        "f": np.array([3, -7], np.float32),
        "i": np.array([16777217, -7], np.int32),
        "l": np.array([2**40 + 1, -7], np.int64),
    }
    weights = {f"{name}{i + 1}": np.array(pair[i]) for name, pair in pairs.items() for i in (0, 1)}
    return small_case(nodes, {"mask": np.arange(7) % 3 == 0}, weights)


def signed_division() -> Case:
    a, b = np.meshgrid(np.arange(-9, 10, dtype=np.int32), np.array([-4, -1, 1, 3], np.int32))
    return small_case("q = Div (a, b)  r = Mod (a, b)", {"a": a, "b": b})


def bytes_and_bools() -> Case:
    nodes = "less = Less (a, b)  more = Not (less)  total = Add (a, b)  narrow = Cast <to = 3> (total)"
    a = np.arange(-50, 51, dtype=np.int32)
    return small_case(nodes, {"a": a, "b": a[::-1] // 3})


def far_arguments() -> Case:
    nodes = "s = Sin (x)  c = Cos (x)  t = Tanh (x)  g = Sigmoid (x)  e = Erf (x)  p = Pow (x, three)"
    return small_case(
        nodes, {"x": np.linspace(-300, 300, 1001, dtype=np.float32)}, {"three": np.array(3, "f4")}
    )


def special_values() -> Case:
    x = np.array([np.nan, np.inf, -np.inf, 0, -1, 1], np.float32)
    return small_case("n = IsNaN (x)  e = Exp (x)  l = Log (x)  r = Sqrt (x)", {"x": x})


def masked_softmax() -> Case:
    mask = np.where(np.arange(77) < 50, 0, -np.inf).astype(np.float32)
    return small_case("s = Add (x, mask)  y = Softmax (s)", normal({"x": (5, 77)}, 30) | {"mask": mask})


def sort_and_scan() -> Case:
    weights = {"k": np.array([7], np.int64), "axis": np.array(1, np.int64)}
    return small_case("v, i = TopK (x, k)  c = CumSum (x, axis)", normal({"x": (3, 1500)}), weights)


def quantized_products() -> Case:
    rng = np.random.default_rng(0)
    nodes = "c = ConvInteger <pads = [1, 1, 1, 1]> (x, w, zero)  m = MatMulInteger (a, b, zero)"
    feeds = {"x": rng.integers(0, 256, (1, 19, 5, 6), np.uint8), "a": rng.integers(0, 256, (9, 70), np.uint8)}
    weights = {
        "w": rng.integers(0, 256, (7, 19, 3, 3), np.uint8),
        "b": rng.integers(-64, 64, (70, 13), np.int8),
    }
    return small_case(nodes, feeds, {**weights, "zero": np.array(131, np.uint8)})


CHECKS: dict[str, Callable[[], Case]] = {
    "exact scalars": exact_scalars,
    "signed division": signed_division,
    "bytes and bools": bytes_and_bools,
    "far arguments": far_arguments,
    "special values": special_values,
    "masked softmax": masked_softmax,
    "sort and scan": sort_and_scan,
    "quantized products": quantized_products,
    "odd matmul": partial(kernels.matmul, 37, 53, 29, batch=(3,)),
    "odd convolution": partial(kernels.conv, 5, 7, 19, 3, stride=2),
    "odd layer norm": partial(kernels.layer_norm, 9, 131),
    "demo network": lambda: Case(*network.build()),
}
