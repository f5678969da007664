"""Faults of TVM's passes on Relax."""

import numpy as np
import pytest
import tvm
from tvm import relax, tirx
from tvm.relax import op, transform
from tvm.relax.analysis import check_well_formed
from tvm.relax.backend import gpu_generic

from tests.tvm_faults.support import (
    find_all,
    gpu_target,
    legalized,
    match_cast,
    module_of,
    parse,
    prim_funcs,
    run_module,
    size,
    tensor,
)

TEMPORARIES_IN_BRANCHES = """
@I.ir_module
class Module:
    @R.function
    def main(condition: R.Tensor((), "bool"), x: R.Tensor((4,), "float32")):
        if condition:
            result = R.exp(R.negative(x))
        else:
            result = R.abs(R.negative(x))
        return result
"""

SIZE_READ_IN_A_BRANCH = """
@I.ir_module
class Module:
    @R.function
    def main(condition: R.Tensor((), "bool"), x: R.Tensor((4,), "float32"), sizes: R.Tensor((1,), "int64")):
        n = T.int64()
        if condition:
            with R.dataflow():
                shape = R.match_cast(R.tensor_to_shape(sizes), R.Shape([n]))
                ones = R.exp(R.zeros([n], "float32"))
                R.output(ones)
            result = ones
        else:
            result = x
        return result
"""

CAST_BETWEEN_SIZES = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n",), "float32"), y: R.Tensor(("m",), "float32")):
        n = T.int64()
        as_long_as_x = R.match_cast(y, R.Tensor((n,), "float32"))
        result = R.add(x, as_long_as_x)
        return result
"""


def test_the_memory_plan_lets_a_branch_use_the_storage_of_the_other():
    """Once fixed, always plan memory in the Vulkan `pipeline`, and in the CPU's `_lowering`."""
    passes = [transform.LegalizeOps(), *gpu_generic.dataflow_lower_passes(gpu_target())]
    mod = tvm.transform.Sequential(passes)(parse(TEMPORARIES_IN_BRANCHES))
    [branch] = find_all(transform.StaticPlanBlockMemory()(mod)["main"], relax.If)
    defined = [binding.var for block in branch.true_branch.blocks for binding in block.bindings]
    assert set(defined) & set(relax.analysis.free_vars(branch.false_branch))


def test_fusion_fails_on_a_size_that_is_read_in_a_branch():
    """Once fixed, delete `_unless_it_fuses_branches`."""
    mod = transform.AnnotateTIROpPattern()(transform.LegalizeOps()(parse(SIZE_READ_IN_A_BRANCH)))
    assert check_well_formed(mod)
    with pytest.raises(tvm.error.InternalError, match="could not be found in any group"):
        transform.FuseOps()(mod)


def test_converting_to_dataflow_drops_a_cast_between_symbolic_sizes():
    """Once fixed, delete `_has_calls_outside_dataflow`, and always convert."""
    mod = parse(CAST_BETWEEN_SIZES)
    assert find_all(mod["main"], relax.MatchCast)
    assert not find_all(transform.ConvertToDataflow(min_size=1)(mod)["main"], relax.MatchCast)


def test_constant_folding_fails_on_an_operator_that_has_no_constant_operand():
    """Once fixed, `FoldConstants` is needed only to fold in one build."""
    window = tirx.IntImm("int32", 2)
    mod = module_of(lambda x: op.nn.attention(x, x, x, window_size=window), tensor(1, 4, 2, 8))
    with pytest.raises(AssertionError, match="sliding-window attention"):
        transform.FoldConstant()(mod)


@pytest.mark.parametrize(
    "function",
    [lambda x: op.reshape(x, [3, 6, -1]), lambda x: op.tile(x, [1, 1, 2])],
    ids=["reshape", "tile"],
)
def test_the_check_for_a_reshape_fails_on_compound_sizes(function):
    """Once both are fixed, `_is_view` needs neither its `try` nor its comparison of sizes."""
    n = size("n")
    [func] = prim_funcs(legalized(lambda _, x: function(x), tensor(n), tensor(6, 3, 3 * n + 1)))
    with pytest.raises(tvm.error.InternalError, match="padding factor"):
        relax.analysis.has_reshape_pattern(func)


def test_the_virtual_machine_cannot_compute_a_size_in_the_value_of_a_cast():
    """Once fixed, `Graph.cast_before` and `require` need not bind the value first."""
    n = size("n")

    def with_even_length(x):
        match_cast(relax.ShapeExpr([n % 2]), relax.ShapeType([0]))
        return x

    with pytest.raises(tvm.error.InternalError, match="slot_map_"):
        run_module(module_of(with_even_length, tensor(n)), np.float32([1, 2]))


def test_a_module_without_kernels_needs_a_c_compiler():
    """Once fixed, the CPU's `run` can give the virtual machine the executable itself."""

    def compile_c(*_arguments, **_options):
        raise FileNotFoundError("there is no C compiler")

    executable = tvm.compile(module_of(lambda x: x, tensor(2)), "llvm")
    with pytest.raises(FileNotFoundError, match="no C compiler"):
        executable.jit(fcompile=compile_c)
