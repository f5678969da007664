"""Random tensors from a counter-based generator, Threefry-2x32 with 20 rounds (Salmon and others, 2011).

An element's bits depend only on the seed, the call, the draw and the element's place. So every thread makes
its own, and a recording that is replayed draws fresh numbers once the count of calls has moved on.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import ml_dtypes
import numpy as np
from tvm import relax, tirx
from tvm.ir import Expr, Var

from relax_passes.ir.compute import Scalar, int64, real_type
from relax_passes.ir.exprs import Size
from relax_passes.ir.multi_dispatch import emit_multi_dispatch
from relax_passes.ir.sizes import is_empty, ravel
from relax_passes.ir.statements import Buffer, assign, for_each, variable

# No buffer of a PyTorch model has a name that starts with a dot.
STATE_NAME = ".random_state"
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA
_Words = tuple[Scalar, Scalar]


def initial_state(seed: int) -> np.ndarray:
    """The two words of the seed, and the count of calls."""
    return np.array([seed & 0xFFFFFFFF, seed >> 32, 0], np.uint32)


def _word(value: int) -> Scalar:
    return tirx.const(value, "uint32")


def _threefry(key: _Words, counter: _Words) -> _Words:
    schedule = [variable(word)[0] for word in (*key, key[0] ^ key[1] ^ _word(_KEY_PARITY))]
    left, right = (variable(word + part) for word, part in zip(counter, schedule, strict=False))
    for injection in range(1, 6):
        for bits in _ROTATIONS[(injection - 1) % 2]:
            assign(left, [0], left[0] + right[0])
            assign(right, [0], (right[0] << _word(bits) | right[0] >> _word(32 - bits)) ^ left[0])
        assign(left, [0], left[0] + schedule[injection % 3])
        assign(right, [0], right[0] + schedule[(injection + 1) % 3] + _word(injection))
    return left[0], right[0]


def _fraction(word: Scalar, bits: int, of: str) -> Scalar:
    """The word's first bits, as a number in [0, 1)."""
    return (word >> _word(32 - bits)).astype(of) * tirx.const(2.0**-bits, of)


class RandomStream:
    """The draws of one function. If there are any, it takes `state`, and returns `advanced` for it."""

    def __init__(self, builder: relax.BlockBuilder) -> None:
        self.state = Var(STATE_NAME, relax.TensorType([3], "uint32"))
        self._builder = builder
        self._draws = 0
        self._iterations: list[Size] = []

    @property
    def is_used(self) -> bool:
        return self._draws > 0

    def advanced(self) -> Expr:
        return self._builder.emit(relax.op.add(self.state, relax.const([0, 0, 1], "uint32")))

    def checkpoint(self) -> Callable[[], None]:
        """A function that forgets all later draws, so that code which is emitted again keeps its numbers."""
        return partial(setattr, self, "_draws", self._draws)

    @contextmanager
    def in_loop(self, iteration: Size) -> Iterator[None]:
        """For the body of a loop, whose draws differ from one iteration to the next."""
        self._iterations.append(iteration)
        try:
            yield
        finally:
            self._iterations.pop()

    def uniform(self, shape: Sequence[Size], of: str, own_seed: int | None = None) -> Expr:
        """Numbers in [0, 1), with as many bits as the type holds, so that none is rounded up to 1."""
        bits, wide = ml_dtypes.finfo(of).nmant + 1, real_type(of)

        def number(first: Scalar, second: Scalar) -> Scalar:
            value = _fraction(first, min(bits, 32), wide)
            if bits > 32:
                value += _fraction(second, bits - 32, wide) * tirx.const(2.0**-32, wide)
            return value.astype(of)

        return self._draw("random_uniform", shape, of, number, own_seed)

    def normal(self, shape: Sequence[Size], of: str, own_seed: int | None = None) -> Expr:
        """Standard normal numbers, by Box and Muller's transform in float32."""

        def number(first: Scalar, second: Scalar) -> Scalar:
            above_zero = (first.astype("float32") + 0.5) * 2.0**-32
            # A device's logarithm of 1 may be slightly above 0.
            radius = tirx.sqrt(tirx.max(-2 * tirx.log(above_zero), 0.0))
            return (radius * tirx.cos(2 * math.pi * _fraction(second, 24, "float32"))).astype(of)

        return self._draw("random_normal", shape, of, number, own_seed)

    def integers(self, shape: Sequence[Size]) -> Expr:
        """Any int64 that is not negative."""

        def number(first: Scalar, second: Scalar) -> Scalar:
            return (first >> _word(1)).astype("int64") << int64(32) | second.astype("int64")

        return self._draw("random_integers", shape, "int64", number, None)

    def _draw(
        self, name: str, shape: Sequence[Size], of: str, number: Callable[..., Scalar], own_seed: int | None
    ) -> Expr:
        """A draw with a seed of its own depends neither on the model's seed nor on its place in the model."""
        if is_empty(shape):
            return self._builder.emit(relax.op.zeros(relax.ShapeExpr(list(shape)), of))
        self._draws += 1
        rolled = [iteration for iteration in self._iterations if not isinstance(iteration, int)]
        unrolled = [iteration for iteration in self._iterations if isinstance(iteration, int)]
        numbers = [self._draws] if own_seed is None else [0, *unrolled]

        def body(state: Buffer, draw: Buffer, result: Buffer) -> None:
            with for_each(shape) as at:
                seed = (state[0], state[1]) if own_seed is None else (_word(own_seed), _word(0))
                key = _threefry(seed, (state[2], draw[0]))
                for iteration in (*rolled, *(draw[i] for i in range(1, len(numbers)))):
                    key = _threefry(key, (int64(iteration).astype("uint32"), _word(1)))
                place = int64(ravel(at, shape)).astype("uint32")
                assign(result, at, number(*_threefry(key, (place, _word(0)))))

        # The draw's numbers are a tensor, so that draws of one shape share a kernel.
        inputs = [self.state, relax.const(numbers, "uint32")]
        return emit_multi_dispatch(self._builder, name, body, inputs, [relax.TensorType(list(shape), of)])
