"""Sums of 16-bit floats are taken in float32; in their own type they soon stop growing."""

import re
from collections.abc import Callable

import tvm
from tvm import relax
from tvm.ir import Call, Expr, Type

from relax_passes.ir.exprs import attributes
from relax_passes.ir.rewrite import Graph, Node, function_pass

_HALVES = ("float16", "bfloat16")
_SUMMING = re.compile(
    r"sum|mean|variance|std|cumsum|collapse_sum_\w+|matmul|einsum"
    r"|nn\.(conv\dd|(log_)?softmax|(adaptive_)?avg_pool\dd|nll_loss|batch_norm)"
)


def WidenSums(keep: Callable[[Call], bool] = lambda _call: False) -> tvm.transform.Pass:
    """Makes 16-bit float sums accumulate in float32, except in the calls for which `keep` is true."""

    def edit(_name: str, graph: Graph) -> None:
        for node in list(graph.body.nodes()):
            if _SUMMING.fullmatch(node.op) and _holds_halves(node.expr.ty) and not keep(node.value):
                graph.replace(node, _narrowed(graph, node, _in_float32(graph, node)))

    return function_pass("WidenSums", edit)


def _holds_halves(ty: Type) -> bool:
    if isinstance(ty, relax.TupleType):
        return any(map(_holds_halves, ty.fields))
    return isinstance(ty, relax.TensorType) and str(ty.dtype) in _HALVES


def _narrowed(graph: Graph, node: Node, wide: Call) -> Expr:
    if not isinstance(node.expr.ty, relax.TupleType):
        return relax.op.astype(wide, node.dtype)
    results = graph.bind_before(node, wide)
    fields = [
        relax.op.astype(graph.bind_before(node, results[i]), ty.dtype)
        for i, ty in enumerate(node.expr.ty.fields)
    ]
    return relax.Tuple([graph.bind_before(node, field) for field in fields])


def _in_float32(graph: Graph, node: Node) -> Call:
    def widened(argument: Expr) -> Expr:
        if isinstance(argument.ty, relax.TupleType):
            fields = [graph.bind_before(node, argument[i]) for i in range(len(argument.ty.fields))]
            return relax.Tuple(list(map(widened, fields)))
        if _holds_halves(argument.ty):
            return graph.bind_before(node, relax.op.astype(argument, "float32"))
        return argument

    call, attrs = node.value, node.value.attrs
    if attrs is not None and (named := {"dtype", "out_dtype"} & attributes(call).keys()):
        fields = attributes(call) | dict.fromkeys(named, tvm.DataType("float32"))
        attrs = tvm.ir.make_node(type(attrs).__tvm_ffi_type_info__.type_key, **fields)
    return Call(call.op, list(map(widened, call.args)), attrs)
