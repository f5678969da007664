"""The same flow on LLVM. It runs weight transforms on the host, and tests the passes without a device."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax
from tvm.relax import transform

import relax_passes as rp
from relax_passes.ir.exprs import fixed_bytes, shape_of
from relax_passes.ir.rewrite import Graph
from relax_passes.legalize import LegalizeOps
from relax_passes.legalize.bfloat16 import UnnameBfloat16
from relax_passes.legalize.sums import WidenSums
from relax_passes.passes.dead_code import keep_reachable
from targets.cpu.arguments import Fetcher, LazyArray
from targets.cpu.products import MultiplyInNumPy
from targets.cpu.reductions import hoist_initial_values
from targets.cpu.scalars import mend_scalars

__all__ = ["pipeline"]

# A weight transform runs once, so time spent optimizing it is never won back.
_QUICK_TARGET = {"kind": "llvm", "opt-level": 1}


def pipeline() -> tvm.transform.Pass:
    """The passes for `tvm.compile(mod, "llvm", relax_pipeline=cpu.pipeline())`. All signatures stay."""
    return tvm.transform.Sequential([rp.optimize(), *_lowering()], name="cpu.pipeline")


def run(
    mod: tvm.IRModule,
    function_name: str,
    args: Sequence[LazyArray],
    *,
    consume: bool = False,
    observe: Callable[[np.ndarray], None] | None = None,
) -> list[np.ndarray]:
    """Builds one function of `mod` and calls it once. A tuple parameter takes its fields from `args`.

    An argument is read when it is first needed and an intermediate is freed after its last use, so a
    weight transform needs little more memory than its results. A shape comes back as an int64 array.
    With `consume`, the list `args` is emptied, so that each argument too is freed after its last use.
    `observe` is shown each argument that is used, when it is first read.
    """
    if function_name not in mod:
        raise rp.Error(f"the module has no function '{function_name}'")
    func = _with_flat_parameters(mod[function_name])
    if len(args) != len(func.params):
        raise rp.Error(f"{function_name} takes {len(func.params)} arrays, but {len(args)} were given")
    func = func.bind_symbolic_vars(_sizes(func, args))
    _require_host_memory(fixed_bytes(func.ret_ty))
    mod = keep_reachable(mod, [function_name])
    del mod[function_name]
    mod[function_name] = func.with_attrs({"num_input": 0, "global_symbol": function_name})

    mod = transform.LazyGetInput()(MultiplyInNumPy()(mod))
    fetcher = Fetcher(mod[function_name], args, consume, observe)
    if consume:
        assert isinstance(args, list)
        args.clear()

    # Each kernel's checks of its arguments would take LLVM longer than the kernel itself.
    config = {**tvm.transform.PassContext.current().config, "tirx.disable_assert": True}
    with tvm.transform.PassContext(config=config):
        passes = tvm.transform.Sequential(_lowering())
        executable = tvm.compile(mod, tvm.target.Target(_QUICK_TARGET), relax_pipeline=passes)
    # Given the executable itself, TVM would call a C compiler for a function that has no kernel.
    machine = relax.VirtualMachine(executable.mod, tvm.cpu(), memory_cfg="naive")
    return list(_arrays(machine[function_name](fetcher.fetch)))


def _require_host_memory(size: int) -> None:
    """Refuse a size beyond the host's memory.

    A system that overcommits would grant it, and then end the process.
    """
    if hasattr(os, "sysconf") and size > (held := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise rp.Error(
            f"preparing the weights needs at least {size >> 20} MiB, but the host has {held >> 20} MiB. "
            "Use smaller shapes, or a larger machine."
        )


def _lowering() -> list[tvm.transform.Pass]:
    return [
        transform.LambdaLift(),
        WidenSums(),
        relax.backend.DispatchSampling(),
        relax.backend.DispatchSortScan(),
        LegalizeOps(),
        hoist_initial_values,
        mend_scalars,
        UnnameBfloat16(),
        transform.RewriteDataflowReshape(),
        transform.ToNonDataflow(),
        transform.RemovePurityChecking(),
        transform.CallTIRRewrite(),
        # No StaticPlanBlockMemory: it lets one branch of an `if` use storage that only the other allocates.
        transform.LowerAllocTensor(),
        transform.KillAfterLastUse(),
        transform.LowerRuntimeBuiltin(),
        transform.ComputePrimValue(),
        transform.VMShapeLower(),
        transform.AttachGlobalSymbol(),
    ]


def _with_flat_parameters(func: relax.Function) -> relax.Function:
    graph = Graph(func)
    params = []
    for param in graph.params:
        if not isinstance(param.var.ty, tvm.ir.TupleType):
            params.append(param)
            continue
        fields = [graph.add_param(relax.Var(f"field{i}", ty)) for i, ty in enumerate(param.var.ty.fields)]
        params += fields
        for user in list(param.users):
            if user.op == "tuple_item":
                graph.replace(user, fields[user.value.index].var)
            elif user.op == "call_pure_packed" and not user.users:
                graph.remove(user)  # the transform's own way to free a weight
            else:
                raise rp.Error(f"the tuple '{param.var.name}' is used whole; take its fields one by one")
    return graph.to_function(params)


def _sizes(func: relax.Function, args: Sequence[LazyArray]) -> dict[relax.Var, int]:
    """The values of the symbolic sizes. An argument that is fetched late could not define them in time."""
    sizes: dict[relax.Var, int] = {}
    for param, arg in zip(func.params, args, strict=True):
        for size, value in zip(shape_of(param.ty) or (), np.shape(arg), strict=False):
            if isinstance(size, relax.Var):
                sizes.setdefault(size, value)
    return sizes


def _arrays(result: Any) -> Iterator[np.ndarray]:
    if isinstance(result, tvm.runtime.Tensor):
        # NumPy can share the memory only of the dtypes that it knows itself.
        is_native = str(result.dtype).rstrip("0123456789") in ("float", "int", "uint")
        yield np.from_dlpack(result) if is_native else result.numpy()
    elif isinstance(result, tvm_ffi.Shape):
        yield np.array(result, np.int64)
    elif isinstance(result, Sequence):
        for field in result:
            yield from _arrays(field)
    else:
        yield np.asarray(result)
