"""PyTorch's symbolic numbers, which are SymPy expressions, as TVM's."""

import functools
import math
import operator
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

import sympy
import torch
import tvm
from tvm import relax, tirx
from tvm.ir import Expr, Var

from relax_passes.errors import Error
from relax_passes.frontends.torch.scaled_sizes import MAX_DENOMINATOR, scaled_size, unpredictable
from relax_passes.ir.compute import compute
from relax_passes.ir.exprs import Size, same_size
from relax_passes.ir.run_time import require
from relax_passes.ir.sizes import is_always, larger, smaller

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def choose(condition: Any, yes: Size, no: Size) -> Size:
    if isinstance(condition, bool):
        return yes if condition else no
    return tirx.Select(condition, as_expr(yes), as_expr(no))


def equal(a: Size, b: Size) -> Any:
    return a == b if isinstance(a, int) and isinstance(b, int) else tirx.EQ(as_expr(a), as_expr(b))


def as_expr(size: Size) -> Expr:
    return tirx.const(size, "bool" if isinstance(size, bool) else "int64") if isinstance(size, int) else size


def expression(value: Any) -> sympy.Basic:
    return value.node.expr if isinstance(value, SYMBOLIC) else sympy.sympify(value, strict=True)


def _folding(combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: functools.reduce(combine, operands)


_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    **{"Add": _folding(operator.add), "Mul": _folding(operator.mul), "Identity": lambda a: a},
    **{"Min": _folding(smaller), "Max": _folding(larger), "Abs": lambda a: larger(a, -a), "Where": choose},
    **{"FloorDiv": operator.floordiv, "CleanDiv": operator.floordiv},
    **{"Mod": operator.mod, "PythonMod": operator.mod},
    **{"Equality": equal, "Unequality": lambda a, b: tirx.Not(as_expr(equal(a, b)))},
    **{"StrictLessThan": operator.lt, "LessThan": operator.le},
    **{"StrictGreaterThan": operator.gt, "GreaterThan": operator.ge},
    **{"And": lambda *a: tirx.all(*map(as_expr, a)), "Or": lambda *a: tirx.any(*map(as_expr, a))},
    "Not": lambda a: tirx.Not(as_expr(a)),
}
# From a numerator and a positive denominator.
_ROUNDINGS: dict[str, Callable[[Size, Size], Size]] = {
    "FloorToInt": operator.floordiv,
    "CeilToInt": lambda above, below: (above + below - 1) // below,
    "TruncToInt": lambda above, below: choose(above < 0, above + below - 1, above) // below,
}
_ON_REALS: dict[str, Callable[..., Expr]] = {
    **{"Add": _folding(operator.add), "Mul": _folding(operator.mul), "ToFloat": lambda a: a},
    **{"Min": _folding(tirx.min), "Max": _folding(tirx.max), "Abs": tirx.abs, "TruncToFloat": tirx.trunc},
    **{"FloatTrueDiv": operator.truediv, "IntTrueDiv": operator.truediv},
    **{"Pow": tirx.power, "FloatPow": tirx.power},
    **{f"OpaqueUnaryFn_{f}": getattr(tirx, f) for f in ("sqrt", "exp", "log", "log2", "sin", "cos", "tanh")},
}


class Symbols:
    def __init__(self, builder: relax.BlockBuilder) -> None:
        self._builder = builder
        self._numbers: dict[sympy.Basic, sympy.Basic] = {}
        self._sizes: dict[sympy.Basic, Size] = {}
        # Floats that `item()` took from a tensor. They stay on the device, as tensors of rank 0.
        self.reals: dict[sympy.Basic, Expr] = {}
        self._pending: list[tuple[Expr, str]] = []
        self.required: set[str] = set()

    def number(self, value: Any) -> int | float | bool | None:
        """The value, if it is the same in every run."""
        expr = expression(value).xreplace(self._numbers)
        if expr.free_symbols:
            return None
        if isinstance(expr, sympy.logic.boolalg.BooleanAtom):
            return bool(expr)
        return int(expr) if expr.is_Integer and not isinstance(value, torch.SymFloat) else float(expr)

    def unknowns(self, value: Any) -> set[sympy.Symbol]:
        return expression(value).free_symbols - self._numbers.keys() - self._sizes.keys() - self.reals.keys()

    def size(self, value: Any) -> Size:
        """An integer or a truth value."""
        if isinstance(value, int):
            return value
        expr = expression(value)
        if expr not in self._sizes:
            number = self.number(expr)
            self._sizes[expr] = self._translate(expr) if number is None else number
        return self._sizes[expr]

    def real(self, value: Any) -> Expr:
        """A float, as a tensor of rank 0."""
        root = expression(value).xreplace(self._numbers)
        read = sorted(root.free_symbols & self.reals.keys(), key=str)

        def element(expr: sympy.Basic, loads: Mapping[sympy.Basic, Expr]) -> Expr:
            if expr in loads:
                return loads[expr]
            if not expr.free_symbols:
                return tirx.const(float(expr), "float32")
            if expr.is_integer:
                return as_expr(self.size(expr)).astype("float32")
            return _operation(_ON_REALS, expr)(*(element(part, loads) for part in expr.args))

        def scalar(_at: list[Expr], *tensors: Any) -> Expr:
            return element(root, {s: t().astype("float32") for s, t in zip(read, tensors, strict=True)})

        return compute(self._builder, "scalar", [], scalar, *(self.reals[symbol] for symbol in read))

    def match(self, value: Any, actual: Size | float, message: str) -> None:
        """Defines the symbol that is new in `value` so that the two are equal; else requires that they be."""
        expr, unknowns = expression(value), self.unknowns(value)
        if not unknowns:
            if not isinstance(actual, float) and not same_size(self.size(expr), actual):
                self.require(equal(self.size(expr), actual), message)
            return
        symbol = unknowns.pop()
        if isinstance(actual, float):
            self._numbers[symbol] = sympy.Float(actual)
            return
        offset, multiple = expr.as_independent(symbol, as_Add=True)
        factor = multiple / symbol
        if unknowns or not factor.is_Integer:
            raise Error(f"the size {expr} cannot be read off a shape. Export the model with simpler sizes.")
        solution = actual - self.size(offset)
        if factor != 1:
            self.require(equal(solution % int(factor), 0), message)
            solution //= int(factor)
        if isinstance(solution, int):
            self._numbers[symbol] = sympy.Integer(solution)
        self._sizes |= {symbol: solution, expr: actual}

    def match_integer_input(self, value: Any, variable: Var) -> None:
        """PyTorch takes a dynamic integer to be no less than 0, as we do any symbol."""
        message = f"The model was exported for other values of {variable.name}. Pass it as a tensor instead."
        self._pending.append((variable >= 0, message))
        self.match(value, variable, message)

    def require(self, condition: Any, message: str) -> None:
        """Checked now if it can be, else in each run."""
        simple = tvm.sym.Analyzer().simplify(as_expr(condition))
        if isinstance(simple, tirx.IntImm):
            if not simple.value:
                raise Error(message)
        elif str(simple) not in self.required and not is_always(simple):
            self.required.add(str(simple))
            self._pending.append((as_expr(condition), message))

    def emit_requirements(self) -> None:
        while self._pending:
            require(self._builder, *self._pending.pop(0))

    def spell(self, expr: sympy.Basic) -> str:
        """With the sizes' names, or their values, in place of PyTorch's `s77`."""
        names = {s: sympy.Symbol(_text(self.size(s))) for s in expr.free_symbols - self.unknowns(expr)}
        with sympy.evaluate(False):
            return str(expr.xreplace(names))

    def _translate(self, expr: sympy.Basic) -> Size:
        name = type(expr).__name__
        if name in _ROUNDINGS and (scaling := _scaling(expr.args[0])):
            size, factor, divides = self.size(scaling[0]), *scaling[1:]
            self.require(size >= 0, f"The number {self.spell(scaling[0])} is negative. Pass larger inputs.")
            return scaled_size(size, factor, divides, rounds_up=name == "CeilToInt")
        if name in _ROUNDINGS:
            return _ROUNDINGS[name](*self._fraction(expr.args[0]))
        if name in ("Pow", "PowByNatural") and expr.args[1].is_Integer and expr.args[1] > 0:
            return math.prod([self.size(expr.args[0])] * int(expr.args[1]))
        if isinstance(expr, sympy.Rel) and not (expr.lhs.is_integer and expr.rhs.is_integer):
            a, b = self._fraction(expr.lhs)
            c, d = self._fraction(expr.rhs)
            return _ON_INTEGERS[name](a * d, c * b)
        if name in ("Add", "Mul") and expr.atoms(sympy.Rational) - expr.atoms(sympy.Integer):
            return operator.floordiv(*self._fraction(expr))
        if name == "Piecewise":
            cases = [(self.size(condition), self.size(value)) for value, condition in expr.args]
            return functools.reduce(
                lambda rest, case: choose(case[0], case[1], rest), cases[-2::-1], cases[-1][1]
            )
        return _operation(_ON_INTEGERS, expr)(*map(self.size, expr.args))

    def _fraction(self, expr: sympy.Basic) -> tuple[Size, Size]:
        """Float arithmetic on sizes, where integers can do it with the same result."""
        name = type(expr).__name__
        if expr.is_Number:
            exact = Fraction(expr.p, expr.q) if expr.is_Rational else Fraction(float(expr))
            if exact.denominator > MAX_DENOMINATOR:
                raise unpredictable(float(expr))
            return exact.numerator, exact.denominator
        if name == "ToFloat":
            return self._fraction(expr.args[0])
        if name not in ("Add", "Mul", "IntTrueDiv", "FloatTrueDiv"):
            return self.size(expr), 1
        above, below = self._fraction(expr.args[0])
        for a, b in map(self._fraction, expr.args[1:]):
            if name == "Add":
                above, below = above * b + a * below, below * b
            else:
                above, below = (above * a, below * b) if name == "Mul" else (above * b, below * a)
        return above, below


def _scaling(expr: sympy.Basic) -> tuple[sympy.Basic, float, bool] | None:
    """An integer, the inexact float that scales it, and whether that divides, if `expr` is just that."""
    name = type(expr).__name__
    if name not in ("Mul", "FloatTrueDiv") or len(expr.args) != 2:
        return None
    factor, scaled = expr.args if name == "Mul" else reversed(expr.args)
    if not factor.is_Float or factor <= 0 or type(scaled).__name__ != "ToFloat":
        return None
    is_exact = Fraction(float(factor)).denominator <= MAX_DENOMINATOR
    return None if is_exact else (scaled.args[0], float(factor), name == "FloatTrueDiv")


def _operation(table: Mapping[str, Callable[..., Any]], expr: sympy.Basic) -> Callable[..., Any]:
    if type(expr).__name__ not in table:
        raise Error(f"the symbolic number {expr} is not supported. Export the model with fixed shapes.")
    return table[type(expr).__name__]


def _text(size: Size) -> str:
    return size.name if isinstance(size, Var) else re.sub(r"T\.int64\((-?\d+)\)|T\.", r"\1", str(size))
