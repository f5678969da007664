"""Patterns, written as formulas: `0.5 * x * (1 + Op("erf", x * 0.7071))`.

Sums match in either order, and products in every order and grouping. A match may carry one flaw,
which makes it a near miss: the rewrite does not fire, and the flaw says why.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import tvm_ffi

from relax_passes.ir.rewrite.node import Node

_TOLERANCE = 2e-4  # people write 0.79788 and 1.414
_PRECISION = {"float16": 2.0**-10, "bfloat16": 2.0**-7}


@dataclass(frozen=True)
class Match:
    root: Node
    named: dict[str, Node] = field(default_factory=dict)
    intermediates: tuple[Node, ...] = ()
    flaw: str | None = None

    def __getitem__(self, name: str) -> Node:
        return self.named[name]

    def __contains__(self, name: str) -> bool:
        return name in self.named

    def scalar(self, name: str) -> float:
        value = self.named[name].scalar()
        assert value is not None, f"{name} was not matched by Scalar"
        return value

    def naming(self, name: str, node: Node) -> Match:
        return replace(self, named={**self.named, name: node})

    def through(self, node: Node) -> Match:
        return replace(self, intermediates=(*self.intermediates, node))

    def flawed(self, flaw: str) -> Iterator[Match]:
        """Yield this match as a near miss with `flaw`.

        With a second flaw it is no longer near, and the search stops.
        """
        if self.flaw in (None, flaw):
            yield replace(self, flaw=flaw)


class Pattern:
    def match(self, node: Node, match: Match) -> Iterator[Match]:
        """Every way in which `node` extends `match`."""
        raise NotImplementedError

    def root_ops(self) -> set[str]:
        """The operators at which a match can start."""
        return set()

    def reciprocal(self) -> Pattern | None:
        """What a factor looks like where it is written as a divisor."""
        return None

    def __or__(self, other: Pattern) -> Pattern:
        return _Either((self, other))

    def __add__(self, other: Pattern | float) -> Pattern:
        return Op("add", self, other)

    def __sub__(self, other: Pattern | float) -> Pattern:
        return Op("subtract", self, other)

    def __mul__(self, other: Pattern | float) -> Pattern:
        return _Product(_factors(self) + _factors(_pattern(other)))

    def __neg__(self) -> Pattern:
        return Op("negative", self) | self * Exactly(-1) | Exactly(0) - self

    def __pow__(self, exponent: int) -> Pattern:
        power: Pattern = Op("power", self, Exactly(exponent)) | _Product((self,) * exponent)
        if exponent == 2:
            return power | Op("square", self)
        return power | self * self ** (exponent - 1)

    __radd__ = __add__
    __rmul__ = __mul__


class Value(Pattern):
    """Matches any value. Wherever its name recurs, the value must be the same."""

    def __init__(self, name: str) -> None:
        self.name = name

    def match(self, node: Node, match: Match) -> Iterator[Match]:
        if self.name not in match:
            yield match.naming(self.name, node)
        elif _same_value(match[self.name].source, node.source):
            yield match
        else:
            yield from match.flawed(f"the two {self.name} differ")


class Scalar(Value):
    """Matches any constant of one element."""

    def match(self, node: Node, match: Match) -> Iterator[Match]:
        if node.scalar() is not None:
            for checked in _check_rank(node, match):
                yield from super().match(node, checked)


class _Near(Pattern):
    """A number in a formula."""

    def __init__(self, value: float) -> None:
        self.value = value

    def tolerance(self, dtype: str) -> float:
        return max(_TOLERANCE, _PRECISION.get(dtype, 0))

    def match(self, node: Node, match: Match) -> Iterator[Match]:
        found = node.scalar()
        if found is None:
            return
        if abs(found - self.value) <= self.tolerance(node.dtype) * abs(self.value):
            yield from _check_rank(node, match)
        else:
            yield from match.flawed(f"the constant {found:.6g} is not {self.value:.6g}")

    def reciprocal(self) -> Pattern | None:
        return type(self)(1 / self.value) if self.value else None


class Exactly(_Near):
    """A number that may not be rounded, such as an exponent."""

    def tolerance(self, dtype: str) -> float:
        return 0


class Op(Pattern):
    """A call of one of `ops` (separated by spaces) whose leading operands match.

    A `name` gives the rule access to the call; where it recurs, the attributes must be the same.
    The result of a `shared` call may have other users, because the rule loses nothing if it stays.
    """

    _COMMUTATIVE = frozenset({"add", "multiply", "maximum", "minimum"})

    def __init__(self, ops: str, *operands: Pattern | float, name: str = "", shared: bool = False) -> None:
        self.ops = set(ops.split())
        self.operands = [_pattern(operand) for operand in operands]
        self.name = name
        self.shared = shared

    def root_ops(self) -> set[str]:
        return self.ops

    def match(self, node: Node, match: Match) -> Iterator[Match]:
        node = node.source
        if node.op not in self.ops or node.region != match.root.region:
            return
        if not self.shared:
            match = match.through(node)
        if self.name in match:
            if not tvm_ffi.structural_equal(node.attrs, match[self.name].attrs):
                return
        elif self.name:
            match = match.naming(self.name, node)
        yield from _match_all(self.operands, node.operands, match)
        if node.op in self._COMMUTATIVE:
            yield from _match_all(self.operands, node.operands[::-1], match)


class _Either(Pattern):
    def __init__(self, options: Sequence[Pattern], reciprocal: Pattern | None = None) -> None:
        self.options = options
        self._reciprocal = reciprocal

    def root_ops(self) -> set[str]:
        return set().union(*(option.root_ops() for option in self.options))

    def reciprocal(self) -> Pattern | None:
        return self._reciprocal

    def match(self, node: Node, match: Match) -> Iterator[Match]:
        for option in self.options:
            yield from option.match(node, match)


class _Product(Pattern):
    def __init__(self, factors: tuple[Pattern, ...]) -> None:
        self.factors = factors
        # The last step of a product multiplies two parts of it, or divides the rest by one factor.
        self._steps: dict[str, list[list[Pattern]]] = {"multiply": [], "divide": []}
        places = range(len(factors))
        seen = set()
        for chosen in (c for count in places[1:] for c in itertools.combinations(places, count)):
            right = tuple(factors[i] for i in chosen)
            if right in seen:
                continue
            seen.add(right)
            left = _product(tuple(factors[i] for i in places if i not in chosen))
            self._steps["multiply"].append([left, _product(right)])
            if len(right) == 1 and (divisor := right[0].reciprocal()):
                self._steps["divide"].append([left, divisor])

    def root_ops(self) -> set[str]:
        return set(self._steps)

    def match(self, node: Node, match: Match) -> Iterator[Match]:
        node = node.source
        if node.op in self._steps and node.region == match.root.region:
            match = match.through(node)
            for parts in self._steps[node.op]:
                yield from _match_all(parts, node.operands, match)


def inverse_sqrt(value: Pattern) -> Pattern:
    """The factor `1 / sqrt(value)`, in each form in which models write it."""
    root = Op("sqrt", value) | Op("power", value, Exactly(0.5))
    forms = [Op("rsqrt", value), Op("divide", Exactly(1), root), Op("power", value, Exactly(-0.5))]
    return _Either(forms, reciprocal=root)


def _match_all(patterns: Sequence[Pattern], nodes: Sequence[Node], match: Match) -> Iterator[Match]:
    if not patterns:
        yield match
    elif nodes:
        for extended in patterns[0].match(nodes[0], match):
            yield from _match_all(patterns[1:], nodes[1:], extended)


def _pattern(item: Pattern | float) -> Pattern:
    return item if isinstance(item, Pattern) else _Near(item)


def _factors(pattern: Pattern) -> tuple[Pattern, ...]:
    return pattern.factors if isinstance(pattern, _Product) else (pattern,)


def _product(factors: tuple[Pattern, ...]) -> Pattern:
    return factors[0] if len(factors) == 1 else _Product(factors)


def _same_value(a: Node, b: Node) -> bool:
    return a is b or (a.op == b.op == "const" and tvm_ffi.structural_equal(a.value, b.value))


def _check_rank(constant: Node, match: Match) -> Iterator[Match]:
    """Flag a constant that may broadcast a result of unknown rank.

    Where the rank is known, comparing types shows that.
    """
    if constant.ndim > 0 and match.root.ndim < 0:
        return match.flawed("a constant may broadcast an operand of unknown rank")
    return iter([match])
