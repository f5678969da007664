"""Writes one TIR function for calls that differ only in their tensors, as in a model's repeated layers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import tvm
import tvm_ffi
from tvm import relax
from tvm.ir import Call, Expr

from relax_passes.ir.exprs import op_name


class RepeatedCalls:
    """The calls that were made for one module. Writing a function costs far more than calling it again."""

    def __init__(self) -> None:
        self._calls: dict[Hashable, Call] = {}

    def call(self, settings: Hashable, tensors: Sequence[Expr], make: Callable[[], Expr]) -> Expr:
        """What `make` gives, which must depend only on `settings` and on the types of `tensors`."""
        if not all(isinstance(each, relax.Var) and isinstance(each.ty, relax.TensorType) for each in tensors):
            return make()
        key = settings, tvm_ffi.StructuralKey([tensor.ty for tensor in tensors])
        if (earlier := self._calls.get(key)) is not None:
            callee, arguments = earlier.args
            scalars = list(arguments.fields)[len(tensors) :]
            return Call(
                earlier.op, [callee, relax.Tuple([*tensors, *scalars])], earlier.attrs, earlier.ty_args
            )
        made = make()
        if _takes_only(made, tensors):
            self._calls[key] = made
        return made


def _takes_only(call: Expr, tensors: Sequence[Expr]) -> bool:
    """Whether this is one call of TIR on just these tensors, each once and in order, and then scalars."""
    if op_name(call) != "call_tir" or len(set(tensors)) < len(tensors):
        return False
    arguments = list(call.args[1].fields)
    given, scalars = arguments[: len(tensors)], arguments[len(tensors) :]
    are_same = len(given) == len(tensors) and all(a.same_as(b) for a, b in zip(given, tensors, strict=True))
    return are_same and all(isinstance(scalar.ty, tvm.ir.PrimType) for scalar in scalars)
