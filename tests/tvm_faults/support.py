"""Builds, runs and inspects small programs with TVM's own pipelines."""

import numpy as np
import tvm
import tvm_ffi
from tvm import relax, s_tir, te, tirx
from tvm.relax.backend import gpu_generic
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T


def gpu_target(warp_size=1):
    """A target for passes alone. No code is generated for it."""
    limits = {"max_num_threads": 256, "max_shared_memory_per_block": 32768}
    return tvm.target.Target({"kind": "vulkan", "thread_warp_size": warp_size, **limits}, host="llvm")


def size(name):
    return tvm.ir.Var(name, "int64")


def tensor(*shape, dtype="float32"):
    return relax.TensorType(list(shape), dtype)


def parse(text):
    return tvm.script.from_source(text, {"I": I, "R": R, "T": T})


def find_all(root, kind):
    found = []
    tvm_ffi.structural_walk(root, (kind, lambda node: found.append(node)))
    return found


def module_of(function, *types):
    """A module whose `main` applies `function` to parameters of these types, in one dataflow block."""
    params = [relax.Var(f"x{i}", ty) for i, ty in enumerate(types)]
    builder = relax.BlockBuilder()
    with builder.function("main", params):
        with builder.dataflow():
            result = builder.emit_output(function(*params))
        builder.emit_func_output(result)
    return builder.get()


def match_cast(value, ty):
    """For use inside the function that `module_of` takes."""
    return relax.BlockBuilder.current().match_cast(value, ty)


def prim_funcs(mod):
    return [func for func in mod.functions.values() if isinstance(func, tirx.PrimFunc)]


def legalized(function, *types):
    return relax.transform.LegalizeOps()(module_of(function, *types))


def scheduled(function, *types):
    """The one TIR function that TVM's GPU pipeline makes of `function`."""
    with gpu_target() as target:
        passes = [*gpu_generic.library_dispatch_passes(target), *gpu_generic.legalize_passes(target)]
        [func] = prim_funcs(tvm.transform.Sequential(passes)(module_of(function, *types)))
    return func


def kernels_of(func, warp_size=1):
    """The device functions that a code generator would get for a scheduled function."""
    mod = tvm.IRModule({"main": func.with_attr("global_symbol", "main")})
    lower, *_ = s_tir.pipeline.default_s_tir_pipeline()
    with gpu_target(warp_size) as target:
        mod = lower(tirx.transform.BindTarget(target)(mod))
    return [kernel for kernel in prim_funcs(mod) if "tirx.kernel_launch_params" in kernel.attrs]


def apply_pass(step, func):
    return step(tvm.IRModule({"main": func}))["main"]


def run_module(mod, *arrays):
    machine = relax.VirtualMachine(tvm.compile(mod, "llvm").mod, tvm.cpu())
    return machine["main"](*map(tvm.runtime.tensor, arrays)).numpy()


def run_relax(function, *arrays):
    types = [tensor(*array.shape, dtype=str(array.dtype)) for array in arrays]
    return run_module(module_of(function, *types), *arrays)


def run_tir(func, *arrays):
    """The contents of the last array after the call."""
    tensors = [tvm.runtime.tensor(array) for array in arrays]
    tvm.compile(func, "llvm").mod["main"](*tensors)
    return tensors[-1].numpy()


def run_scalars(function, *vectors):
    """Applies a function of TIR scalars to each place of the vectors."""
    inputs = [te.placeholder(vector.shape, str(vector.dtype)) for vector in vectors]
    output = te.compute(vectors[0].shape, lambda i: function(*(x[i] for x in inputs)))
    result = np.zeros(vectors[0].shape, str(output.dtype))
    return run_tir(te.create_prim_func([*inputs, output]), *vectors, result)


def assert_wrong(actual, right):
    assert actual.shape == np.shape(right)
    is_right = np.allclose(actual, right, rtol=1e-2, atol=0, equal_nan=True)
    assert not is_right, "TVM now gives the right answer. The test's docstring names what can be deleted."
