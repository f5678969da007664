"""Decodes the block formats of GGUF, which ONNX's `DequantizePacked` has too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tvm import relax, te, tirx
from tvm.ir import Expr

from relax_passes.ir.compute import Indices, Scalar, compute, int64, picked
from relax_passes.ir.sizes import ravel
from relax_passes.operators.bits import from_bits

_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
# The 4-bit floats, doubled.
_FP4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


@dataclass(frozen=True)
class Block:
    """The fields of one block, by their offsets in bytes. Integers are int32, and floats float32."""

    byte: Callable[[Scalar], Scalar]

    def signed(self, offset: Scalar) -> Scalar:
        return (self.byte(offset) ^ 128) - 128

    def real(self, offset: int, of: str = "float16") -> Scalar:
        pieces = [self.byte(offset + i) << 8 * i for i in range(2 if of == "float16" else 4)]
        return from_bits(sum(pieces[1:], start=pieces[0]), of).astype("float32")

    def code(self, offset: int, bits: int, run: int, i: Scalar) -> Scalar:
        """Code `i` of an array in which each run of bytes holds `run` codes in its lowest bits, and so on."""
        planes = 8 // bits
        byte = self.byte(offset + i // (run * planes) * run + i % run)
        return byte >> (i // run % planes * bits).astype("int32") & 2**bits - 1


@dataclass(frozen=True)
class Format:
    elements: int
    bytes: int
    # An element of a block, from its index.
    decode: Callable[[Block, Scalar], Scalar]


@dataclass(frozen=True)
class LinearFormat:
    """A format whose weights are `(code - zero_point) * scale + minimum`, with a scale for each group.

    A block is its codes and its header, which has the scales and minimums.
    """

    elements: int
    # The bits of a code that lie together, from the lowest.
    planes: tuple[int, ...]
    group_size: int
    # The header may run on from the end of the block to its start.
    header_start: int
    header_bytes: int
    # An element's unsigned code, from the block. The other two read a group's from the header.
    code: Callable[[Block, Scalar], Scalar]
    scale: Callable[[Block, Scalar], Scalar]
    zero_point: int = 0
    minimum: Callable[[Block, Scalar], Scalar] | None = None

    @property
    def bytes(self) -> int:
        return self.elements * sum(self.planes) // 8 + self.header_bytes

    def header(self, block: Block) -> Block:
        return Block(lambda offset: block.byte((self.header_start + offset) % self.bytes))

    def decode(self, block: Block, i: Scalar) -> Scalar:
        header, group = self.header(block), i // self.group_size
        value = self.scale(header, group) * (self.code(block, i) - self.zero_point)
        return value + self.minimum(header, group) if self.minimum else value


def block_in_row(rows: te.Tensor, layout: Format | LinearFormat, at: Indices) -> Block:
    """The block that holds the element `at`, where each row of bytes encodes a row of elements."""
    start = at[-1] // layout.elements * layout.bytes
    return Block(lambda offset: rows(*at[:-1], start + offset).astype("int32"))


def dequantize(
    builder: relax.BlockBuilder, packed: Expr, layout: Format | LinearFormat, shape: Sequence[int]
) -> Expr:
    """The float32 tensor that a vector of bytes encodes."""

    def element(at: Indices, source: te.Tensor) -> Scalar:
        place = int64(ravel(at, shape))
        return layout.decode(block_in_row(source, layout, [place]), place % layout.elements)

    return compute(builder, "dequantize", shape, element, packed)


def _looked_up(table: Sequence[int], code: Scalar) -> Scalar:
    return picked([tirx.const(value, "float32") for value in table], code)


def _first_half(header: Block, _group: Scalar) -> Scalar:
    return header.real(0)


def _second_half(header: Block, _group: Scalar) -> Scalar:
    return header.real(2)


def _five_bits(offset: int, block: Block, i: Scalar) -> Scalar:
    return block.code(offset + 4, 4, 16, i) + 16 * block.code(offset, 1, 1, i)


def _six_bits(header: Block, which: int, group: Scalar) -> Scalar:
    """A group's scale or minimum. The last four groups borrow the top bits of the first four's bytes."""
    # A comparison would differ in form for each element of a group, and be computed again for each.
    is_late, own = group // 4, 4 + 4 * which + group % 4
    low = header.byte(own + is_late * (8 - 4 * which)) >> 4 * which * is_late.astype("int32") & 15
    return low + 16 * (header.byte(own) >> 4 + 2 * is_late.astype("int32") & 3)


_SMALL_BLOCK = partial(LinearFormat, 32, group_size=32, header_start=0, scale=_first_half)
_Q4_K = LinearFormat(
    256,
    planes=(4,),
    group_size=32,
    header_start=0,
    header_bytes=16,
    code=lambda b, i: b.code(16, 4, 32, i),
    scale=lambda h, group: h.real(0) * _six_bits(h, 0, group),
    minimum=lambda h, group: -h.real(2) * _six_bits(h, 1, group),
)
LINEAR_FORMATS = {
    "q4_0": _SMALL_BLOCK((4,), header_bytes=2, code=lambda b, i: b.code(2, 4, 16, i), zero_point=8),
    "q4_1": _SMALL_BLOCK((4,), header_bytes=4, code=lambda b, i: b.code(4, 4, 16, i), minimum=_second_half),
    "q5_0": _SMALL_BLOCK((4, 1), header_bytes=2, code=partial(_five_bits, 2), zero_point=16),
    "q5_1": _SMALL_BLOCK((4, 1), header_bytes=4, code=partial(_five_bits, 4), minimum=_second_half),
    "q8_0": _SMALL_BLOCK((8,), header_bytes=2, code=lambda b, i: b.byte(2 + i) ^ 128, zero_point=128),
    "q2_k": LinearFormat(
        256,
        planes=(2,),
        group_size=16,
        header_start=80,
        header_bytes=20,
        code=lambda b, i: b.code(16, 2, 32, i),
        scale=lambda h, group: h.real(0) * (h.byte(4 + group) & 15),
        minimum=lambda h, group: -h.real(2) * (h.byte(4 + group) >> 4),
    ),
    "q3_k": LinearFormat(
        256,
        planes=(2, 1),
        group_size=16,
        header_start=96,
        header_bytes=14,
        code=lambda b, i: b.code(32, 2, 32, i) + 4 * b.code(0, 1, 32, i),
        scale=lambda h, group: h.real(12) * (h.code(0, 4, 8, group) + 16 * h.code(8, 2, 4, group) - 32),
        zero_point=4,
    ),
    "q4_k": _Q4_K,
    "q5_k": replace(_Q4_K, planes=(4, 1), code=lambda b, i: b.code(48, 4, 32, i) + 16 * b.code(16, 1, 32, i)),
    "q6_k": LinearFormat(
        256,
        planes=(4, 2),
        group_size=16,
        header_start=192,
        header_bytes=18,
        code=lambda b, i: b.code(0, 4, 64, i) + 16 * b.code(128, 2, 32, i),
        scale=lambda h, group: h.real(16) * h.signed(group),
        zero_point=32,
    ),
}


def _iq4_xs(block: Block, i: Scalar) -> Scalar:
    scale = block.code(4, 4, 1, i // 32) + 16 * block.code(2, 2, 1, i // 32) - 32
    return block.real(0) * scale * _looked_up(_NONLINEAR, block.code(8, 4, 16, i))


def _tq1_0(block: Block, i: Scalar) -> Scalar:
    """A byte is a fraction of five ternary digits. The bytes come in runs of 32, 16 and 4."""
    offset = tirx.Select(i < 160, i % 32, tirx.Select(i < 240, 32 + i % 16, 48 + i % 4))
    digit = tirx.Select(i < 160, i // 32, tirx.Select(i < 240, i // 16 - 10, i // 4 - 60))
    shifted = block.byte(offset) * picked([tirx.const(3**n, "int32") for n in range(5)], digit) & 255
    return block.real(52) * ((shifted * 3 >> 8) - 1)


def _mxfp4(block: Block, i: Scalar) -> Scalar:
    # The scale is 2 ** (byte - 128), in two factors that are both normal numbers.
    first, second = block.byte(0) >> 1, block.byte(0) + 1 >> 1
    factors = [from_bits(exponent + 63 << 23, "float32") for exponent in (first, second)]
    return _looked_up(_FP4, block.code(1, 4, 16, i)) * factors[0] * factors[1]


def _nvfp4(block: Block, i: Scalar) -> Scalar:
    byte = block.byte(i // 16)
    exponent, mantissa = byte >> 3 & 15, byte & 7
    steps = tirx.Select(exponent > 0, mantissa + 8 << tirx.max(exponent - 1, 0), mantissa)
    scale = tirx.Select(byte.equal(127), 0, steps).astype("float32") / 1024
    return scale * _looked_up(_FP4, block.code(4, 4, 8, i))


FORMATS: dict[str, Format | LinearFormat] = {
    **LINEAR_FORMATS,
    "q1_0": Format(128, 18, lambda b, i: b.real(0) * (2 * b.code(2, 1, 1, i) - 1)),
    "q2_0": Format(64, 18, lambda b, i: b.real(0) * (b.code(2, 2, 1, i) - 1)),
    "q8_1": Format(32, 36, lambda b, i: b.real(0) * b.signed(4 + i)),
    "q8_k": Format(256, 292, lambda b, i: b.real(0, "float32") * b.signed(4 + i)),
    "iq4_nl": Format(32, 18, lambda b, i: b.real(0) * _looked_up(_NONLINEAR, b.code(2, 4, 16, i))),
    "iq4_xs": Format(256, 136, _iq4_xs),
    "tq1_0": Format(256, 54, _tq1_0),
    "tq2_0": Format(256, 66, lambda b, i: b.real(64) * (b.code(0, 2, 32, i) - 1)),
    "mxfp4": Format(32, 17, _mxfp4),
    "nvfp4": Format(64, 36, _nvfp4),
}
