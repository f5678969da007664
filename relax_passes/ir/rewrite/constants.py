"""The few operators that are evaluated on constants, so that `sqrt(2.0)` counts as a constant too."""

from collections.abc import Callable, Sequence

import numpy as np
import tvm

from relax_passes.ir.exprs import op_name, shape_of

_ARITHMETIC: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "negative": np.negative,
    "sqrt": np.sqrt,
    "astype": np.asarray,
}
_RESHAPES = {"reshape", "expand_dims", "squeeze"}


def can_evaluate(call: tvm.ir.Expr) -> bool:
    """Whether `evaluate` takes this call.

    It takes only floats, since NumPy and TVM disagree on integer division and on casts that overflow.
    """
    name = op_name(call)
    if name not in _ARITHMETIC and name not in _RESHAPES:
        return False
    shape = shape_of(call.ty)
    is_fixed = shape is not None and all(isinstance(size, int) for size in shape)
    return is_fixed and str(call.ty.dtype) in ("float16", "float32", "float64")


def tensor_operands(call: tvm.ir.Call) -> int:
    """How many leading arguments `evaluate` needs."""
    return 1 if op_name(call) in _RESHAPES else len(call.args)


def evaluate(call: tvm.ir.Call, operands: Sequence[np.ndarray]) -> np.ndarray:
    name = op_name(call)
    if name in _RESHAPES:
        return operands[0].reshape([int(size) for size in call.ty.shape])
    with np.errstate(all="ignore"):
        return np.asarray(_ARITHMETIC[name](*operands)).astype(str(call.ty.dtype))
