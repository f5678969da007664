"""Decodes the block formats of GGUF, as ONNX's `DequantizePacked` defines them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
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
class _Block:
    """The fields of one block, by their offsets in bytes. Integers are int32, and floats float32."""

    packed: te.Tensor
    start: Scalar

    def byte(self, offset: Scalar) -> Scalar:
        return self.packed(self.start + offset).astype("int32")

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
    decode: Callable[[_Block, Scalar], Scalar]


def dequantize(builder: relax.BlockBuilder, packed: Expr, layout: Format, shape: Sequence[int]) -> Expr:
    """The float32 tensor that a vector of bytes encodes."""

    def element(at: Indices, source: te.Tensor) -> Scalar:
        place = int64(ravel(at, shape))
        return layout.decode(_Block(source, place // layout.elements * layout.bytes), place % layout.elements)

    return compute(builder, "dequantize", shape, element, packed)


def _looked_up(table: Sequence[int], code: Scalar) -> Scalar:
    return picked([tirx.const(value, "float32") for value in table], code)


def _five_bits(block: _Block, offset: int, i: Scalar) -> Scalar:
    return block.code(offset + 4, 4, 16, i) + 16 * block.code(offset, 1, 1, i)


def _q2_k(block: _Block, i: Scalar) -> Scalar:
    both = block.byte(i // 16)
    return block.real(80) * (both & 15) * block.code(16, 2, 32, i) - block.real(82) * (both >> 4)


def _q3_k(block: _Block, i: Scalar) -> Scalar:
    scale = block.code(96, 4, 8, i // 16) + 16 * block.code(104, 2, 4, i // 16) - 32
    return block.real(108) * scale * (block.code(32, 2, 32, i) + 4 * block.code(0, 1, 32, i) - 4)


def _q4_or_q5_k(bits: int, block: _Block, i: Scalar) -> Scalar:
    def six_bits(which: int) -> Scalar:
        """A group's scale or minimum. The last four groups borrow the top bits of the first four's bytes."""
        own = block.byte(4 + 4 * which + i // 32 % 4)
        low = block.byte(12 + i // 32 % 4) >> 4 * which & 15
        return tirx.Select(i < 128, own & 63, low + 16 * (own >> 6))

    code = block.code(16, 4, 32, i) if bits == 4 else block.code(48, 4, 32, i) + 16 * block.code(16, 1, 32, i)
    return block.real(0) * six_bits(0) * code - block.real(2) * six_bits(1)


def _q6_k(block: _Block, i: Scalar) -> Scalar:
    code = block.code(0, 4, 64, i) + 16 * block.code(128, 2, 32, i) - 32
    return block.real(208) * block.signed(192 + i // 16) * code


def _iq4_xs(block: _Block, i: Scalar) -> Scalar:
    scale = block.code(4, 4, 1, i // 32) + 16 * block.code(2, 2, 1, i // 32) - 32
    return block.real(0) * scale * _looked_up(_NONLINEAR, block.code(8, 4, 16, i))


def _tq1_0(block: _Block, i: Scalar) -> Scalar:
    """A byte is a fraction of five ternary digits. The bytes come in runs of 32, 16 and 4."""
    offset = tirx.Select(i < 160, i % 32, tirx.Select(i < 240, 32 + i % 16, 48 + i % 4))
    digit = tirx.Select(i < 160, i // 32, tirx.Select(i < 240, i // 16 - 10, i // 4 - 60))
    shifted = block.byte(offset) * picked([tirx.const(3**n, "int32") for n in range(5)], digit) & 255
    return block.real(52) * ((shifted * 3 >> 8) - 1)


def _mxfp4(block: _Block, i: Scalar) -> Scalar:
    # The scale is 2 ** (byte - 128), in two factors that are both normal numbers.
    first, second = block.byte(0) >> 1, block.byte(0) + 1 >> 1
    factors = [from_bits(exponent + 63 << 23, "float32") for exponent in (first, second)]
    return _looked_up(_FP4, block.code(1, 4, 16, i)) * factors[0] * factors[1]


def _nvfp4(block: _Block, i: Scalar) -> Scalar:
    byte = block.byte(i // 16)
    exponent, mantissa = byte >> 3 & 15, byte & 7
    steps = tirx.Select(exponent > 0, mantissa + 8 << tirx.max(exponent - 1, 0), mantissa)
    scale = tirx.Select(byte.equal(127), 0, steps).astype("float32") / 1024
    return scale * _looked_up(_FP4, block.code(4, 4, 8, i))


FORMATS = {
    "q1_0": Format(128, 18, lambda b, i: b.real(0) * (2 * b.code(2, 1, 1, i) - 1)),
    "q2_0": Format(64, 18, lambda b, i: b.real(0) * (b.code(2, 2, 1, i) - 1)),
    "q4_0": Format(32, 18, lambda b, i: b.real(0) * (b.code(2, 4, 16, i) - 8)),
    "q4_1": Format(32, 20, lambda b, i: b.real(0) * b.code(4, 4, 16, i) + b.real(2)),
    "q5_0": Format(32, 22, lambda b, i: b.real(0) * (_five_bits(b, 2, i) - 16)),
    "q5_1": Format(32, 24, lambda b, i: b.real(0) * _five_bits(b, 4, i) + b.real(2)),
    "q8_0": Format(32, 34, lambda b, i: b.real(0) * b.signed(2 + i)),
    "q8_1": Format(32, 36, lambda b, i: b.real(0) * b.signed(4 + i)),
    "q2_k": Format(256, 84, _q2_k),
    "q3_k": Format(256, 110, _q3_k),
    "q4_k": Format(256, 144, partial(_q4_or_q5_k, 4)),
    "q5_k": Format(256, 176, partial(_q4_or_q5_k, 5)),
    "q6_k": Format(256, 210, _q6_k),
    "q8_k": Format(256, 292, lambda b, i: b.real(0, "float32") * b.signed(4 + i)),
    "iq4_nl": Format(32, 18, lambda b, i: b.real(0) * _looked_up(_NONLINEAR, b.code(2, 4, 16, i))),
    "iq4_xs": Format(256, 136, _iq4_xs),
    "tq1_0": Format(256, 54, _tq1_0),
    "tq2_0": Format(256, 66, lambda b, i: b.real(64) * (b.code(0, 2, 32, i) - 1)),
    "mxfp4": Format(32, 17, _mxfp4),
    "nvfp4": Format(64, 36, _nvfp4),
}
