"""Transposed convolution in any unblocked layout, including those that TVM's lowering lacks, such as NHWC."""

from tvm import relax, te, tirx
from tvm.ir import Call, Expr

from relax_passes.ir.compute import (
    Indices,
    Scalar,
    converted,
    dtype,
    is_inside,
    reduce,
    sizes,
    wide_type,
)


def conv_transpose(builder: relax.BlockBuilder, call: Call) -> Expr:
    attrs, (data, weight) = call.attrs, call.args
    if not (attrs.data_layout + attrs.kernel_layout + attrs.out_layout).isalpha():
        return call
    spatial = [letter for letter in "DHW" if letter in attrs.data_layout]
    image = dict(zip(attrs.data_layout, sizes(data), strict=True))
    kernel = dict(zip(attrs.kernel_layout, sizes(weight), strict=True))
    in_channels_per_group = kernel["I"] // int(attrs.groups)
    wide = wide_type(dtype(call))

    def term(at: Indices, taps: Indices, source: te.Tensor, weights: te.Tensor) -> Scalar:
        own = dict(zip(attrs.out_layout, at, strict=True))
        channel = own["C"] // kernel["O"] * in_channels_per_group + taps[0]
        place = {"N": own["N"], "C": channel}
        tap = {"I": channel, "O": own["C"] % kernel["O"]}
        tests = []
        for axis, letter in enumerate(spatial):
            tap[letter], stride = taps[1 + axis], int(attrs.strides[axis])
            offset = own[letter] + int(attrs.padding[axis]) - tap[letter] * int(attrs.dilation[axis])
            place[letter] = offset // stride
            tests += [(offset % stride).equal(0), is_inside([place[letter]], [image[letter]])]
        value = source(*(place[letter] for letter in attrs.data_layout)).astype(wide)
        factor = weights(*(tap[letter] for letter in attrs.kernel_layout)).astype(wide)
        return tirx.if_then_else(tirx.all(*tests), value * factor, tirx.const(0, wide))

    extents = [in_channels_per_group, *(kernel[letter] for letter in spatial)]
    return converted(
        builder, reduce(builder, "conv_transpose", sizes(call), extents, term, data, weight), dtype(call)
    )
