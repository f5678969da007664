"""A Relax function as a graph that can be edited in place, each edit in constant time."""

import itertools
from collections.abc import Iterable

from tvm import relax
from tvm.ir import Call, Expr, GenericConst, Type, Var

from relax_passes.ir import provenance
from relax_passes.ir.exprs import op_name, same_type, substitute, variables, with_type
from relax_passes.ir.rewrite import constants
from relax_passes.ir.rewrite.node import Block, Body, Node

# Operators that are declared pure, but overwrite an argument.
_IN_PLACE = {"call_tir_inplace", "call_inplace_packed"}
_MAX_CONSTANT_DEPTH = 6
_Bindings = dict[Expr, tuple[Var, Expr]]  # by the nested call, so that one written twice is bound once
# The variables that a binding mentions, by the addresses of its parts, which the entry keeps alive.
Mentions = dict[tuple[int, ...], tuple[list[Expr | Type], list[Var]]]


class NoMatch(Exception):
    """Why a rewrite does not apply, in words for the user."""


class Graph:
    def __init__(
        self,
        func: relax.Function,
        builder: relax.BlockBuilder | None = None,
        mentions: Mentions | None = None,
    ) -> None:
        """Read a function into a graph.

        `builder` holds its module, for edits that add TIR functions to it. Graphs of one function may share
        `mentions`.
        """
        self._mentions = {} if mentions is None else mentions
        self._func = func
        self._nodes: dict[Var, Node] = {}
        self._renamed: dict[Var, Var] = {}
        self._regions = itertools.count(1)
        self.builder = builder or relax.BlockBuilder()
        self.is_changed = False
        self.params = [self.add_param(param) for param in func.params]
        self.body = self._read_scope(func.body)

    def add_param(self, var: Var) -> Node:
        node = self._nodes[var] = Node("param", var)
        return node

    def node_of(self, expr: Expr) -> Node:
        if isinstance(expr, Var) and expr in self._nodes:
            return self._nodes[expr]
        if isinstance(expr, GenericConst):
            return Node("const", value=expr, constant_depth=1)
        return Node("", value=expr)

    def replace(self, node: Node, expr: Expr) -> None:
        """Binds `node` to `expr`, which may nest calls, and removes what only the old value needed.

        Raises NoMatch, and changes nothing, if `expr` cannot stand in that place.
        """
        assert node.block is not None
        new_bindings: _Bindings = {}
        value = self._flatten(expr, node, new_bindings)
        if not same_type(value.ty, node.var.ty):
            raise NoMatch(f"a broadcast changes the result from {value.ty} to {node.var.ty}")
        for var in variables(value, *(bound for _, bound in new_bindings.values())):
            is_local = isinstance(var, relax.DataflowVar) and var in self._nodes
            if is_local and self._nodes[var].block is not node.block:
                raise NoMatch(f"{var.name} is not visible outside its dataflow block")

        self._insert(node, new_bindings.values())
        old_reads = self._unlink(node)
        self._link(node, value)
        if node.op == "alias":
            self._skip_alias(node)
        removed = self._remove_unused(old_reads)
        provenance.inherit(node.var, *(each.var for each in reversed(removed)), node.var)
        self.is_changed = True

    def bind_before(self, place: Node, expr: Expr) -> Expr:
        """Binds `expr`, which may nest calls, just before `place`, for a later `replace` to read."""
        bindings: _Bindings = {}
        value = self._flatten(expr, place, bindings)
        if not isinstance(value, Call | relax.TupleGetItem):
            return value
        var = _new_variable(place, value)
        self._insert(place, [*bindings.values(), (var, value)])
        return var

    def name_before(self, place: Node, value: Expr) -> Var:
        """Binds a value that nests no call, even one that needs no name."""
        value = self.builder.normalize(value)
        var = _new_variable(place, value)
        self._insert(place, [(var, value)])
        return var

    def cast_before(self, place: Node, value: Expr, ty: Type) -> None:
        """Adds a match_cast just before `place`."""
        self._insert(place, [(_kind_of_variable(place)("checked", ty), value)], cast_type=ty)

    def forward(self, node: Node, param: Node) -> None:
        """Makes the users of `node` read a parameter instead. The caller removes what `node` read."""
        self._unlink(node)
        node.cast_type = None
        self._link(node, param.var)
        self._skip_alias(node)
        self.is_changed = True

    def remove(self, node: Node) -> None:
        """Removes an unused binding, and whatever only it needed."""
        node.is_removed = self.is_changed = True
        self._remove_unused(self._unlink(node))

    def to_function(self, params: list[Node] | None = None) -> relax.Function:
        if not self.is_changed and params is None:
            return self._func
        func = self._func
        param_vars = [param.var for param in (self.params if params is None else params)]
        return relax.Function(param_vars, self._write_scope(self.body), func.ret_ty, func.is_pure, func.attrs)

    def release(self) -> None:
        """End the graph's use. Without its cycles it is freed far quicker than by the collector."""
        for node in self._nodes.values():
            node.users.clear()
            node.block = None

    def _insert(self, place: Node, bindings: Iterable[tuple[Var, Expr]], cast_type: Type = None) -> None:
        for var, value in bindings:
            node = Node("", var, cast_type=cast_type, block=place.block, region=place.region)
            self._nodes[var] = node
            self._link(node, value)
            provenance.inherit(var, place.var)
            place.inserted.append(node)
            self.is_changed = True

    def _read_scope(self, expr: Expr) -> Body:
        sequence = expr if isinstance(expr, relax.SeqExpr) else relax.SeqExpr([], expr)
        region = next(self._regions)
        blocks = []
        for relax_block in sequence.blocks:
            block = Block(isinstance(relax_block, relax.DataflowBlock))
            blocks.append(block)
            for binding in relax_block.bindings:
                node = self._nodes[binding.var] = Node("", binding.var, block=block)
                if isinstance(binding, relax.MatchCast):
                    node.cast_type = binding.ty
                self._link(node, binding.value)
                if not node.is_pure or node.op in _IN_PLACE:
                    region = next(self._regions)
                node.region = region
                block.nodes.append(node)
        result = Node("result")
        self._link(result, sequence.body)
        return Body(blocks, result, expr.ty)

    def _link(self, node: Node, value: Expr) -> None:
        node.value, node.operands, node.constant_depth = value, [], 0
        mentioned = [value]
        if node.op == "result":
            pass
        elif node.cast_type is not None:
            node.op = "match_cast"
            mentioned.append(node.cast_type)
        elif isinstance(value, Call):
            node.op, node.operands = op_name(value), [self.node_of(arg) for arg in value.args]
            is_dataflow = node.block is not None and node.block.is_dataflow
            node.is_pure = is_dataflow or not relax.analysis.contains_impure_call(value)
            node.constant_depth = _constant_depth(node)
        elif isinstance(value, Var) and value in self._nodes:
            node.op, node.operands = "alias", [self._nodes[value]]
        elif isinstance(value, GenericConst):
            node.op, node.constant_depth = "const", 1
        elif isinstance(value, relax.TupleGetItem):
            node.op, node.operands = "tuple_item", [self.node_of(value.tuple_value)]
        elif isinstance(value, relax.If):
            node.op, mentioned = "if", [value.cond]
            node.scopes = [self._read_scope(value.true_branch), self._read_scope(value.false_branch)]
            node.is_pure = not relax.analysis.contains_impure_call(value)
        elif isinstance(value, relax.Function):
            node.op, mentioned = "function", [param.ty for param in value.params]
            for param in value.params:
                self.add_param(param)
            node.scopes = [self._read_scope(value.body)]
        else:
            node.op = ""

        if node.var is not None:
            mentioned.append(node.var.ty)
        node.reads, node.symbols = [], []
        key = tuple(part.__chandle__() for part in mentioned)
        if key not in self._mentions:
            self._mentions[key] = mentioned, variables(*mentioned)
        for var in self._mentions[key][1]:
            read = self._nodes.get(var)
            if read is None:
                node.symbols.append(var)
            elif read is not node:
                node.reads.append(read)
                read.users[node] = None

    def _unlink(self, node: Node) -> list[Node]:
        """Takes `node` off the users of what it reads, and returns those."""
        released = []
        for reader in (node, *(inner for scope in node.scopes for inner in scope.nodes())):
            for read in reader.reads:
                read.users.pop(reader, None)
            released += reader.reads
            reader.reads = []
        return released

    def _remove_unused(self, candidates: list[Node]) -> list[Node]:
        removed = []
        while candidates:
            node = candidates.pop()
            if not node.is_removable:
                continue
            # An alias that nothing reads must not keep a fused intermediate alive.
            if next(node.consumers(), None) is None:
                node.is_removed = True
                removed.append(node)
                candidates += [*node.users, *self._unlink(node)]
        return removed

    def _skip_alias(self, node: Node) -> None:
        """Makes the users read the value itself, unless the alias is what lets it out of its block."""
        target = node.operands[0].var
        if isinstance(node.var, relax.DataflowVar) or not isinstance(target, relax.DataflowVar):
            self._renamed[node.var] = target

    def _flatten(self, expr: Expr, place: Node, bindings: _Bindings) -> Expr:
        """`expr` with its type inferred, constants evaluated, and inner calls moved to `bindings`."""
        if not isinstance(expr, Call):
            return self.builder.normalize(expr) if isinstance(expr, relax.TupleGetItem) else expr
        args = []
        for nested in expr.args:
            is_bound = isinstance(nested, Call) and nested in bindings
            arg = bindings[nested][0] if is_bound else self._flatten(nested, place, bindings)
            if isinstance(arg, Call):
                bindings[nested] = (_new_variable(place, arg), arg)
                arg = bindings[nested][0]
            args.append(arg)
        call = self.builder.normalize(Call(expr.op, args, expr.attrs, expr.ty_args))
        if constants.can_evaluate(call):
            values = [self.node_of(arg).constant() for arg in args[: constants.tensor_operands(call)]]
            known = [value for value in values if value is not None]
            if len(known) == len(values):
                return relax.const(constants.evaluate(call, known), str(call.ty.dtype))
        return call

    def _write_scope(self, scope: Body) -> relax.SeqExpr:
        blocks = []
        for block in scope.blocks:
            bindings = []
            for node in block.live_nodes():
                if node.var in self._renamed:
                    target = self._renamed[node.var]
                    self._renamed[node.var] = self._renamed.get(target, target)
                elif node.cast_type is not None:
                    bindings.append(relax.MatchCast(node.var, self._write_value(node), node.cast_type))
                else:
                    bindings.append(relax.VarBinding(node.var, self._write_value(node)))
            if bindings:
                blocks.append((relax.DataflowBlock if block.is_dataflow else relax.BindingBlock)(bindings))
        body = self._write_value(scope.result)
        return with_type(relax.SeqExpr(blocks, body), scope.type)

    def _write_value(self, node: Node) -> Expr:
        value = node.value
        if node.op == "if":
            branches = [self._write_scope(scope) for scope in node.scopes]
            return with_type(relax.If(substitute(value.cond, self._renamed), *branches), value.ty)
        if node.op == "function":
            body = self._write_scope(node.scopes[0])
            return relax.Function(value.params, body, value.ret_ty, value.is_pure, value.attrs)
        if any(read.var in self._renamed for read in node.reads):
            return substitute(value, self._renamed)
        return value


def _kind_of_variable(place: Node) -> type[Var]:
    return relax.DataflowVar if place.block and place.block.is_dataflow else Var


def _new_variable(place: Node, value: Expr) -> Var:
    name = f"{place.var.name}_{op_name(value).removeprefix('nn.') or 'item'}"
    return _kind_of_variable(place)(name, value.ty)


def _constant_depth(node: Node) -> int:
    starts_constant = node.operands and node.operands[0].source.constant_depth  # the quick test first
    if not starts_constant or not constants.can_evaluate(node.value):
        return 0
    depths = [o.source.constant_depth for o in node.operands[: constants.tensor_operands(node.value)]]
    return max(depths) + 1 if all(depths) and max(depths) < _MAX_CONSTANT_DEPTH else 0
