"""Fast Fourier transforms of any length, fixed or symbolic.

A fixed length with small prime factors takes one pass of Stockham's algorithm for each radix. Any other takes
Bluestein's algorithm, which writes the transform as a convolution whose length is a power of two.
"""

import cmath
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm import relax, tirx
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.ir.compute import Scalar, dtype, emitted, int64, picked, reshaped, sizes, wide_type
from relax_passes.ir.exprs import Size, same_size
from relax_passes.ir.multi_dispatch import emit_multi_dispatch
from relax_passes.ir.sizes import is_empty, is_fixed, product, replaced, simplified, smaller
from relax_passes.ir.statements import Buffer, assign, for_each, let, repeat, scratch, when
from relax_passes.operators.complex_numbers import Complex

# A butterfly is unrolled and lives in registers, so a larger one would compile slowly and spill.
_RADICES = (8, 10, 9, 6, 4, 5, 7, 3, 2, 11, 13)
_MAX_LENGTH = 1 << 28

# Both take the indices before the axis, along it and after it.
_Load = Callable[[Scalar, Scalar, Scalar], Complex]
_Store = Callable[[Scalar, Scalar, Scalar, Complex], None]


def fft(
    builder: relax.BlockBuilder,
    data: Expr,
    axis: int,
    length: Size,
    inverse: bool = False,
    one_sided: bool = False,
    normalization: float = 0,
) -> Expr:
    """The DFT along `axis`, which is cut or padded with zeros to `length`, over `length ** normalization`.

    The last axis holds a real part, and perhaps an imaginary one. A `one_sided` transform gives only the
    frequencies up to `length // 2`. Its inverse takes those, and gives only a real part.
    """
    data = emitted(builder, data)
    *shape, parts = sizes(data)
    if not is_fixed(parts) or parts not in (1, 2):
        raise Error(
            f"its last axis must have a fixed size of 1 (real) or 2 (complex), not {parts}; "
            "fix it with `shapes`"
        )
    length = simplified(length)
    if is_fixed(length) and not 0 < length <= _MAX_LENGTH:
        raise Error(f"the transform's length must be between 1 and {_MAX_LENGTH}, not {length}")
    count = length // 2 + 1 if one_sided and not inverse else length
    result = [*replaced(shape, axis, simplified(count)), 1 if one_sided and inverse else 2]
    if is_empty(shape):
        return builder.emit(relax.op.zeros(result, dtype(data)))
    outer, inner = product(shape[:axis]), product(shape[axis + 1 :])

    def body(source: Buffer, spectrum: Buffer) -> None:
        ends = _Ends(source, spectrum, length, inverse, one_sided, normalization)
        lines = _Lines(outer, inner, wide_type(dtype(data)))
        if radices := _radices(length):
            _mixed_radix(lines, length, radices, ends.load, ends.store)
        else:
            _bluestein(lines, length, ends.load, ends.store)

    flat = reshaped(builder, data, [outer, shape[axis], inner, parts])
    flat_result = relax.TensorType([outer, result[axis], inner, result[-1]], dtype(data))
    return reshaped(builder, emit_multi_dispatch(builder, "fft", body, [flat], [flat_result]), result)


@dataclass(frozen=True)
class _Ends:
    """Reads the input and writes the result, so that what lies between is a forward complex transform."""

    source: Buffer
    result: Buffer
    length: Size
    inverse: bool
    one_sided: bool
    normalization: float

    def load(self, outer: Scalar, position: Scalar, inner: Scalar) -> Complex:
        real, available = wide_type(str(self.source.dtype)), self.source.shape[1]
        is_hermitian = self.inverse and self.one_sided
        place = tirx.min(position, self.length - position) if is_hermitian else position
        is_whole = same_size(available, self.length // 2 + 1 if is_hermitian else self.length)
        zero = tirx.const(0, real)

        def part(index: int) -> Scalar:
            value = self.source[outer, place, inner, index].astype(real)
            return let(value if is_whole else tirx.if_then_else(place < available, value, zero))

        value = Complex(part(0), part(1) if int(self.source.shape[3]) == 2 else zero)
        if is_hermitian:  # the upper half is the conjugate of the lower
            return Complex(value.real, tirx.Select(place < position, value.imag, -value.imag))
        return value.conjugate() if self.inverse else value

    def store(self, outer: Scalar, position: Scalar, inner: Scalar, value: Complex) -> None:
        value = value.conjugate() if self.inverse else value
        if self.normalization:
            divisor = int64(self.length).astype(dtype(value.real))
            divisor = divisor if self.normalization == 1 else tirx.sqrt(divisor)
            value = Complex(value.real / divisor, value.imag / divisor)
        with when(position < self.result.shape[1]):
            for index, part in enumerate([value.real, value.imag][: int(self.result.shape[3])]):
                assign(self.result, [outer, position, inner, index], part.astype(str(self.result.dtype)))


@dataclass(frozen=True)
class _Lines:
    """The independent transforms: how many lie before and after the axis, and the type to compute in."""

    outer: Size
    inner: Size
    real: str


def _radices(length: Size) -> list[int] | None:
    """Radices whose product is the length, or None if it is symbolic or has a large prime factor."""
    if not isinstance(length, int):
        return None
    if length == 1 or length in _RADICES:
        return [length]
    radix = next((radix for radix in _RADICES if length % radix == 0), None)
    rest = radix and _radices(length // radix)
    return [radix, *rest] if radix and rest else None


def _mixed_radix(lines: _Lines, length: int, radices: Sequence[int], load: _Load, store: _Store) -> None:
    roots = _root_table(length, lines.real) if len(radices) > 1 else None
    stages = [scratch([lines.outer, length, lines.inner, 2], lines.real) for _ in radices[1:][:2]]
    between = list(itertools.islice(itertools.cycle(stages), len(radices) - 1))
    loads, stores = [load, *map(_loader, between)], [*map(_storer, between), store]
    for number, radix in enumerate(radices):
        done = math.prod(radices[:number])
        twiddles = roots if number else None
        _stockham_pass(lines, length // radix, radix, done, twiddles, loads[number], stores[number])


def _bluestein(lines: _Lines, length: Size, load: _Load, store: _Store) -> None:
    """X[k] = c[k] · Σ x[j] c[j] · conj(c[k - j]), with the chirp c[j] = exp(-πi j² / length)."""
    flags = [smaller((2 * length - 1) // 2**bit, 1) for bit in range(_MAX_LENGTH.bit_length() + 1)]
    # Under a max, each sum reaches the kernels as one scalar.
    bits = tirx.max(int64(sum(flags)), 1)
    padded = tirx.max(int64(1 + sum(flag * 2**bit for bit, flag in enumerate(flags))), 2)
    roots = _root_table(padded, lines.real)
    chirp = scratch([length, 2], lines.real)
    with for_each([length]) as (j,):
        _write(chirp, [j], _root_of_unity(let(j * j % (2 * length)), 2 * length, lines.real))

    # Each line of the input is a row, and a last row holds the filter. The passes go from side to side.
    count = lines.outer * lines.inner
    rows = scratch([2, count + 1, padded, 1, 2], lines.real)
    with for_each([count + 1, padded]) as (row, j):
        _write(rows, [0, row, j, 0], Complex(*[tirx.const(0, lines.real)] * 2))
        with when(row < count, j < length):
            _write(rows, [0, row, j, 0], load(row // lines.inner, j, row % lines.inner) * _read(chirp, j))
        distance = let(tirx.min(j, padded - j))
        with when(row >= count, distance < length):
            _write(rows, [0, row, j, 0], _read(chirp, distance).conjugate())

    def transform() -> None:
        """From side 0 to side `passes % 2`, in passes of radix 4 after at most one of radix 2."""
        every = _Lines(count + 1, 1, lines.real)
        with repeat(bits % 2):
            _stockham_pass(every, padded // 2, 2, 1, None, _loader(rows, 0), _storer(rows, 1))
        with repeat(bits // 2) as step:
            side, done = (step + bits) % 2, int64(1) << (2 * step + bits % 2)
            _stockham_pass(every, padded // 4, 4, done, roots, _loader(rows, side), _storer(rows, 1 - side))

    last = (bits + 1) // 2 % 2
    with repeat(2) as direction:
        transform()
        # The forward transform of a conjugate is the conjugate of the inverse transform.
        with repeat(1 - direction), for_each([count, padded]) as (row, j):
            filtered = _read(rows, last, row, j, 0) * _read(rows, last, count, j, 0)
            _write(rows, [0, row, j, 0], _named(filtered).conjugate())
    with for_each([lines.outer, length, lines.inner]) as (outer, k, inner):
        value = _read(rows, last, outer * lines.inner + inner, k, 0).conjugate() * _read(chirp, k)
        store(outer, k, inner, value.scaled(1 / padded.astype(lines.real)))


def _stockham_pass(
    lines: _Lines, butterflies: Size, radix: int, done: Size, roots: Buffer | None, load: _Load, store: _Store
) -> None:
    """Join transforms of length `done` into ones of length `done * radix`. A thread takes one butterfly."""
    with for_each([lines.outer, butterflies, lines.inner]) as (outer, butterfly, inner):
        frequency = let(butterfly % done)
        values = [load(outer, butterfly + tap * butterflies, inner) for tap in range(radix)]
        if roots is not None:
            step = let(frequency * (butterflies // done))
            values[1:] = [_named(x * _read(roots, tap * step)) for tap, x in enumerate(values[1:], 1)]
        first = let((butterfly - frequency) * radix + frequency)
        for tap, value in enumerate(_butterfly(values)):
            store(outer, first + tap * done, inner, value)


def _butterfly(values: Sequence[Complex]) -> list[Complex]:
    """The DFT of a few scalars, by Cooley and Tukey's recursion."""
    count = len(values)
    if count == 1:
        return list(values)
    factor = next(factor for factor in range(2, count + 1) if count % factor == 0)
    parts = [_butterfly(values[first::factor]) for first in range(factor)]
    results = []
    for k in range(count):
        terms = [_rotated(part[k % len(part)], tap * k % count, count) for tap, part in enumerate(parts)]
        results.append(_named(sum(terms[1:], start=terms[0])))
    return results


def _rotated(value: Complex, steps: int, count: int) -> Complex:
    """`value` times exp(-2πi steps / count). Quarter turns are exact, and cost nothing."""
    if 4 * steps % count:
        root = cmath.exp(-2j * math.pi * steps / count)
        return value * Complex(*(tirx.const(part, dtype(value.real)) for part in (root.real, root.imag)))
    for _ in range(4 * steps // count):
        value = Complex(value.imag, -value.real)
    return value


def _root_table(count: Size, real: str) -> Buffer:
    table = scratch([count, 2], real)
    with for_each([count]) as (steps,):
        _write(table, [steps], _root_of_unity(steps, count, real))
    return table


def _root_of_unity(steps: Scalar, count: Size, real: str) -> Complex:
    """exp(-2πi steps / count). Whole quarter turns are taken off in integers, which keeps the angle exact."""
    quarters = let((4 * steps + count // 2) // count)
    fraction = (4 * steps - quarters * count).astype(real) / int64(count).astype(real)
    angle = let(fraction * tirx.const(-math.pi / 2, real))
    near = Complex(let(tirx.cos(angle)), let(tirx.sin(angle)))
    turns = [_rotated(near, quarter, 4) for quarter in range(4)]
    return Complex(
        picked([turn.real for turn in turns], quarters % 4),
        picked([turn.imag for turn in turns], quarters % 4),
    )


def _named(value: Complex) -> Complex:
    return Complex(let(value.real), let(value.imag))


def _read(buffer: Buffer, *at: Scalar) -> Complex:
    return _named(Complex(buffer[(*at, 0)], buffer[(*at, 1)]))


def _write(buffer: Buffer, at: Sequence[Scalar], value: Complex) -> None:
    assign(buffer, [*at, 0], value.real)
    assign(buffer, [*at, 1], value.imag)


def _loader(buffer: Buffer, *side: Scalar) -> _Load:
    return lambda outer, position, inner: _read(buffer, *side, outer, position, inner)


def _storer(buffer: Buffer, *side: Scalar) -> _Store:
    return lambda outer, position, inner, value: _write(buffer, [*side, outer, position, inner], value)
