"""Lets PyTorch compute, once, whatever depends on no input."""

import operator
from typing import Any

import torch
from torch import fx

from relax_passes.frontends.torch.private import OpOverload, pytree
from relax_passes.frontends.torch.symbols import SYMBOLIC, Symbols, expression

_MAX_GROWN_BYTES = 2**18  # past this, a result that is larger than its operands is left to the kernels
_OTHER_SIZE = "a constant does not have the size that the export gave it. Export the model again."


def fold(module: fx.GraphModule, known: dict[fx.Node, Any], symbols: Symbols, kept: set[fx.Node]) -> None:
    """Adds those nodes to `known`. Once only known nodes read a value, it is dropped, unless it is `kept`."""
    for node in module.graph.nodes:
        value = node.meta.get("val")
        if node.op == "get_attr":
            known[node] = operator.attrgetter(node.target)(module)
        elif node.target is torch.ops.higher_order.cond:
            for branch in (known[name] for name in node.args[1:3]):
                pairs = zip(branch.graph.find_nodes(op="placeholder"), node.args[3], strict=True)
                known |= {inner: known[outer] for inner, outer in pairs if outer in known}
                fold(branch, known, symbols, kept)
        elif isinstance(value, (*SYMBOLIC, int, float)) and symbols.number(value) is not None:
            known[node] = symbols.number(value)
        elif _is_foldable(node, known, symbols):
            arguments, keywords = fx.node.map_arg((node.args, node.kwargs), known.get)
            if "device" in keywords:
                keywords = {**keywords, "device": "cpu"}
            known[node] = node.target(*arguments, **keywords)
            _define_symbols(value, known[node], symbols)
            for operand in node.all_input_nodes:
                if operand not in kept and all(user in known for user in operand.users):
                    known[operand] = None


def _is_foldable(node: fx.Node, known: dict[fx.Node, Any], symbols: Symbols) -> bool:
    if node.op != "call_function" or not all(operand in known for operand in node.all_input_nodes):
        return False
    if node.target is operator.getitem:
        return True
    if not isinstance(node.target, OpOverload) or node.meta.get("val") is None:
        return False
    if torch.Tag.nondeterministic_seeded in node.target.tags or "empty" in node.target.name():
        return False
    given = _bytes([known[operand] for operand in node.all_input_nodes], symbols)
    return _bytes(node.meta["val"], symbols) <= max(given, _MAX_GROWN_BYTES)


def _bytes(values: Any, symbols: Symbols) -> int:
    tensors = (value for value in pytree.tree_leaves(values) if isinstance(value, torch.Tensor))
    return sum(int(symbols.number(tensor.numel()) or 0) * tensor.element_size() for tensor in tensors)


def _define_symbols(declared: Any, result: Any, symbols: Symbols) -> None:
    for value, actual in zip(pytree.tree_leaves(declared), pytree.tree_leaves(result), strict=False):
        if isinstance(value, torch.Tensor):
            for size, number in zip(value.shape, actual.shape, strict=True):
                symbols.match(size, number, _OTHER_SIZE)
        elif isinstance(value, torch.SymBool):
            symbols.match(expression(value).lhs, int(actual), _OTHER_SIZE)
        elif isinstance(value, SYMBOLIC):
            symbols.match(value, actual, _OTHER_SIZE)
