"""Quantizing and dequantizing. Scales and zero points are broadcast.

Back ends look for the operators of `centered` and `dequantize`, to multiply the integers themselves.
"""

from tvm import relax, tirx
from tvm.ir import Expr

from relax_passes.ir.compute import Scalar, converted, dtype, elementwise, emitted, saturated, widened


def quantize(builder: relax.BlockBuilder, data: Expr, scale: Expr, zero_point: Expr) -> Expr:
    """`round(data / scale) + zero_point` in the zero point's type. Ties go to even, and it saturates."""

    def formula(value: Scalar, step: Scalar, zero: Scalar) -> Scalar:
        ratio = widened(value.astype(dtype(step)) / step)
        return saturated(tirx.nearbyint(ratio) + zero.astype(dtype(ratio)), dtype(zero))

    return elementwise(builder, "quantize", formula, data, scale, zero_point)


def centered(builder: relax.BlockBuilder, data: Expr, zero_point: Expr | None) -> Expr:
    """`data - zero_point` in int32."""
    data = converted(builder, data, "int32")
    return data if zero_point is None else builder.emit(data - converted(builder, zero_point, "int32"))


def dequantize(builder: relax.BlockBuilder, data: Expr, scale: Expr, zero_point: Expr | None) -> Expr:
    """`(data - zero_point) · scale` in float32."""
    data = emitted(builder, data)
    steps = data if "float" in dtype(data) else centered(builder, data, zero_point)
    return builder.emit(converted(builder, steps, "float32") * converted(builder, scale, "float32"))
