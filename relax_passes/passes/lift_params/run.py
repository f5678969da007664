"""The run: what is left of a function once it takes the transform's outputs as parameters."""

import tvm_ffi
from tvm import relax
from tvm.ir import Type, Var

from relax_passes.ir.exprs import variables
from relax_passes.ir.rewrite import Node
from relax_passes.passes.lift_params.analysis import STOP, Analysis, definable_symbols, outer_reads
from relax_passes.passes.lift_params.transform import Step, Transform, unshareable


class Run:
    def __init__(self, function: Analysis, transform: Transform) -> None:
        self.function = function
        self._transform = transform
        self._graph = function.graph
        steps = [*transform.weights, *transform.bindings]
        self._lifted = {node for step in steps for node in step.nodes[function]}
        self._read = self._find_read()
        self._outputs: list[Step] = []
        self._params: list[Node] = []

    def needs(self, step: Step) -> bool:
        return any(
            node in self._read and node in self.function.storable for node in step.nodes[self.function]
        )

    def take_as_params(self, outputs: list[Step]) -> None:
        """Edits the function to read the transform's outputs instead of computing them."""
        self._outputs = outputs
        for step in outputs:
            param = self._param_for(step)
            self._params.append(param)
            for node in step.nodes[self.function]:
                if node is not param:
                    self._graph.forward(node, param)
        if not self.function.keep_compact:
            # As in TVM's pass, what depends on no weight stays even if it is now unused.
            for node in (self._lifted & self.function.from_weights) - self._read:
                node.is_removed = True
            return
        for node in reversed(list(self._graph.body.nodes())):
            if node.op == STOP:
                self._graph.replace(node, node.operands[0].expr)
            elif node in self._lifted and not node.users and not node.is_removed:
                self._graph.remove(node)

    def wanted_sizes(self) -> set[Var]:
        """The transform's symbols that it is to pass as a shape, because their weights are not passed."""
        names = self._transform.names[self.function]
        wanted = {names.get(symbol) for symbol in self._undefined_symbols()}
        if self._transform.shares_like_tvm:
            # TVM's pass shares such a size even if the inputs define it too.
            nodes = [node for node in self._graph.body.nodes() if node.op != "result"]
            reads = {read for node in nodes for read in node.reads}
            mentioned = [symbol for node in nodes for symbol in node.symbols]
            mentioned += variables(*(read.var.ty for read in reads))
            passed = definable_symbols([step.var.ty for step in self._outputs])
            wanted |= {names.get(symbol) for symbol in mentioned} - set(passed)
        return wanted

    def to_function(self, symbols: list[Var]) -> relax.Function:
        """The run. It takes its inputs, a shape of the transform's `symbols` if any, and the outputs."""
        sizes = []
        if symbols:
            shape = Var("vars_from_compile_time_params", relax.ShapeType(self._own_sizes(symbols)))
            sizes.append(self._graph.add_param(shape))
        return self._graph.to_function([*self.function.inputs, *sizes, *self._params])

    def _find_read(self) -> set[Node]:
        """The lifted values that the run reads, or needs to compute those again that are not stored."""
        body = self._graph.body
        pending = [node for block in body.blocks for node in block.nodes if node not in self._lifted]
        pending.append(body.result)
        seen: set[Node] = set()
        while pending:
            for read in outer_reads(pending.pop())[0]:
                if read in self._lifted and read not in seen:
                    seen.add(read)
                    if read not in self.function.storable:
                        pending.append(read)
        return seen

    def _param_for(self, step: Step) -> Node:
        nodes = step.nodes[self.function]
        if not nodes or self._takes_shared_type(step):
            return self._graph.add_param(Var(step.var.name, step.var.ty))
        node, ty = nodes[0], nodes[0].var.ty
        if node.op == "param":
            is_only_cast = all(user.op == "match_cast" for user in node.users)
            if not (isinstance(ty, relax.TensorType) and ty.shape is None and ty.ndim >= 0 and is_only_cast):
                return node
            # TVM crashes building a function with a weight of unknown shape, so its sizes get names.
            ty = relax.TensorType([Var("size", "int64") for _ in range(ty.ndim)], ty.dtype, ty.vdevice)
        return self._graph.add_param(Var(node.var.name, ty))

    def _takes_shared_type(self, step: Step) -> bool:
        """Whether an unread weight takes the sizes that it has in the first function, as in TVM's pass."""
        if not self._transform.shares_like_tvm or step.binding is not None or self.needs(step):
            return False
        own, first = (step.nodes[each][0].var.ty for each in (self.function, self._transform.first))
        return not tvm_ffi.structural_equal(own, first) and _defines_its_sizes(step.var.ty)

    def _own_sizes(self, symbols: list[Var]) -> list[Var]:
        """What this function calls the transform's `symbols`."""
        names, first = self._transform.names, self._transform.first
        own = {
            shared: local
            for local, shared in names[self.function].items()
            # TVM's pass uses the first function's name for a size that this one can do without.
            if not self._transform.shares_like_tvm or local in names[first]
        }
        undefined: dict[Var, Var] = {}
        for local in self._undefined_symbols() & names[self.function].keys():
            other = undefined.setdefault(names[self.function][local], local)
            if not other.same_as(local):
                sizes = " and ".join(sorted([local.name, other.name]))
                raise unshareable(first, self.function, f"the sizes {sizes} of one are one size in the other")
        own |= undefined
        return [own.get(symbol, symbol) for symbol in symbols]

    def _undefined_symbols(self) -> set[Var]:
        types = [node.var.ty for node in (*self.function.inputs, *self._params)]
        mentioned = set(variables(self.function.ret_type, *types))
        for node in self._graph.body.nodes():
            mentioned.update(node.symbols)
        return mentioned - set(definable_symbols(types))


def _defines_its_sizes(ty: Type) -> bool:
    return set(variables(ty)) == set(definable_symbols([ty]))
