"""A value in a function, linked to what it reads and to what reads it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tvm.ir import Expr, Type, Var

from relax_passes.ir.exprs import Size, shape_of
from relax_passes.ir.rewrite import constants


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """A parameter, a binding, a literal operand, or the result of a scope.

    `op` is an operator's name ("nn.pad"), or one of "param", "const", "alias", "tuple_item",
    "match_cast", "if", "function" and "result", or "" for anything else.
    """

    op: str
    var: Var = None
    value: Expr = None
    cast_type: Type = None
    block: Block | None = None
    region: int = 0  # between two nodes of one region, nothing can change a tensor
    is_pure: bool = True
    is_removed: bool = False
    constant_depth: int = 0  # 1 for a literal, more for arithmetic on literals, else 0
    operands: list[Node] = field(default_factory=list)
    reads: list[Node] = field(default_factory=list)  # operands, and variables inside tuples and types
    symbols: list[Var] = field(default_factory=list)  # the symbolic sizes that it mentions
    users: dict[Node, None] = field(default_factory=dict)
    scopes: list[Body] = field(default_factory=list)  # an if's branches, or a local function's body
    inserted: list[Node] = field(default_factory=list)  # new bindings that come just before this one

    @property
    def expr(self) -> Expr:
        """How other expressions refer to this value."""
        return self.value if self.var is None else self.var

    @property
    def attrs(self) -> Any:
        return self.value.attrs

    @property
    def shape(self) -> list[Size] | None:
        return shape_of(self.expr.ty)

    @property
    def ndim(self) -> int:
        return getattr(self.expr.ty, "ndim", -1)

    @property
    def dtype(self) -> str:
        return str(getattr(self.expr.ty, "dtype", ""))

    @property
    def source(self) -> Node:
        """This value, seen through any `a = b` bindings."""
        node = self
        while node.op == "alias":
            node = node.operands[0]
        return node

    @property
    def is_removable(self) -> bool:
        """Whether the binding may be removed once nothing reads it.

        A match_cast may not: it checks a shape, or defines sizes.
        """
        return self.block is not None and not self.is_removed and self.is_pure and self.op != "match_cast"

    def is_near(self, other: Node) -> bool:
        """Whether this binding's operands are still visible, and unchanged, at `other`."""
        return self.block is other.block and self.region == other.region

    def consumers(self) -> Iterator[Node]:
        """The users of this value and of its aliases."""
        pending = [self]
        while pending:
            for user in pending.pop().users:
                if user.op == "alias":
                    pending.append(user)
                else:
                    yield user

    def constant(self) -> np.ndarray | None:
        node = self.source
        if not node.constant_depth:
            return None
        if node.op == "const":
            return node.value.value.numpy()
        operands: list[Any] = [o.constant() for o in node.operands[: constants.tensor_operands(node.value)]]
        return constants.evaluate(node.value, operands)

    def scalar(self) -> float | None:
        """The value of a constant of rank 0, or of a shape of all ones."""
        if not self.source.constant_depth or any(size != 1 for size in self.source.shape or ()):
            return None
        return float(np.asarray(self.constant()).item())


@dataclass(eq=False)
class Block:
    is_dataflow: bool
    nodes: list[Node] = field(default_factory=list)

    def live_nodes(self) -> list[Node]:
        """The bindings in order, after taking in the inserted ones and dropping the removed ones."""
        nodes: list[Node] = []
        _take_live(self.nodes, nodes)
        self.nodes = nodes
        return nodes


def _take_live(nodes: list[Node], into: list[Node]) -> None:
    for node in nodes:
        if node.inserted:
            _take_live(node.inserted, into)
            node.inserted = []
        if not node.is_removed:
            into.append(node)


@dataclass(eq=False)
class Body:
    """The body of a function or of a branch."""

    blocks: list[Block]
    result: Node
    type: Type

    def nodes(self) -> Iterator[Node]:
        """Every binding in order of execution, those of inner scopes included, and then the result."""
        for block in self.blocks:
            for node in block.live_nodes():
                for scope in node.scopes:
                    yield from scope.nodes()
                yield node
        yield self.result
