"""Weights as small unsigned codes, with a scale and an offset for each group of neighbours along one axis."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

from tvm import relax, te, tirx
from tvm.ir import Call, Expr

from relax_passes.ir.exprs import op_name, shape_of
from relax_passes.ir.multi_dispatch import multi_dispatch_call
from relax_passes.ir.sizes import ceil_div
from relax_passes.ir.statements import Buffer, assign, for_each, let, repeat, variable, when

_ATTRIBUTE = "relax_passes.grouping"
_REFINEMENTS = 3


@dataclass(frozen=True)
class Grouping:
    """weight = code * scale / divisor + offset.

    `codes` is uint8 and has the weight's shape. `affine` has an entry for each group along `axis`, and a last
    axis for the scale and the offset. A divisor keeps float16 scales clear of the subnormal numbers.
    """

    axis: int
    bits: int
    size: int
    divisor: int = 1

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

    return builder.call_te(dequantize, codes, affine, primfunc_attrs={_ATTRIBUTE: list(astuple(grouping))})


def grouping_of(builder: relax.BlockBuilder, value: Expr) -> Grouping | None:
    if op_name(value) != "call_tir":
        return None
    fields = builder.get()[value.args[0]].attrs.get(_ATTRIBUTE)
    return None if fields is None else Grouping(*map(int, fields))


def fit_groups(builder: relax.BlockBuilder, weight: Expr, grouping: Grouping) -> Call:
    """The `affine` of a weight, in float16: each group's range, and then least squares on its codes."""
    shape = shape_of(weight.ty) or []
    axis = grouping.axis
    top = (1 << grouping.bits) - 1
    groups = [ceil_div(n, grouping.size) if i == axis else n for i, n in enumerate(shape)]

    def fit(source: Buffer, affine: Buffer) -> None:
        with for_each(groups) as at:
            first = at[axis] * grouping.size
            count = let(tirx.min(shape[axis] - first, grouping.size))

            def element(i: Any) -> Any:
                return source[(*at[:axis], first + i, *at[axis + 1 :])].astype("float32")

            offset, maximum = variable(element(0)), variable(element(0))
            with repeat(count) as i:
                assign(offset, [0], tirx.min(offset[0], element(i)))
                assign(maximum, [0], tirx.max(maximum[0], element(i)))
            step = variable((maximum[0] - offset[0]) / top)
            with repeat(_REFINEMENTS):
                _refine(element, count, step, offset, top)
            assign(affine, [*at, 0], (step[0] * grouping.divisor).astype("float16"))
            assign(affine, [*at, 1], offset[0].astype("float16"))

    return multi_dispatch_call(
        builder, "fit_groups", fit, [weight], [relax.TensorType([*groups, 2], "float16")]
    )


def encode_groups(builder: relax.BlockBuilder, weight: Expr, affine: Expr, grouping: Grouping) -> Call:
    """The `codes` of a weight."""

    def encode(weight: te.Tensor, affine: te.Tensor) -> te.Tensor:
        def element(*at: Any) -> Any:
            scale, offset = (affine(*grouping.group_of(at), i).astype("float32") for i in range(2))
            code = _nearest(
                weight(*at).astype("float32"), scale / grouping.divisor, offset, (1 << grouping.bits) - 1
            )
            return code.astype("uint8")

        return te.compute(weight.shape, element, name="encode")

    return builder.call_te(encode, weight, affine)


def _nearest(value: Any, step: Any, offset: Any, top: int) -> Any:
    position = tirx.Select(step > 0, (value - offset) / step, tirx.const(0, "float32"))
    return (tirx.min(tirx.max(position, 0.0), float(top)) + 0.5).astype("int32")


def _refine(element: Any, count: Any, step: Buffer, offset: Buffer, top: int) -> None:
    """Moves the step and the offset to the best line through the present codes."""
    codes, squares, values, products = sums = [variable(tirx.const(0, "float32")) for _ in range(4)]
    with repeat(count) as i:
        code = let(_nearest(element(i), step[0], offset[0], top).astype("float32"))
        for total, term in zip(sums, (code, code * code, element(i), code * element(i)), strict=True):
            assign(total, [0], total[0] + term)
    n = count.astype("float32")
    spread = let(n * squares[0] - codes[0] * codes[0])
    with when(spread > 0):
        assign(step, [0], (n * products[0] - codes[0] * values[0]) / spread)
        assign(offset, [0], (values[0] - step[0] * codes[0]) / n)
