"""Gives a lifted function the form that TVM's pass gives it."""

import tvm
import tvm_ffi
from tvm import relax
from tvm.ir import Call, Expr

from relax_passes.ir.exprs import op_name, same_size, substitute
from relax_passes.ir.search import find_all
from relax_passes.passes.lift_params.analysis import STOP, definable_symbols
from relax_passes.passes.lift_params.sizes import paired_sizes


def canonical_run(func: relax.Function) -> relax.Function:
    """`func` without `stop_lift_params` and with canonical bindings."""
    func = _without_stops(func)
    if not _compares_sizes(func):
        canonical = _canonicalize(func)
        # TVM folds a tuple's item into its field even where that is local to another dataflow block.
        if relax.analysis.check_well_formed(canonical, check_ty=False):
            return canonical
    return relax.utils.copy_with_new_vars(func)


def _canonicalize(func: relax.Function) -> relax.Function:
    # TVM's pass nests the body like this, which binds a result that is not a variable.
    nested = relax.Function(func.params, relax.SeqExpr([], func.body), func.ret_ty, func.is_pure, func.attrs)
    mod = tvm.IRModule({"run": relax.utils.copy_with_new_vars(nested)})
    # The second half of `CanonicalizeBindings` repeats the first, and TVM's pass runs it only once.
    with tvm.transform.PassContext(disabled_pass=["CanonicalizeTIRVariables"]):
        return relax.transform.CanonicalizeBindings()(mod)["run"]


def _without_stops(func: relax.Function) -> relax.Function:
    def unwrap(call: Call, _mutator: tvm_ffi.StructuralMutator) -> Expr:
        return call.args[0] if op_name(call) == STOP else call

    return tvm_ffi.structural_mutate(func, [(Call, unwrap), (tvm.ir.Var, lambda var, _mutator: var)])


def _compares_sizes(func: relax.Function) -> bool:
    """Whether a match_cast checks a symbol against another size. TVM would drop the cast and its check."""
    meaning = {symbol: symbol for symbol in definable_symbols([param.ty for param in func.params])}
    for cast in find_all(func.body, relax.MatchCast):
        for symbol, size in paired_sizes(cast.ty, cast.value.ty):
            actual = substitute(size, meaning)
            if not same_size(meaning.setdefault(symbol, actual), actual):
                return True
        for symbol in definable_symbols([cast.ty]):
            meaning.setdefault(symbol, symbol)
    return False
