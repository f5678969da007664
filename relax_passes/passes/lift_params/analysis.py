"""Which values of one function can be computed before its inputs are known."""

import math

import tvm
from tvm import relax
from tvm.ir import Type, Var

from relax_passes.errors import Error
from relax_passes.ir.exprs import shape_of, substitute, variables
from relax_passes.ir.rewrite import Graph, Node

STOP = "builtin.stop_lift_params"
# These operators can make a weight much larger, and cost next to nothing when fused into their reader.
_INFLATING = {
    "broadcast_to",
    "tile",
    "repeat",
    "dequantize",
    "astype",
    "add",
    "subtract",
    "multiply",
    "divide",
    "where",
}
_MAX_GROWTH = 1.5  # under a broadcast's 2, and under int8 to float16 with its scales
_TYPICAL_SIZE = 64  # stands for a symbolic size where tensors are compared by bytes


class Analysis:
    """Splits a function with the attribute `num_input`.

    `early` holds the bindings that can run ahead of time, in order. Of those and the weights, `storable`
    are the ones worth handing to the run; the others (constants, closures, unknown shapes and, with
    `keep_compact`, inflated weights) are computed again by whichever side needs them.
    """

    def __init__(self, name: str, func: relax.Function, keep_compact: bool) -> None:
        count = int(func.attrs["num_input"])
        if not 0 <= count <= len(func.params):
            raise Error(
                f"{name} has num_input={count} but {len(func.params)} parameters; correct the attribute"
            )
        self.name = name
        self.keep_compact = keep_compact
        self.graph = Graph(func)
        self.ret_type = func.ret_ty
        self.inputs, self.weights = self.graph.params[:count], self.graph.params[count:]
        self.weight_symbols = definable_symbols([weight.var.ty for weight in self.weights])
        self.early: list[Node] = []
        self.defined_by: dict[Node, list[Var]] = {}  # the sizes that an early match_cast introduces
        self.captured: set[Node] = set()  # by an early local function
        self.from_weights = set(self.weights)  # with the early bindings that depend on one
        self.storable = set(self.weights)
        self._find_early()
        if keep_compact:
            self._keep_compact()

    def _find_early(self) -> None:
        known = set(self.weights)
        known_symbols = set(self.weight_symbols)
        defined = known_symbols | set(definable_symbols([node.var.ty for node in self.inputs]))
        for block in self.graph.body.blocks:
            for node in block.nodes:
                new = []
                if node.op == "match_cast":
                    new = [symbol for symbol in definable_symbols([node.cast_type]) if symbol not in defined]
                    defined.update(new)
                # As in TVM's pass, only a dataflow block promises that its bindings may move.
                if not block.is_dataflow or node.op == STOP or isinstance(node.value, relax.ExternFunc):
                    continue
                # TVM's pass leaves a cast that defines sizes in the run, which works if its shape is known.
                if new and not self.keep_compact and can_be_weight(node.value.ty):
                    continue
                reads, symbols = outer_reads(node)
                if not known.issuperset(reads) or not known_symbols.issuperset(set(symbols) - set(new)):
                    continue
                self.early.append(node)
                known.add(node)
                if node.scopes:
                    self.captured.update([node, *reads])
                if new:
                    self.defined_by[node] = new
                    known_symbols.update(new)
                if new or not self.from_weights.isdisjoint(reads):
                    self.from_weights.add(node)
                    if can_be_weight(node.var.ty):
                        self.storable.add(node)

    def _keep_compact(self) -> None:
        # The fewest bytes from which each value could be made again.
        compact = {weight: _bytes(weight.var.ty) for weight in self.weights}
        for node in self.early:
            if node in self.storable:
                compact[node] = own = _bytes(node.var.ty)
                sources = [read for read in node.reads if read in compact]
                if node.op in _INFLATING or not self.storable.issuperset(sources):
                    compact[node] = min(own, sum(compact[read] for read in sources))
                if own > _MAX_GROWTH * compact[node] and node not in self.defined_by:
                    self.storable.remove(node)
            if node.source.op != "const" and any(user.op == STOP for user in node.users):
                self.storable.add(node)


def weight_only_vars(func: relax.Function, keep_compact: bool = True) -> set[Var]:
    """The parameters past `num_input`, and the values that `LiftTransformParams` can take out of the run."""
    if "num_input" not in func.attrs:
        return set()
    return {node.var for node in Analysis("the function", func, keep_compact).storable}


def can_be_weight(ty: Type) -> bool:
    """TVM cannot build a function that has, past `num_input`, a closure or a tensor of unknown shape."""
    if isinstance(ty, tvm.ir.TupleType):
        return all(map(can_be_weight, ty.fields))
    if isinstance(ty, relax.TensorType):
        return shape_of(ty) is not None
    return not isinstance(ty, relax.FuncType)


def definable_symbols(types: list[Type]) -> list[Var]:
    """The sizes that can be read off values of these types: `n` from `(n, 4)`, but not from `(2 * n,)`."""
    return list(relax.analysis.definable_tir_vars_in_type(tvm.ir.TupleType(types)))


def outer_reads(node: Node) -> tuple[list[Node], list[Var]]:
    """The values and sizes that a binding needs, with those that a local function captures."""
    if not node.scopes:
        return node.reads, node.symbols
    members = [node, *(inner for scope in node.scopes for inner in scope.nodes())]
    free = set(relax.analysis.free_vars(node.value))
    reads = [read for member in members for read in member.reads if read.var in free and read is not node]
    own = set(relax.analysis.defined_symbolic_vars(node.value)) if node.op == "function" else set()
    return reads, [symbol for member in members for symbol in member.symbols if symbol not in own]


def _bytes(ty: Type) -> int:
    if isinstance(ty, tvm.ir.TupleType):
        return sum(map(_bytes, ty.fields))
    if not isinstance(ty, relax.TensorType) or ty.dtype is None:
        return 0
    sizes = shape_of(ty)
    if sizes is None:
        sizes = [_TYPICAL_SIZE] * max(ty.ndim, 1)
    return math.prod(map(_typical, sizes)) * tvm.DataType(str(ty.dtype)).itemsize


def _typical(size: int | tvm.ir.Expr) -> int:
    if isinstance(size, int):
        return size
    typical = {symbol: relax.prim_value(_TYPICAL_SIZE) for symbol in variables(size)}
    return getattr(tvm.sym.Analyzer().simplify(substitute(size, typical)), "value", _TYPICAL_SIZE)
