"""Faults of TVM's GPU schedules and kernels. They are seen in the IR, and nothing runs."""

import pytest
import tvm
import tvm_ffi
from tvm import tirx
from tvm.relax import op

from tests.tvm_faults.support import find_all, kernels_of, scheduled, size, tensor


def is_thread(loop):
    return loop.kind == tirx.ForKind.THREAD_BINDING


def barrier_scopes(kernel):
    calls = find_all(kernel.body, tvm.ir.Call)
    return {call.args[0].value for call in calls if getattr(call.op, "name", "") == "tirx.tvm_storage_sync"}


@pytest.mark.parametrize("operator", [op.variance, op.argmax], ids=["variance", "argmax"])
def test_a_reduction_to_one_element_launches_a_kernel_for_each_term(operator):
    """Once fixed, delete `KeepLoopsOnDevice`.

    If the schedule is then parallel, also delete `SplitReductions`, `variance` and `position_of_extreme`.
    """
    loops = find_all(scheduled(operator, tensor(1000)).body, tirx.For)
    over_terms = [loop for loop in loops if not is_thread(loop) and int(loop.extent) == 1000]
    assert any(is_thread(inner) for loop in over_terms for inner in find_all(loop.body, tirx.For))


def test_adaptive_pooling_with_uneven_windows_gets_no_threads():
    """Once fixed, delete the lowering `adaptive_avg_pool`."""
    func = scheduled(lambda x: op.nn.adaptive_avg_pool1d(x, 3), tensor(1, 2, 7))
    loops = find_all(func.body, tirx.For)
    assert loops and not any(map(is_thread, loops))


def test_a_loop_of_no_iterations_cannot_be_scheduled():
    """Once fixed, `Canonicalize` needs `_is_always_empty` only to save a dispatch."""
    with pytest.raises(tvm.error.InternalError, match="Divide by zero"):
        scheduled(op.exp, tensor(3, 0))


def test_a_scan_takes_the_variables_of_its_threads_from_the_host():
    """Once fixed, `_Statements._declare` need not allocate."""
    kernels = kernels_of(scheduled(lambda x: op.cumprod(x, 1), tensor(2, 100)))
    pointers = [param.ty for kernel in kernels for param in kernel.params]
    assert "local" in {ty.storage_scope for ty in pointers if isinstance(ty, tvm.ir.PointerType)}


def test_a_scan_reads_and_writes_shared_memory_with_no_barrier_between():
    """Once fixed, delete `separate_reads_from_writes`."""

    def reads_another_threads_element(store):
        loads = [
            load for load in find_all(store.value, tvm.ir.TensorLoad) if load.source.same_as(store.buffer)
        ]
        scalar_indices = [load.indices[0] for load in loads if not isinstance(load.indices[0], tirx.Ramp)]
        written = store.indices[0].base if isinstance(store.indices[0], tirx.Ramp) else store.indices[0]
        # An index just below a thread's own lies among the elements that its neighbour writes.
        return any(tvm_ffi.structural_equal(index, written - 1) for index in scalar_indices)

    kernels = kernels_of(scheduled(lambda x: op.cumsum(x, -1), tensor(2, size("n"))))
    stores = [store for kernel in kernels for store in find_all(kernel.body, tirx.BufferStore)]
    assert any(reads_another_threads_element(store) for store in stores if store.buffer.scope() == "shared")


def test_a_kernel_names_a_size_that_it_is_not_passed():
    """Once fixed, `_Statements._bind` can compute every value, and needs no `_computable`."""
    kernels = kernels_of(scheduled(lambda x: op.cumprod(x, 0), tensor(size("m"), size("n"))))
    assert any(tirx.analysis.undefined_vars(kernel.body, kernel.params) for kernel in kernels)


def test_a_reduction_takes_neighbouring_threads_for_one_warp():
    """Once fixed, `to_target` can state the true warp size."""
    func = scheduled(lambda x: op.sum(x, 1), tensor(4, 64))
    [narrow], [wide] = (kernels_of(func, warp_size) for warp_size in (1, 32))
    assert barrier_scopes(narrow) == {"shared"}
    assert "warp" in barrier_scopes(wide)
