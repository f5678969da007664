"""Judges a lifted module by NumPy's results, and by TVM's own pass."""

import functools

from tvm import relax

from relax_passes.ir.exprs import op_name, variables
from tests.passes import reference
from tests.passes.support import SYMBOLS, assert_close, call_lifted, random_arguments


def assert_same_results(before, after, names):
    for name in names:
        args = [
            [SYMBOLS["k"], 2] if isinstance(param.ty, relax.ShapeType) else _draw(param, seed)
            for seed, param in enumerate(before[name].params)
        ]
        result = call_lifted(functools.partial(reference.evaluate, after), after, name, args)
        assert_close(result, reference.evaluate(before, name, args), 0)


def _draw(param, seed):
    return random_arguments(relax.Function([param], param), seed)[0]


def result_of_tvm(mod, shared_transform):
    """None where it fails, gives an ill-formed module, or empties a tuple of weights that it returns."""
    try:
        result = relax.transform.LiftTransformParams(shared_transform)(mod)
    except RuntimeError:
        return None
    is_wrong = any(map(_returns_consumed_weights, result.functions.values()))
    return result if relax.analysis.check_well_formed(result) and not is_wrong else None


def _returns_consumed_weights(func):
    values = [binding.value for block in func.body.blocks for binding in block.bindings]
    returned = variables(func.body.body, *(value for value in values if isinstance(value, relax.Tuple)))
    return func.params[0] in set(returned) and any(op_name(value) == "call_pure_packed" for value in values)
