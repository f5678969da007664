"""TIR's pure intrinsics on scalars, by name."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from targets.vulkan.compiler.spirv.emulation import packed
from targets.vulkan.compiler.spirv.emulation.conversions import (
    at_least_single,
    cast,
    leading_zeros,
    reinterpreted,
    to_words,
)
from targets.vulkan.compiler.spirv.math import elementary, trigonometry
from targets.vulkan.compiler.spirv.writer.grammar import Glsl, Op
from targets.vulkan.compiler.spirv.writer.module import bits_of
from targets.vulkan.compiler.spirv.writer.values import SpirvValue
from targets.vulkan.errors import UnsupportedError

_FLOAT_FUNCTIONS: dict[str, Callable[..., SpirvValue]] = {
    "acos": trigonometry.acos,
    "acosh": elementary.acosh,
    "asin": trigonometry.asin,
    "asinh": elementary.asinh,
    "atan": trigonometry.atan,
    "atan2": trigonometry.atan2,
    "atanh": elementary.atanh,
    "ceil": lambda x: x.glsl(Glsl.Ceil),
    "copysign": elementary.copysign,
    "cos": trigonometry.cos,
    "cosh": elementary.cosh,
    "erf": elementary.erf,
    "exp": elementary.exp,
    "exp_of_negative": elementary.exp_of_negative,
    "exp10": lambda x: elementary.power(x.like(10), x),
    "exp2": elementary.exp2,
    "expm1": elementary.expm1,
    "fabs": abs,
    "floor": lambda x: x.glsl(Glsl.Floor),
    "fma": lambda a, b, c: a.glsl(Glsl.Fma, b, c),
    "fmod": elementary.fmod,
    "hypot": elementary.hypot,
    "isnan": lambda x: x.is_nan(),
    "larger_number": lambda a, b: a.glsl(Glsl.NMax, b),
    "ldexp": lambda x, n: x * elementary.exp2(cast(n, x.dtype)),
    "log": elementary.log,
    "log10": lambda x: elementary.log(x) * (1 / math.log(10)),
    "log1p": elementary.log1p,
    "log2": elementary.log2,
    "nearbyint": elementary.round_to_even,
    "pow": elementary.power,
    "round": elementary.round_to_even,
    "rsqrt": lambda x: 1 / elementary.sqrt(x),
    "sigmoid": lambda x: 1 / (elementary.exp(-x) + 1),
    "sin": trigonometry.sin,
    "sinh": elementary.sinh,
    "sqrt": elementary.sqrt,
    "tan": trigonometry.tan,
    "tanh": elementary.tanh,
    "trunc": elementary.trunc,
}


def _count_ones(value: SpirvValue, dtype: str) -> SpirvValue:
    words = [word & (1 << min(32, bits_of(dtype))) - 1 for word in to_words(value)]
    return sum((word.unary(Op.BitCount, "uint32") for word in words), start=words[0].like(0))


def call_intrinsic(name: str, arguments: Sequence[SpirvValue], argument_dtype: str, dtype: str) -> SpirvValue:
    """Call an intrinsic on scalars.

    `name` is a TIR operator's or, as TVM lowers some, a C function's such as `expf`.
    """
    if name == "reinterpret":
        return reinterpreted(arguments[0], dtype)
    if name == "word_of":
        return packed.word_of(arguments)
    if name == "dequantized_halves":
        return packed.dequantized_halves(arguments[0], arguments[1].known, *arguments[2:])
    if name == "dot_of_bytes":
        return packed.dot(arguments[0], arguments[1], arguments[2].known, arguments[3].known)
    if name == "clz":
        return cast(leading_zeros(arguments[0], bits_of(argument_dtype)), dtype)
    if name in ("popcount", "ctpop"):
        return cast(_count_ones(arguments[0], argument_dtype), dtype)
    function = _FLOAT_FUNCTIONS.get(name) or _FLOAT_FUNCTIONS.get(name.removesuffix("f"))
    if function is None or not arguments or not arguments[0].is_float:
        raise UnsupportedError(
            f"the function '{name}' on {argument_dtype} has no Vulkan form. "
            "Write it with TIR's arithmetic and math intrinsics."
        )
    return cast(function(*map(at_least_single, arguments)), dtype)
