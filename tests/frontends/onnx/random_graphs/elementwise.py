"""Steps that work on each element alone."""

import numpy as np

from tests.frontends.onnx.graphs import type_code
from tests.frontends.onnx.random_graphs.drawing import DTYPES, need


def activation(draw, x):
    draw.apply(
        draw.pick("Sigmoid Tanh Erf Gelu Softplus Softsign Elu Selu Celu Mish HardSigmoid HardSwish"), x
    )


def simple_function(draw, x):
    op_type = draw.pick("Relu Abs Neg Not BitwiseNot LeakyRelu Sin Cos Atan Exp Sinh")
    draw.apply(
        op_type, x, kind="moves" if op_type in ("Relu", "Abs", "Neg", "Not", "BitwiseNot") else "smooth"
    )


def guarded_function(draw, x):
    positive = draw.apply("Add", draw.apply("Abs", x, kind="moves"), 0.5)
    op_type = draw.pick("Log Sqrt Reciprocal Div Pow")
    binary = {"Div": [draw.partner(x), positive], "Pow": [positive, draw.pick([-1.5, 2, 3.0])]}
    draw.apply(op_type, *binary.get(op_type, [positive]))


def arithmetic(draw, x):
    operands = [x, draw.partner(x)][:: draw.pick([1, -1])]
    op_type = draw.pick("Add Sub Mul Max Min Add Mul PRelu And Xor BitwiseOr")
    need(op_type != "PRelu" or operands[0] is x)
    draw.apply(
        op_type, *operands, kind="arithmetic" if op_type in ("Add", "Sub", "Mul", "PRelu") else "moves"
    )


def division(draw, x):
    divisor = draw.array(x.value.shape[-1:], x.value.dtype)
    divisor[divisor == 0] = 3
    is_float = x.value.dtype.kind == "f"
    op_type = "Mod" if is_float else draw.pick("Mod Div")
    options = {"fmod": int(is_float or draw.chance())} if op_type == "Mod" else {}
    draw.apply(op_type, x, divisor, kind="jumps", **options)


def comparison(draw, x):
    other = draw.partner(x)
    flags = draw.apply(draw.pick("Equal Less LessOrEqual Greater GreaterOrEqual"), x, other, kind="jumps")
    if draw.chance(0.7):
        draw.apply("Where", flags, other, x, kind="moves")


def rounding(draw, x):
    op_type = draw.pick("Floor Ceil Round Sign Hardmax Clip")
    bounds = draw.array([2], x.value.dtype) if op_type == "Clip" else []
    draw.apply(op_type, x, *bounds, kind="jumps")


def cast(draw, x):
    dtype = draw.pick(DTYPES[5:])
    need(np.all(abs(x.value.astype(float)) <= 100) and (dtype != "uint8" or np.all(x.value >= 0)))
    draw.apply("Cast", x, to=type_code(dtype), kind="jumps")
