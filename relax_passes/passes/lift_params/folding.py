"""Folds the aliases, constants and tuples of a transform, and drops what is then unused.

The rules are those of TVM's `CanonicalizeBindings` and `remove_all_unused`. Both walk the type of the whole
tuple of weights each time that a weight is fetched, which takes quadratic time.
"""

import itertools
from collections.abc import Sequence

import tvm_ffi
from tvm import relax
from tvm.ir import Expr, GenericConst, PrimType, Var

from relax_passes.ir.exprs import substitute, variables

# Pairs of whether a binding stands in a dataflow block, and the binding.
_Bindings = list[tuple[bool, relax.Binding]]


def fold(
    blocks: Sequence[relax.BindingBlock], result: Expr, renamed_sizes: dict[Var, Expr]
) -> tuple[list[relax.BindingBlock], Expr]:
    """The blocks and the result of a function's body, folded and with `renamed_sizes` replaced."""
    replaced = dict(renamed_sizes)
    bindings, constants = _fold_values(
        blocks, _outputs([block.bindings for block in blocks], result), replaced
    )
    result = substitute(substitute(result, replaced), constants)
    if constants:
        bindings = [(is_dataflow, _rebind(each, type(each.var), constants)) for is_dataflow, each in bindings]
    return _as_blocks(_used(bindings, result), result)


def _fold_values(
    blocks: Sequence[relax.BindingBlock], outputs: set[Var], replaced: dict[Var, Expr]
) -> tuple[_Bindings, dict[Var, Expr]]:
    """The bindings that are not aliases, and the constants to inline. The aliases go to `replaced`."""
    bindings: _Bindings = []
    constants: dict[Var, Expr] = {}
    known: dict[Expr, Expr] = {}
    for block in blocks:
        is_dataflow = isinstance(block, relax.DataflowBlock)
        for original in block.bindings:
            kind = type(original.var)
            is_local = (
                is_dataflow and original.var not in outputs and not isinstance(original.var.ty, PrimType)
            )
            binding = _rebind(original, relax.DataflowVar if is_local else kind, replaced)
            if isinstance(binding, relax.MatchCast):
                if not tvm_ffi.structural_equal(binding.ty, binding.value.ty):
                    bindings.append((is_dataflow, binding))
                    continue
                binding = relax.VarBinding(binding.var, binding.value)
            value = _see_through(binding.value, known)
            if isinstance(value, Var) or (isinstance(value, relax.Tuple) and not value.fields):
                replaced[original.var] = value
                continue
            # TVM loses track of a constant whose variable has just become local.
            if isinstance(value, GenericConst) and type(binding.var) is kind:
                constants[binding.var] = value
            known[binding.var] = value
            bindings.append((is_dataflow, binding))
    return bindings, constants


def _see_through(value: Expr, known: dict[Expr, Expr]) -> Expr:
    """The field that an item of a known tuple is, or the tuple whose items a tuple lists in order."""
    if isinstance(value, relax.TupleGetItem):
        source = known.get(value.tuple_value, value.tuple_value)
        return source.fields[value.index] if isinstance(source, relax.Tuple) else value
    if not isinstance(value, relax.Tuple):
        return value
    sources = set()
    for index, field in enumerate(value.fields):
        item = known.get(field, field)
        if not isinstance(item, relax.TupleGetItem) or item.index != index:
            return value
        if len(item.tuple_value.ty.fields) != len(value.fields):
            return value
        sources.add(known.get(item.tuple_value, item.tuple_value))
    return sources.pop() if len(sources) == 1 else value


def _used(bindings: _Bindings, result: Expr) -> _Bindings:
    needed = set(variables(result))
    used: _Bindings = []
    for is_dataflow, binding in reversed(bindings):
        is_impure = not is_dataflow and relax.analysis.contains_impure_call(binding.value)
        if binding.var in needed or is_impure or isinstance(binding, relax.MatchCast):
            needed.update(variables(binding.value, binding.var.ty))
            used.append((is_dataflow, binding))
    return used[::-1]


def _as_blocks(bindings: _Bindings, result: Expr) -> tuple[list[relax.BindingBlock], Expr]:
    """Joins neighbouring blocks of one kind. A variable that is read outside its block becomes an output."""
    groups = [
        (is_dataflow, [binding for _, binding in group])
        for is_dataflow, group in itertools.groupby(bindings, key=lambda pair: pair[0])
    ]
    outputs = _outputs([members for _, members in groups], result)
    renamed: dict[Var, Expr] = {}
    blocks = []
    for is_dataflow, members in groups:
        rebound = [_rebind(each, Var if each.var in outputs else type(each.var), renamed) for each in members]
        blocks.append((relax.DataflowBlock if is_dataflow else relax.BindingBlock)(rebound))
    return blocks, substitute(result, renamed)


def _outputs(blocks: Sequence[Sequence[relax.Binding]], result: Expr) -> set[Var]:
    """The variables that are read outside their own block, or by a local function."""
    outputs = set(variables(result))
    for bindings in blocks:
        local = {binding.var for binding in bindings}
        values = [binding.value for binding in bindings]
        outputs.update(var for var in variables(*values) if var not in local)
        outputs.update(variables(*(value for value in values if isinstance(value, relax.Function))))
    return outputs


def _rebind(binding: relax.Binding, kind: type[Var], replaced: dict[Var, Expr]) -> relax.Binding:
    """`binding` with variables replaced. If its own must change in kind or type, that is replaced too."""
    var = binding.var
    value, ty = substitute([binding.value, var.ty], replaced)
    if type(var) is not kind or not ty.same_as(var.ty):
        var = replaced[binding.var] = kind(var.name, ty)
    if isinstance(binding, relax.MatchCast):
        return relax.MatchCast(var, value, substitute(binding.ty, replaced))
    return relax.VarBinding(var, value)
