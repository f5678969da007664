"""A graph that is being drawn, with the value of each tensor and whether that is exact."""

from dataclasses import dataclass

import numpy as np

from tests.frontends.onnx.graphs import Graph, run_reference

DTYPES = ["float32"] * 7 + ["float16", "int32", "int64", "int8", "uint8", "bool"]
SIZES = [1, 2, 3, 3, 4, 5, 5, 6, 7, 8, 9, 13]


@dataclass
class Tensor:
    name: str
    value: np.ndarray
    is_exact: bool


class Unfit(Exception):
    """This step does not suit this tensor."""


def need(condition):
    if not condition:
        raise Unfit


def quarters(rng, shape, dtype):
    kind, numbers = np.dtype(dtype).kind, rng.integers(-8, 9, shape)
    values = {"f": numbers / 4, "b": numbers > 0, "u": abs(numbers), "i": numbers}[kind]
    return np.asarray(values).astype(dtype)


def _is_coarse(array):
    return np.all(array.astype(float) * 16 % 1 == 0)


class Chooser:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def several(self, low, high, count):
        return [self.between(low, high) for _ in range(count)]

    def pick(self, options):
        options = options.split() if isinstance(options, str) else options
        need(options)
        return options[self.between(0, len(options) - 1)]


class Draw(Chooser):
    def __init__(self, seed, symbolic_share=0.3, is_quantized=False):
        super().__init__(seed)
        self.graph, self.tensors, self.is_symbolic = Graph(opset=22), [], self.chance(symbolic_share)
        self.is_quantized = is_quantized

    def axis(self, x):
        return self.pick(range(-x.value.ndim, x.value.ndim))

    def array(self, shape, dtype="float32"):
        return quarters(self.rng, shape, dtype)

    def weight(self, shape, dtype="float32"):
        """Any quantizer keeps a weight of two levels nearly as it is."""
        array = self.array(shape, dtype)
        return (
            np.copysign(0.5, array).astype(dtype) if self.is_quantized and array.dtype.kind == "f" else array
        )

    def input(self, shape, dtype):
        value = self.array(shape, dtype)
        symbols = [f"n{size}" if self.is_symbolic and size > 1 and self.chance() else None for size in shape]
        self.tensors.append(Tensor(self.graph.input(value, *symbols), value, True))
        return self.tensors[-1]

    def partner(self, x, dtype=None):
        """Something that broadcasts against `x`: an earlier tensor, a new input, or a constant."""
        dtype, shape = dtype or x.value.dtype, x.value.shape
        alike = [t for t in self.tensors if t.value.shape == shape and t.value.dtype == dtype]
        if alike and self.chance(0.3):
            return self.pick(alike)
        # A symbolic size must equal its partner's, even when it turns out to be 1.
        grown = [self.pick([1, 3]) if size == 1 and not self.is_symbolic else size for size in shape]
        own = [1 if self.chance(0.3) else size for size in grown]
        own = own[self.between(0, len(shape)) * self.chance() :]
        return self.input(own, dtype) if self.chance(0.4) else self.array(own, dtype)

    def apply(self, op_type, *operands, kind="smooth", bounded=True, **attributes):
        """An operator "moves" elements, "jumps", is "arithmetic" (exact on small numbers), or is "smooth"."""
        tensors = [operand for operand in operands if isinstance(operand, Tensor)]
        is_exact = all(tensor.is_exact for tensor in tensors)
        need(is_exact or kind != "jumps")
        alone = Graph(self.graph.opset)
        alone.add(
            op_type, *(alone.input(o.value) if isinstance(o, Tensor) else o for o in operands), **attributes
        )
        values = list(run_reference(alone.model(), alone.feeds).values())
        names = self.graph.add(
            op_type, *(o.name if isinstance(o, Tensor) else o for o in operands), **attributes
        )
        for name, value in zip([names] if isinstance(names, str) else names, values, strict=True):
            need(0 < value.size <= 4000 and value.ndim <= 6)
            need(
                not bounded or np.all(abs(value.astype(float)) <= (100 if value.dtype.kind == "f" else 10000))
            )
            is_coarse = all(map(_is_coarse, [value, *(tensor.value for tensor in tensors)]))
            stays_exact = kind in ("moves", "jumps") or (kind == "arithmetic" and is_coarse)
            self.tensors.append(Tensor(name, value, is_exact and stays_exact))
            need(self.tensors[-1].is_exact or value.dtype == np.float32)
        return self.tensors[-1]
