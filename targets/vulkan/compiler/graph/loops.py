"""Refuses rolled loops where TVM's virtual machine is to run the module. Only a plan can repeat them."""

import tvm
from tvm import relax

from relax_passes.ir import loop
from relax_passes.ir.exprs import relax_functions
from relax_passes.ir.search import contains
from targets.vulkan.errors import UnsupportedError


def RefuseLoops() -> tvm.transform.Pass:
    def check(mod: tvm.IRModule, _context: tvm.transform.PassContext) -> tvm.IRModule:
        functions = list(relax_functions(mod).values())
        if contains(functions, relax.ExternFunc, lambda function: function.global_symbol == loop.BEGIN):
            raise UnsupportedError(
                "The model has a loop that could not be unrolled, which TVM's virtual machine cannot run. "
                "Use vulkan.compile."
            )
        return mod

    return tvm.transform.module_pass(check, opt_level=0, name="RefuseLoops")
