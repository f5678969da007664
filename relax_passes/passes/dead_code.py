"""Dead-code removal in linear time."""

import tvm
import tvm_ffi
from tvm import relax

from relax_passes.ir.rewrite import Graph, function_pass


def RemoveDeadCode() -> tvm.transform.Pass:
    """Removes pure bindings that nothing reads, and private functions that nothing calls."""
    remove_bindings = function_pass("RemoveDeadBindings", _remove_dead_bindings)
    return tvm.transform.module_pass(
        lambda mod, _context: _remove_dead_functions(remove_bindings(mod)), opt_level=0, name="RemoveDeadCode"
    )


def called_functions(func: tvm.ir.BaseFunc) -> set[str]:
    """The names of the module's functions that `func` refers to."""
    if isinstance(func, relax.Function):
        return {gvar.name_hint for gvar in relax.analysis.all_global_vars(func)}
    names: set[str] = set()
    tvm_ffi.structural_walk(func, (tvm.ir.GlobalVar, lambda gvar: names.add(gvar.name_hint)))
    return names


def keep_reachable(mod: tvm.IRModule, roots: list[str]) -> tvm.IRModule:
    """`mod` with only the functions `roots` and those that they call."""
    reached = set(roots)
    pending = list(roots)
    while pending:
        new = called_functions(mod[pending.pop()]) - reached
        reached |= new
        pending += new
    functions = {gvar: func for gvar, func in mod.functions.items() if gvar.name_hint in reached}
    return tvm.IRModule(functions, mod.attrs, mod.global_infos)


def _remove_dead_bindings(_name: str, graph: Graph) -> None:
    for node in reversed(list(graph.body.nodes())):
        if node.is_removable and not node.users:
            graph.remove(node)


def _remove_dead_functions(mod: tvm.IRModule) -> tvm.IRModule:
    public = [
        gvar.name_hint
        for gvar, func in mod.functions.items()
        if gvar.name_hint == "main"
        or isinstance(func, relax.ExternFunc)
        or "global_symbol" in (func.attrs or {})
    ]
    return keep_reachable(mod, public) if public else mod
