"""Weights as small unsigned codes, with a scale and an offset for each group of neighbours along one axis."""

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

from tvm import relax, te, tirx
from tvm.ir import Call, Expr

from relax_passes.ir.exprs import op_name, shape_of
from relax_passes.operators.gguf import LINEAR_FORMATS, block_in_row

_ATTRIBUTE = "relax_passes.grouping"
# A function's attribute, which names the parameters that lose too much at fewer than 8 bits.
SENSITIVE_WEIGHTS = "relax_passes.sensitive_weights"


@dataclass(frozen=True)
class Grouping:
    """weight = code * scale / divisor + offset.

    `codes` is uint8 and has the weight's shape. `affine` has an entry for each group along `axis`, and a last
    axis for the scale and the offset. A divisor keeps float16 scales clear of the subnormal numbers.

    Under a `block_format` of GGUF, one tensor of blocks stands for both, and codes count as `bits` wide.
    """

    axis: int
    bits: int
    size: int
    divisor: int = 1
    block_format: str = ""

    @classmethod
    def from_attribute(cls, text: str) -> "Grouping":
        return cls(*json.loads(text))

    @property
    def attribute(self) -> str:
        return json.dumps(astuple(self))

    @property
    def loaded_bits(self) -> int:
        """The bits of each code in the widest load. Codes of 5 and 6 bits have their others apart."""
        return max(4, LINEAR_FORMATS[self.block_format].planes[0]) if self.block_format else self.bits

    @property
    def full_scale(self) -> float:
        """The factor that turns a scale into the multiplier of `code / 2**bits`."""
        return (1 << self.bits) / self.divisor

    def value(self, code: Any, scale: Any, offset: Any) -> Any:
        step = scale.astype("float32") * tirx.const(1 / self.divisor, "float32")
        return code.astype("int32").astype("float32") * step + offset.astype("float32")

    def group_of(self, at: Sequence[Any]) -> list[Any]:
        return [i // self.size if axis == self.axis else i for axis, i in enumerate(at)]


def dequantize_groups(builder: relax.BlockBuilder, codes: Expr, affine: Expr, grouping: Grouping) -> Call:
    """The float32 weight. A back end that finds its `grouping_of` can keep it compact."""

    def dequantize(codes: te.Tensor, affine: te.Tensor) -> te.Tensor:
        def element(*at: Any) -> Any:
            return grouping.value(codes(*at), *(affine(*grouping.group_of(at), i) for i in range(2)))

        return te.compute(codes.shape, element, name="dequantize")

    return builder.call_te(dequantize, codes, affine, primfunc_attrs={_ATTRIBUTE: grouping.attribute})


def dequantize_blocks(builder: relax.BlockBuilder, rows: Expr, block_format: str) -> Call:
    """The float32 weight whose rows are stored as GGUF's blocks. It too has a `grouping_of`."""
    layout = LINEAR_FORMATS[block_format]
    *leading, row_bytes = shape_of(rows.ty) or []
    grouping = Grouping(len(leading), 4 if sum(layout.planes) <= 4 else 8, layout.group_size, 1, block_format)

    def dequantize(rows: te.Tensor) -> te.Tensor:
        return te.compute(
            [*leading, row_bytes // layout.bytes * layout.elements],
            lambda *at: layout.decode(block_in_row(rows, layout, at), at[-1] % layout.elements),
            name="dequantize",
        )

    return builder.call_te(dequantize, rows, primfunc_attrs={_ATTRIBUTE: grouping.attribute})


def dequantize(builder: relax.BlockBuilder, parts: Sequence[Expr], grouping: Grouping) -> Call:
    """The float32 weight, from the tensors that either kind of grouping takes."""
    if grouping.block_format:
        return dequantize_blocks(builder, parts[0], grouping.block_format)
    return dequantize_groups(builder, parts[0], parts[1], grouping)


def grouping_of(builder: relax.BlockBuilder, value: Expr) -> Grouping | None:
    if op_name(value) != "call_tir":
        return None
    text = builder.get()[value.args[0]].attrs.get(_ATTRIBUTE)
    return None if text is None else Grouping.from_attribute(text)
