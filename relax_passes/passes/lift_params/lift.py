"""The pass: chooses the functions, and decides what crosses from the transform to the run."""

from collections.abc import Sequence

import tvm
import tvm_ffi
from tvm import relax
from tvm.ir import Var

from relax_passes.errors import Error
from relax_passes.ir import report
from relax_passes.ir.exprs import relax_functions, with_type
from relax_passes.ir.rewrite import Graph, collector_paused
from relax_passes.passes.dead_code import called_functions
from relax_passes.passes.lift_params.analysis import Analysis
from relax_passes.passes.lift_params.canonical import canonical_run
from relax_passes.passes.lift_params.consume import consume_weights
from relax_passes.passes.lift_params.run import Run
from relax_passes.passes.lift_params.transform import Step, Transform
from relax_passes.passes.lift_params.writing import canonical_earlier, canonical_transform, compact_transform

_SUFFIX = "transform_params"
_CONSUME_OPTION = "relax.lift_transform_params.consume_params"


def LiftTransformParams(
    shared_transform: bool | Sequence[str] = False, *, keep_compact: bool = False
) -> tvm.transform.Pass:
    """A drop-in for `relax.transform.LiftTransformParams`.

    The parameters of a function past its attribute `num_input` are weights. What depends only on them
    moves to `<function>_transform_params`, which maps the tuple of weights to the tuple of values that
    the function now takes after its inputs.

    `shared_transform` is True, or a list of function names, for one `transform_params` with the
    transforms that all those functions have. With `keep_compact`, broadcasts, dequantizations and what is
    made of them stay in the run while they are much larger than their weights, unless they feed a
    `stop_lift_params`. Without it, the result is structurally equal to that of TVM's pass wherever that
    is right.
    """
    if isinstance(shared_transform, str) or not isinstance(shared_transform, bool | Sequence):
        raise Error(f"shared_transform must be a bool or a list of function names, not {shared_transform!r}")

    @collector_paused()
    def lift(mod: tvm.IRModule, context: tvm.transform.PassContext) -> tvm.IRModule:
        functions = [Analysis(name, mod[name], keep_compact) for name in _choose(mod, shared_transform)]
        has_local_function = _has_local_function(mod, functions, keep_compact)
        result = mod.clone()
        if shared_transform is False:
            for function in functions:
                _lift(result, f"{function.name}_{_SUFFIX}", [function], is_shared=False)
        elif functions:
            _lift(result, _SUFFIX, functions, is_shared=True)
        _refuse_callers(mod, result, [function.name for function in functions])
        if not keep_compact:
            for function in functions:
                run = canonical_run(result[function.name])
                result.update_func(result.get_global_var(function.name), run)
        if has_local_function:
            result = relax.transform.LambdaLift()(result)  # as TVM's pass does
        for name, func in relax_functions(result).items():
            if name.endswith(_SUFFIX):
                transform = consume_weights(func) if context.config.get(_CONSUME_OPTION, False) else func
                result.update_func(result.get_global_var(name), transform.with_attr("global_symbol", name))
        return result

    return tvm.transform.module_pass(lift, opt_level=1, name="LiftTransformParams")


def _choose(mod: tvm.IRModule, shared_transform: bool | Sequence[str]) -> list[str]:
    candidates = [name for name, func in relax_functions(mod).items() if "num_input" in func.attrs]
    if isinstance(shared_transform, bool) or not shared_transform:
        return [name for name in candidates if not name.endswith(_SUFFIX)]
    for name in shared_transform:
        if name not in candidates:
            problem = "is not a Relax function with num_input" if name in mod else "is not in the module"
            raise Error(f"shared_transform lists '{name}', which {problem}; choose among {candidates}")
    return list(dict.fromkeys(shared_transform))


def _has_local_function(mod: tvm.IRModule, functions: list[Analysis], keep_compact: bool) -> bool:
    graphs = {function.name: function.graph for function in functions}
    if not keep_compact:
        graphs |= {name: Graph(func) for name, func in relax_functions(mod).items() if name not in graphs}
    return any(node.op == "function" for graph in graphs.values() for node in graph.body.nodes())


def _lift(mod: tvm.IRModule, name: str, functions: list[Analysis], is_shared: bool) -> None:
    transform = Transform(functions, is_shared)
    runs = [Run(function, transform) for function in functions]
    outputs = [
        step for step in (*transform.weights, *transform.bindings) if any(run.needs(step) for run in runs)
    ]
    for run in runs:
        _report_lifted(run.function, transform)
        run.take_as_params(outputs)
    wanted = {symbol for run in runs for symbol in run.wanted_sizes()}
    symbols = [symbol for symbol in transform.symbols if symbol in wanted]

    earlier = mod[name] if name in mod else None  # noqa: SIM401 (a module has no `get`)
    if earlier is not None:
        _check_earlier(name, earlier, transform)
    for run in runs:
        _put(mod, run.function.name, run.to_function(symbols))
    keep_compact = transform.first.keep_compact
    if earlier is None or not _is_identity(transform, outputs, symbols):
        write = compact_transform if keep_compact else canonical_transform
        _put(mod, name, write(transform, outputs, symbols, earlier))
    elif not keep_compact:
        _put(mod, name, canonical_earlier(earlier))


def _is_identity(transform: Transform, outputs: list[Step], symbols: list[Var]) -> bool:
    if not symbols:
        return outputs == transform.weights
    passes_sizes = tvm_ffi.structural_equal(transform.weights[0].var.ty, relax.ShapeType(symbols))
    return passes_sizes and outputs == transform.weights[1:]


def _report_lifted(function: Analysis, transform: Transform) -> None:
    for step in transform.bindings:
        for node in step.nodes[function]:
            if node in function.storable and node.op != "alias":
                event = report.Event("LiftTransformParams", function.name, node.var.name, node.op or "value")
                report.record(event)


def _check_earlier(name: str, earlier: tvm.ir.BaseFunc, transform: Transform) -> None:
    results = getattr(getattr(earlier, "ret_ty", None), "fields", None)
    if results is None or len(results) != len(transform.weights):
        raise Error(
            f"the module already has a function {name}, which does not return the {len(transform.weights)} "
            "weights that are to be transformed; rename it"
        )


def _put(mod: tvm.IRModule, name: str, func: relax.Function) -> None:
    """Adds or replaces a function. A global variable carries its function's type, so it may be a new one."""
    if name in mod:
        if tvm_ffi.structural_equal(mod[name].ty, func.ty):
            mod.update_func(mod.get_global_var(name), func)
            return
        del mod[name]
    mod[with_type(tvm.ir.GlobalVar(name), func.ty)] = func


def _refuse_callers(before: tvm.IRModule, after: tvm.IRModule, lifted: list[str]) -> None:
    """Refuse to lift a function that another calls, since the caller would still pass the raw weights."""
    for caller, func in relax_functions(before).items():
        for callee in sorted(called_functions(func).intersection(lifted)):
            old, new = before[callee].params, after[callee].params
            if len(old) != len(new) or not all(a.same_as(b) for a, b in zip(old, new, strict=True)):
                raise Error(
                    f"cannot lift the weights of {callee}, because {caller} calls it. Inline {callee} "
                    "first, or remove its num_input attribute."
                )
