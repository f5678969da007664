"""Short TVMScript fixtures, and the checks that every pass must meet."""

import textwrap

import numpy as np
import tvm
import tvm_ffi
from tvm import relax
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

from relax_passes.ir import report
from targets import cpu
from tests.drivers import QUICK_LLVM
from tests.passes import reference

SYMBOLS = {"n": 3, "m": 2, "k": 5}  # the sizes at which symbolic fixtures run


def f32(*shape):
    return tensor("float32", *shape)


def tensor(dtype, *shape):
    return f"R.Tensor({shape!r}, {dtype!r})"


def function(name, body, num_input=None, dataflow=True, pure=True, **params):
    """The TVMScript of a function. Its last line is the result; with `dataflow`, `R.output` is added."""
    *lines, result = textwrap.dedent(body).strip().replace("; ", "\n").splitlines()
    if dataflow:
        inner = [*lines, f"result = {result}", "R.output(result)"]
        lines, result = ["with R.dataflow():", *(f"    {line}" for line in inner)], "result"
    header = [f"{symbol} = T.int64()" for symbol in SYMBOLS]
    if num_input is not None:
        header.insert(0, f"R.func_attr({{'num_input': {num_input}}})")
    signature = ", ".join(f"{param}: {annotation}" for param, annotation in params.items())
    code = textwrap.indent("\n".join([*header, *lines, f"return {result}"]), "    ")
    # Called with arguments, the decorator inspects the whole stack, which takes longer than most tests.
    return f"@R.function{'' if pure else '(pure=False)'}\ndef {name}({signature}):\n{code}\n"


def module(*functions, dtype="float32"):
    """Parses functions, in which `c(0.5)` is short for `R.const(0.5, dtype)`."""
    source = "@I.ir_module\nclass Module:\n" + textwrap.indent("\n".join(functions), "    ")
    names = {"I": I, "R": R, "T": T, "np": np, "c": lambda value: relax.const(np.array(value), dtype)}
    return tvm.script.from_source(source, names)


def main(body, dtype="float32", **options):
    return module(function("main", body, **options), dtype=dtype)


def apply(transform, before):
    """The pass's result, which must be well formed and final, with the input left as it was."""
    fingerprint = tvm_ffi.structural_hash(before)
    after = transform(before)
    assert tvm_ffi.structural_hash(before) == fingerprint
    relax.analysis.well_formed(after)
    tvm.ir.assert_structural_equal(transform(after), after)
    return after


def assert_rewrites(transform, before, expected):
    after = apply(transform, before)
    tvm.ir.assert_structural_equal(after, expected)
    return after


def assert_left_alone(transform, mod, reason=None):
    """With a `reason`, the pass must also report a near miss in those words."""
    with report.recording() as events:
        assert_rewrites(transform, mod, mod)
    if reason is not None:
        assert any(reason in event.reason for event in events), events


def random_arguments(func, seed=0):
    """Seeded values. A parameter called `variance` is positive."""
    rng = np.random.default_rng(seed)

    def draw(ty, name):
        if isinstance(ty, tvm.ir.TupleType):
            return tuple(draw(field, name) for field in ty.fields)
        sizes = [SYMBOLS["k"]] * ty.ndim if ty.shape is None else [_size(size) for size in ty.shape.values]
        values = rng.uniform(0.5, 2, sizes) if name == "variance" else rng.standard_normal(sizes) * 1.5
        return np.asarray(values > -0.5 if str(ty.dtype) == "bool" else values).astype(str(ty.dtype))

    return [draw(param.ty, param.name) for param in func.params]


def _size(size):
    if isinstance(size, tvm.tirx.Mul):
        return _size(size.a) * _size(size.b)
    return SYMBOLS[size.name] if isinstance(size, tvm.ir.Var) else size.value


def assert_close(actual, expected, tolerance):
    """Relative to the largest expected value."""
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, tolerance)
        return
    assert np.shape(actual) == np.shape(expected)
    largest = np.abs(np.asarray(expected, float)).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest, equal_nan=False)


def call_lifted(call, mod, name, args):
    """Calls `name` by the convention of `LiftTransformParams`, if its weights were lifted."""
    transform = next((each for each in (f"{name}_transform_params", "transform_params") if each in mod), None)
    if transform is not None:
        count = mod[name].attrs["num_input"]
        args = [*args[:count], *call(transform, [tuple(args[count:])])]
    return call(name, args)


class Backend:
    """Compiles for one target and runs in the Relax VM, NumPy values in and out."""

    def __init__(self, target, pipeline, device):
        self.target, self.pipeline, self.device = target, pipeline, device

    def load(self, mod):
        built = tvm.compile(mod, self.target, relax_pipeline=self.pipeline)
        machine = relax.VirtualMachine(built.mod, self.device)
        return lambda name, args: _to_numpy(machine[name](*map(self._to_device, args)))

    def check(self, before, after=None, args=None, tolerance=1e-5, names=("main",)):
        """`after`, compiled and run, must give what NumPy gives for `before`."""
        after = before if after is None else after
        call = self.load(after)
        for name in names:
            values = random_arguments(before[name]) if args is None else args
            assert_close(
                call_lifted(call, after, name, values), reference.evaluate(before, name, values), tolerance
            )

    def _to_device(self, value):
        if isinstance(value, tuple):
            return tuple(map(self._to_device, value))
        return tvm_ffi.Shape(value) if isinstance(value, list) else tvm.runtime.tensor(value, self.device)


CPU = Backend(QUICK_LLVM, cpu.pipeline(), tvm.cpu())


def _to_numpy(value):
    if isinstance(value, tvm.runtime.Tensor):
        return value.numpy()
    return list(value) if isinstance(value, tvm_ffi.Shape) else tuple(map(_to_numpy, value))
