"""Turns TVM's scalar expressions into the plan's."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import tvm
from tvm import tirx

from targets.vulkan.errors import UnsupportedError
from targets.vulkan.plan.expression import Expr, apply
from targets.vulkan.plan.steps import numpy_dtype

_BINARY = {
    tirx.Add: "+",
    tirx.Sub: "-",
    tirx.Mul: "*",
    tirx.FloorDiv: "//",
    tirx.FloorMod: "%",
    tirx.Div: "truncdiv",
    tirx.Mod: "truncmod",
    tirx.Min: "min",
    tirx.Max: "max",
    tirx.LShift: "<<",
    tirx.RShift: ">>",
    tirx.And: "&",
    tirx.BitwiseAnd: "&",
    tirx.Or: "|",
    tirx.BitwiseOr: "|",
    tirx.BitwiseXor: "^",
    tirx.EQ: "==",
    tirx.NE: "!=",
    tirx.LT: "<",
    tirx.LE: "<=",
    tirx.GT: ">",
    tirx.GE: ">=",
}


def byte_size(shape: Iterable[Expr], dtype: object) -> Expr:
    scalar, _, lanes = str(dtype).partition("x")
    size: Expr = numpy_dtype(scalar).itemsize * int(lanes or 1)
    for extent in shape:
        size = apply("*", size, extent)
    return size


class Names:
    """Hands out each name once."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def fresh(self, hint: str) -> str:
        hint = hint.replace("#", "_")
        uses = self._uses[hint] = self._uses.get(hint, 0) + 1
        return hint if uses == 1 else f"{hint}#{uses}"


class SymbolTable:
    """What the variables of one function stand for."""

    def __init__(self) -> None:
        self.values: dict[tirx.Var, Any] = {}

    def match(self, pattern: Iterable[tvm.ir.Expr], sizes: Iterable[Expr]) -> None:
        """Define the variables of a declared shape that are new."""
        for declared, size in zip(pattern, sizes, strict=True):
            if isinstance(declared, tirx.Var):
                self.values.setdefault(declared, size)

    def translate(self, expr: tvm.ir.Expr) -> Expr:
        if isinstance(expr, tirx.IntImm | tirx.FloatImm):
            return expr.value
        if isinstance(expr, tirx.Var):
            if expr not in self.values:
                raise UnsupportedError(
                    f"The size {expr.name} cannot be read off the shape of any input. "
                    "Give the inputs fixed shapes."
                )
            return self.values[expr]
        dtype = str(expr.ty)
        # The host would round float arithmetic differently from the device, so it does none.
        if type(expr) in _BINARY and "float" not in dtype:
            return apply(_BINARY[type(expr)], self.translate(expr.a), self.translate(expr.b))
        if isinstance(expr, tirx.Not):
            return apply("==", self.translate(expr.a), 0)
        if isinstance(expr, tirx.Cast):
            value = self.translate(expr.value)
            return (
                apply("!=", value, 0)
                if dtype == "bool"
                else apply("float" if "float" in dtype else "int", value)
            )
        if isinstance(expr, tirx.Select):
            return apply("select", *map(self.translate, (expr.condition, expr.true_value, expr.false_value)))
        if isinstance(expr, tirx.Let):
            self.values[expr.var] = self.translate(expr.value)
            return self.translate(expr.body)
        if isinstance(expr, tvm.ir.Call):
            name = str(getattr(expr.op, "name", "")).rpartition(".")[2]
            if name == "if_then_else":
                return apply("select", *map(self.translate, expr.args))
            if name == "clz":
                return apply(
                    "clz", self.translate(expr.args[0]), 8 * numpy_dtype(str(expr.args[0].ty)).itemsize
                )
        raise UnsupportedError(
            f"The model computes {expr} outside its kernels, which a plan cannot do. "
            "Compute it on tensors, or build with tvm.compile and vulkan.pipeline."
        )
