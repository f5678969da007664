"""Replaces calls by what a block builder emits, for rewrites that add several bindings or TIR functions."""

from collections.abc import Callable

import tvm
from tvm import relax
from tvm.ir import Call, Expr

from relax_passes.ir.exprs import relax_functions
from relax_passes.ir.search import contains


def call_pass(
    name: str,
    is_wanted: Callable[[Call, tvm.IRModule], bool],
    replace: Callable[[relax.BlockBuilder, Call, tvm.IRModule], Expr],
) -> tvm.transform.Pass:
    def run(mod: tvm.IRModule, _context: tvm.transform.PassContext) -> tvm.IRModule:
        @relax.expr_functor.mutator
        class Replacer(relax.PyExprMutator):
            def visit_call_(self, call: Call) -> Expr:
                call = self.visit_expr_post_order(call)
                return replace(self.builder_, call, mod) if is_wanted(call, mod) else call

        replacer = Replacer(mod)
        for function, func in relax_functions(mod).items():
            if contains(func, Call, lambda call: is_wanted(call, mod)):
                replacer.builder_.update_func(mod.get_global_var(function), replacer.visit_expr(func))
        return replacer.builder_.get()

    return tvm.transform.module_pass(run, opt_level=0, name=name)
