"""Reading a tensor's bytes as another type. They are little-endian."""

import functools
import operator

from tvm import DataType, relax, te, tirx
from tvm.ir import Expr

from relax_passes.ir.compute import Indices, Scalar, compute, dtype, emitted, sizes


def bit_cast(builder: relax.BlockBuilder, data: Expr, to: str) -> Expr:
    """The same bytes as the type `to`. Where the widths differ, so does the last size."""
    data = emitted(builder, data)
    if dtype(data) == to:
        return data
    shape, old, new = sizes(data), _width(dtype(data)), _width(to)
    word = f"uint{max(old, new, 32)}"

    def element(at: Indices, source: te.Tensor) -> Scalar:
        if old == new:
            return from_bits(_bits_of(source(*at)), to)
        if old > new:
            whole = _bits_of(source(*at[:-1], at[-1] // (old // new))).astype(word)
            return from_bits(whole >> (at[-1] % (old // new) * new).astype(word), to)
        pieces = [_bits_of(source(*at[:-1], at[-1] * (new // old) + i)) for i in range(new // old)]
        shifted = (piece.astype(word) << tirx.const(i * old, word) for i, piece in enumerate(pieces))
        return from_bits(functools.reduce(operator.or_, shifted), to)

    return compute(
        builder, "bit_cast", shape if old == new else [*shape[:-1], shape[-1] * old // new], element, data
    )


def from_bits(bits: Scalar, to: str) -> Scalar:
    """The value of type `to` that the lowest bits of an integer encode."""
    bits = bits.astype(f"uint{_width(to)}")
    return tirx.reinterpret(to, bits) if "float" in to else bits.astype(to)


def _bits_of(value: Scalar) -> Scalar:
    unsigned = f"uint{_width(dtype(value))}"
    return tirx.reinterpret(unsigned, value) if "float" in dtype(value) else value.astype(unsigned)


def _width(of: str) -> int:
    return 8 * DataType(of).itemsize
