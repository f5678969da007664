"""Operators that take indices. TVM's lowering trusts them, so one out of range reaches outside the tensor."""

from tvm import relax, te, tirx, topi
from tvm.ir import Call, Expr

from relax_passes.ir.compute import (
    Indices,
    Scalar,
    compute,
    dtype,
    elementwise,
    emitted,
    int64,
    picked,
    sizes,
    spread,
)
from relax_passes.ir.sizes import broadcast, is_empty
from relax_passes.operators import indexing


def take(builder: relax.BlockBuilder, call: Call) -> Expr:
    mode = "wrap" if call.attrs.mode == "fast" else call.attrs.mode
    if mode == "wrap" and is_empty(sizes(call.args[0])):
        mode = "clip"  # nothing will be read, and wrapping would divide by a literal 0
    return builder.call_te(topi.take, *call.args, call.attrs.axis, mode=mode)


def concat(builder: relax.BlockBuilder, call: Call) -> Expr:
    """Lower a concatenation. Relax lets vectors go without an axis, and TVM's lowering does not."""
    if call.attrs.axis is None:
        call = builder.normalize(relax.op.concat(call.args[0], 0))
    return call.op.get_attr("FLegalize")(builder, call)


def gather_elements(builder: relax.BlockBuilder, call: Call) -> Expr:
    data, indices = call.args
    return indexing.gather_elements(builder, data, indices, int(call.attrs.axis))


def gather_nd(builder: relax.BlockBuilder, call: Call) -> Expr:
    data, indices = call.args
    return indexing.gather_nd(builder, data, indices, int(call.attrs.batch_dims))


def index_tensor(builder: relax.BlockBuilder, call: Call) -> Expr:
    data, indices = call.args
    return indexing.gather_nd(builder, data, _coordinates(builder, indices))


def scatter_elements(builder: relax.BlockBuilder, call: Call) -> Expr:
    data, indices, updates = call.args
    return indexing.scatter_elements(builder, data, indices, updates, int(call.attrs.axis), _reduction(call))


def scatter_nd(builder: relax.BlockBuilder, call: Call) -> Expr:
    data, indices, updates = call.args
    return indexing.scatter_nd(builder, data, indices, updates, _reduction(call))


def index_put(builder: relax.BlockBuilder, call: Call) -> Expr:
    data, indices, values = call.args
    coordinates = _coordinates(builder, indices)
    *places, indexed_axes = sizes(coordinates)
    updates = relax.op.broadcast_to(values, [*places, *sizes(data)[indexed_axes:]])
    return indexing.scatter_nd(
        builder, data, coordinates, updates, "add" if call.attrs.accumulate else "none"
    )


def nll_loss(builder: relax.BlockBuilder, call: Call) -> Expr:
    predictions, targets, *weights = call.args
    classes = sizes(predictions)[min(1, predictions.ty.ndim - 1)]

    def in_range(target: Scalar) -> Scalar:
        is_ignored = int64(target).equal(int64(int(call.attrs.ignore_index)))
        return tirx.Select(is_ignored, target, indexing.wrapped(target, classes).astype(dtype(target)))

    arguments = [predictions, elementwise(builder, "wrap", in_range, targets), *weights]
    return call.op.get_attr("FLegalize")(builder, builder.normalize(Call(call.op, arguments, call.attrs)))


def _reduction(call: Call) -> str:
    return "none" if call.attrs.reduction == "update" else call.attrs.reduction


def _coordinates(builder: relax.BlockBuilder, indices: Expr) -> Expr:
    """A tensor of indices for each axis, broadcast together and stacked along a new last axis."""
    tensors = [indices]
    if isinstance(indices.ty, relax.TupleType):
        tensors = [emitted(builder, indices[axis]) for axis in range(len(indices.ty.fields))]
    shape = [*broadcast(*map(sizes, tensors)), len(tensors)]

    def element(at: Indices, *own: te.Tensor) -> Scalar:
        return picked([int64(spread(tensor, at[:-1])) for tensor in own], at[-1])

    return compute(builder, "coordinates", shape, element, *tensors)
