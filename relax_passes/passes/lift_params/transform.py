"""The steps of the transform function: one copy of the early bindings that all the lifted functions have."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import tvm
import tvm_ffi
from tvm import relax
from tvm.ir import Expr, Type, Var

from relax_passes.errors import Error
from relax_passes.ir.exprs import shape_of, substitute, variables
from relax_passes.ir.rewrite import Node
from relax_passes.passes.lift_params.analysis import Analysis, definable_symbols, outer_reads
from relax_passes.passes.lift_params.sizes import paired_sizes


@dataclass(eq=False)
class Step:
    """A weight or a binding of the transform function, and what it is called in each lifted function."""

    var: Var
    binding: relax.Binding | None = None  # None for a weight
    symbols: list[Var] = field(default_factory=list)  # the sizes that it defines
    reads: list["Step"] = field(default_factory=list)
    nodes: dict[Analysis, list[Node]] = field(default_factory=lambda: defaultdict(list))


class Transform:
    def __init__(self, functions: Sequence[Analysis], is_shared: bool) -> None:
        self.first = functions[0]
        # TVM's pass refuses to share among functions that have a match_cast.
        has_cast = any(node.op == "match_cast" for each in functions for node in each.graph.body.nodes())
        self.shares_like_tvm = is_shared and not self.first.keep_compact and not has_cast
        self.weights: list[Step] = []
        self.symbols: list[Var] = []
        self.names: dict[Analysis, dict[Var, Var]] = {}  # a function's variables and sizes, as called here
        self._steps: dict[Hashable, Step] = {}
        self._placeholders: list[Var] = []
        for function in functions:
            self.names[function] = {}
            self._add_weights(function)
            self._add_bindings(function, merge_equal=is_shared)
        if self.shares_like_tvm:
            self.bindings = self._shared_by_tvm(len(functions))
        else:
            self.bindings = [step for step in self._steps.values() if len(step.nodes) == len(functions)]
        self.symbols += [symbol for step in self.bindings for symbol in step.symbols]

    def _shared_by_tvm(self, function_count: int) -> list[Step]:
        """The bindings that TVM's pass shares: fixed-size ones, written as often as there are functions."""
        shared, originals = [], set(self.first.weights)
        for step in self._steps.values():
            nodes = [node for each in step.nodes.values() for node in each]
            is_fixed = not any(outer_reads(node)[1] for node in nodes)
            # It finds a binding again only if its first copy reads the first copies of its operands.
            is_found = originals.issuperset(outer_reads(nodes[0])[0])
            if len(nodes) == function_count and is_fixed and is_found:
                shared.append(step)
                originals.add(nodes[0])
        return shared

    def _add_weights(self, function: Analysis) -> None:
        names, first = self.names[function], self.first
        if len(function.weights) != len(first.weights):
            longer = max(first.weights, function.weights, key=len)
            extra = longer[min(len(first.weights), len(function.weights))].var.name
            counts = f"{len(first.weights)} and {len(function.weights)}"
            problem = f"they have {counts} weights, so '{extra}' has no counterpart"
            raise unshareable(first, function, problem)
        if function is first:
            sizes = {symbol: Var(symbol.name, symbol.ty) for symbol in function.weight_symbols}
            self.symbols = list(sizes.values())
        else:
            sizes = {}
            for weight, step in zip(function.weights, self.weights, strict=True):
                for symbol, size in paired_sizes(weight.var.ty, step.var.ty):
                    if isinstance(size, Var):
                        sizes.setdefault(symbol, size)
        for index, weight in enumerate(function.weights):
            ty = _loosen(weight.var.ty, sizes)
            if function is first:
                # `BundleModelParams` ties a scalar weight to the sizes that are the same variable.
                is_size = weight.var in sizes and not function.keep_compact
                self.weights.append(Step(sizes[weight.var] if is_size else _variable(function, weight, ty)))
            elif not self._is_like_first(index, weight, ty):
                ours, theirs = first.weights[index].var, weight.var
                problem = f"'{ours.name}' is {ours.ty} in one and '{theirs.name}' is {theirs.ty} in the other"
                raise unshareable(first, function, problem)
            self.weights[index].nodes[function] = [weight]
            names[weight.var] = self.weights[index].var
        names.update(sizes)  # last, because a scalar weight may also be another weight's size

    def _is_like_first(self, index: int, weight: Node, ty: Type) -> bool:
        """Whether `weight`, whose type here is `ty`, matches the first function's weight in that place."""
        ours, theirs = (definable_symbols([node.var.ty]) for node in (self.first.weights[index], weight))
        return len(ours) == len(theirs) and _same_weight_type(ty, self.weights[index].var.ty, self.symbols)

    def _add_bindings(self, function: Analysis, merge_equal: bool) -> None:
        names = self.names[function]
        step_of = dict(zip(function.weights, self.weights, strict=True))
        casts: Counter[Hashable] = Counter()
        merges_aliases = merge_equal and not self.shares_like_tvm
        for node in function.early:
            new = function.defined_by.get(node, [])
            if merges_aliases and node.op == "alias" and node.operands[0] in step_of:
                step = step_of[node.operands[0]]
            else:
                value = substitute(node.value, names)
                key = self._key(node, value, new, names) if merge_equal else node
                if new:  # two casts in one function define different sizes, however alike they look
                    casts[key] += 1
                    key = (key, casts[key])
                if key not in self._steps:
                    self._steps[key] = _new_step(function, node, value, new, names)
                    self._steps[key].reads = [step_of[read] for read in outer_reads(node)[0]]
                step = self._steps[key]
            step.nodes[function].append(node)
            step_of[node] = step
            names[node.var] = step.var
            names.update(zip(new, step.symbols, strict=False))

    def _key(self, node: Node, value: Expr, new: list[Var], names: dict[Var, Var]) -> Hashable:
        """A key that is equal for bindings that compute the same thing, in whichever function."""
        if node.op == "tuple_item" and isinstance(value.tuple_value, Var):
            return (value.tuple_value, value.index)  # hashing the tuple's type would take its length
        if node.op != "match_cast":
            return tvm_ffi.StructuralKey(value)
        self._placeholders += [Var("size", "int64") for _ in new[len(self._placeholders) :]]
        names.update(zip(new, self._placeholders, strict=False))
        return tvm_ffi.StructuralKey([value, substitute(node.cast_type, names)])


def _new_step(function: Analysis, node: Node, value: Expr, new: list[Var], names: dict[Var, Var]) -> Step:
    symbols = [Var(symbol.name, symbol.ty) for symbol in new]
    names.update(zip(new, symbols, strict=True))
    if node.op == "function":
        value = relax.utils.copy_with_new_vars(value)  # the run may keep the original
    var = _variable(function, node, substitute(node.var.ty, names))
    if node.op == "match_cast":
        return Step(var, relax.MatchCast(var, value, substitute(node.cast_type, names)), symbols)
    return Step(var, relax.VarBinding(var, value))


def _variable(function: Analysis, node: Node, ty: Type) -> Var:
    """The transform's variable for a node.

    Neither a local function nor a type may refer to a dataflow variable.
    """
    if not function.keep_compact:
        return type(node.var)(node.var.name, ty)  # the transform's bindings are folded later
    is_visible = node in function.captured or isinstance(ty, tvm.ir.PrimType | relax.ShapeType)
    return (Var if is_visible else relax.DataflowVar)(node.var.name, ty)


def _loosen(ty: Type, names: dict[Var, Var]) -> Type:
    """A weight's type in the transform, where a size that only the inputs define (`m * n`) is new."""
    if isinstance(ty, tvm.ir.TupleType):
        return tvm.ir.TupleType([_loosen(member, names) for member in ty.fields])
    if all(symbol in names for symbol in variables(ty)):
        return substitute(ty, names)
    shape = shape_of(ty)
    if shape is None:
        return relax.analysis.erase_to_well_defined(ty)
    sizes = [
        substitute(size, names) if all(s in names for s in variables(size)) else Var("size", "int64")
        for size in ty.shape.values
    ]
    return relax.TensorType(sizes, ty.dtype, ty.vdevice)


def _same_weight_type(a: Type, b: Type, shared_symbols: list[Var]) -> bool:
    """Whether two types are equal, except for the sizes that `_loosen` made up."""
    own = [[symbol for symbol in variables(ty) if symbol not in set(shared_symbols)] for ty in (a, b)]
    return tvm_ffi.structural_equal(substitute(a, dict(zip(*own, strict=False))), b)


def unshareable(first: Analysis, other: Analysis, problem: str) -> Error:
    return Error(
        f"{first.name} and {other.name} cannot share their weights: {problem}. Give them the same weights "
        "in the same order, or list in shared_transform only the functions that have them."
    )
