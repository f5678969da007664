"""Writes the transform function, which maps the tuple of weights to `(shape of symbols, if any, *outputs)`.

Given `earlier`, the transform of a previous lifting, the weights are that function's results.
"""

from collections.abc import Sequence

import tvm
from tvm import relax
from tvm.ir import Expr, Var

from relax_passes.ir.exprs import substitute, variables, with_type
from relax_passes.passes.lift_params.analysis import can_be_weight
from relax_passes.passes.lift_params.folding import fold
from relax_passes.passes.lift_params.sizes import paired_sizes
from relax_passes.passes.lift_params.transform import Step, Transform


def compact_transform(
    transform: Transform, outputs: list[Step], symbols: list[Var], earlier: relax.Function | None
) -> relax.Function:
    """A transform that fetches each weight once and never the whole tuple, so weights can come lazily."""
    needed = set(outputs) | {step for step in transform.bindings if isinstance(step.binding, relax.MatchCast)}
    for step in reversed(transform.bindings):
        if step in needed:
            needed.update(step.reads)

    weights = Var("model_params", tvm.ir.TupleType([weight.var.ty for weight in transform.weights]))
    unread = {step: index for index, step in enumerate(transform.weights)}
    builder = relax.BlockBuilder()
    bindings = []
    # Each weight is fetched just before its first use, so that it need not be in memory earlier.
    for step in [*(step for step in transform.bindings if step in needed), *outputs]:
        for read in [*step.reads, step]:
            if read in unread:
                item = builder.normalize(relax.TupleGetItem(weights, unread.pop(read)))
                bindings.append(relax.VarBinding(read.var, item))
        if step.binding is not None and step in needed:
            bindings.append(step.binding)
            needed.remove(step)
    result = _output_tuple(outputs, symbols)
    bindings.append(result)

    params = [weights]
    blocks = []
    is_pure = True
    if earlier is not None:
        params = earlier.params
        blocks = list(earlier.body.blocks)
        is_pure = earlier.is_pure
        bindings.insert(0, relax.MatchCast(weights, earlier.body.body, weights.ty))
    blocks.append(relax.DataflowBlock(bindings))
    return _with_num_input(_function(params, blocks, result.var, is_pure))


def canonical_transform(
    transform: Transform, outputs: list[Step], symbols: list[Var], earlier: relax.Function | None
) -> relax.Function:
    """A transform in the form of TVM's pass: a fetch for each use of a weight, and folded tuples."""
    bindings = []
    for step in transform.bindings:
        bindings += _with_captures_bound(step)
    result = _output_tuple(outputs, symbols)
    weights = [weight.var for weight in transform.weights]
    flat = _function(weights, [relax.DataflowBlock([*bindings, result])], result.var)
    mod = relax.transform.BundleModelParams()(tvm.IRModule({"transform": flat.with_attr("num_input", 0)}))
    bundled = mod["transform"]
    if any(isinstance(weight.ty, tvm.ir.PrimType) for weight in weights):
        # A weight whose size is a scalar weight is fetched inside a cast. Copying binds that fetch.
        bundled = relax.utils.copy_with_new_vars(bundled)
    blocks, value = fold(bundled.body.blocks, bundled.body.body, {})
    if earlier is None:
        return _with_num_input(_function(bundled.params, blocks, value))

    earlier = _with_distinct_fetches(earlier)
    (param,), source = bundled.params, earlier.body.body
    link = relax.BindingBlock([relax.MatchCast(param, source, param.ty)])
    sizes = {symbol: size for symbol, size in paired_sizes(param.ty, source.ty) if isinstance(size, Var)}
    blocks, value = fold([*earlier.body.blocks, link, *blocks], value, sizes)
    return _function(earlier.params, blocks, value, earlier.is_pure, earlier.attrs)


def canonical_earlier(earlier: relax.Function) -> relax.Function:
    """What TVM's pass makes of `earlier` when there is nothing more to lift."""
    earlier = _with_distinct_fetches(earlier)
    blocks, value = fold(earlier.body.blocks, earlier.body.body, {})
    return _function(earlier.params, blocks, value, earlier.is_pure, earlier.attrs)


def _with_distinct_fetches(func: relax.Function) -> relax.Function:
    """A copy of the transform.

    Folding tells fetches apart by identity, and TVM's pass copies a transform before it folds it again.
    """
    return relax.utils.copy_with_new_vars(func)


def _with_captures_bound(step: Step) -> list[relax.Binding]:
    """The step's binding, after aliases for the weights that a local function reads.

    `BundleModelParams` does not look into such a function.
    """
    assert step.binding is not None
    if not isinstance(step.binding.value, relax.Function):
        return [step.binding]
    aliases = {read.var: Var(read.var.name, read.var.ty) for read in step.reads if read.binding is None}
    function = relax.VarBinding(step.var, substitute(step.binding.value, aliases))
    return [*(relax.VarBinding(alias, weight) for weight, alias in aliases.items()), function]


def _output_tuple(outputs: list[Step], symbols: list[Var]) -> relax.VarBinding:
    fields = [*([relax.ShapeExpr(symbols)] if symbols else []), *(step.var for step in outputs)]
    value = relax.BlockBuilder().normalize(relax.Tuple(fields))
    return relax.VarBinding(Var("output_tuple", value.ty), value)


def _function(
    params: Sequence[Var],
    blocks: list[relax.BindingBlock],
    result: Expr,
    is_pure: bool = True,
    attrs: tvm.ir.DictAttrs | None = None,
) -> relax.Function:
    outer = {symbol: symbol for symbol in variables(*(param.ty for param in params))}
    ret_type = relax.analysis.erase_to_well_defined(result.ty, outer)
    body = with_type(relax.SeqExpr(blocks, result), ret_type)
    return relax.Function(params, body, ret_type, is_pure, attrs)


def _with_num_input(func: relax.Function) -> relax.Function:
    can_be_built = all(can_be_weight(param.ty) for param in func.params)
    return func.with_attr("num_input", 0 if can_be_built else len(func.params))
