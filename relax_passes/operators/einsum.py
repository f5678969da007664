"""Einstein summation as transposes and matrix products, from left to right."""

import collections
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tvm import relax
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.ir.compute import compute, emitted, int64, reshaped, sizes
from relax_passes.ir.exprs import Size, is_one, same_size
from relax_passes.ir.run_time import require
from relax_passes.ir.sizes import broadcast, is_fixed, product

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")


@dataclass(frozen=True)
class _Term:
    tensor: Expr
    labels: list[str]


def einsum(builder: relax.BlockBuilder, equation: str, operands: Sequence[Expr]) -> Expr:
    tensors = [emitted(builder, operand) for operand in operands]
    inputs, output = parse_equation(equation, [len(sizes(tensor)) for tensor in tensors])
    extents: dict[str, Size] = {}
    for tensor, labels in zip(tensors, inputs, strict=True):
        for label, size in zip(labels, sizes(tensor), strict=True):
            known = extents.get(label, 1)
            if not (is_one(known) or is_one(size) or same_size(known, size)):
                complaint = f"in {equation!r}, one index has the sizes {known} and {size}"
                if is_fixed(known, size):
                    raise Error(complaint)
                require(builder, int64(known).equal(size), complaint)
            (extents[label],) = broadcast([known], [size])
    terms = [_distinct(builder, _Term(*pair), extents) for pair in zip(tensors, inputs, strict=True)]
    result, *rest = terms
    while rest:
        other, *rest = rest
        needed = {*output, *(label for term in rest for label in term.labels)}
        left = _summed(builder, result, {*needed, *other.labels})
        right = _summed(builder, other, {*needed, *result.labels})
        result = _contracted(builder, left, right, needed, extents)
    return _ordered(builder, _summed(builder, result, output), output)


def parse_equation(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand and of the result. An ellipsis's axes are numbered from its end."""
    equation = equation.replace(" ", "")
    left, arrow, right = equation.partition("->")
    texts = left.split(",")
    if len(texts) != len(ranks) or not all(_TERM.fullmatch(text) for text in (*texts, right)):
        raise Error(f"{equation!r} is no equation for {len(ranks)} operands")

    def labels(text: str, hidden: int) -> list[str]:
        before, dots, after = text.partition("...")
        return [*before, *(map(str, reversed(range(hidden))) if dots else ()), *after]

    hidden = [rank - len(text.replace("...", "")) for text, rank in zip(texts, ranks, strict=True)]
    inputs = list(map(labels, texts, hidden))
    counts = collections.Counter(label for each in inputs for label in each)
    if not arrow:
        right = "..." + "".join(sorted(label for label in counts if counts[label] == 1 and label.isalpha()))
    output = labels(right, max(hidden))
    if list(map(len, inputs)) != list(ranks) or len(set(output) & set(counts)) != len(output):
        raise Error(f"{equation!r} does not fit operands of ranks {list(ranks)}")
    return inputs, output


def _distinct(builder: relax.BlockBuilder, term: _Term, extents: Mapping[str, Size]) -> _Term:
    """Takes the diagonals, and drops the axes that would be broadcast."""
    own = list(zip(term.labels, sizes(term.tensor), strict=True))
    places = [None if is_one(size) and not is_one(extents[label]) else label for label, size in own]
    labels = [label for label in dict.fromkeys(places) if label is not None]
    if labels == term.labels:
        return term
    tensor = compute(
        builder,
        "diagonal",
        [extents[label] for label in labels],
        lambda at, source: source(*(0 if label is None else at[labels.index(label)] for label in places)),
        term.tensor,
    )
    return _Term(tensor, labels)


def _summed(builder: relax.BlockBuilder, term: _Term, kept: Collection[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    if not axes:
        return term
    return _Term(
        builder.emit(relax.op.sum(term.tensor, axes)), [label for label in term.labels if label in kept]
    )


def _ordered(builder: relax.BlockBuilder, term: _Term, labels: list[str]) -> Expr:
    if labels == term.labels:
        return term.tensor
    return builder.emit(relax.op.permute_dims(term.tensor, [term.labels.index(label) for label in labels]))


def _contracted(
    builder: relax.BlockBuilder,
    left: _Term,
    right: _Term,
    needed: Collection[str],
    extents: Mapping[str, Size],
) -> _Term:
    shared = [label for label in left.labels if label in right.labels]
    batch = [s for s in shared if s in needed]
    inner = [s for s in shared if s not in needed]
    rows, columns = ([label for label in term.labels if label not in shared] for term in (left, right))

    def shape(labels: list[str]) -> list[Size]:
        return [extents[label] for label in labels]

    def matrix(term: _Term, first: list[str], second: list[str]) -> Expr:
        flat = [*shape(batch), product(shape(first)), product(shape(second))]
        return reshaped(builder, _ordered(builder, term, [*batch, *first, *second]), flat)

    multiply = relax.op.matmul if inner else relax.op.multiply
    labels = [*batch, *rows, *columns]
    result = multiply(matrix(left, rows, inner), matrix(right, inner, columns))
    return _Term(reshaped(builder, result, shape(labels)), labels)
