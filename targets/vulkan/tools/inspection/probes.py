"""The two kernels that find a device's limits. They are written as SPIR-V, so that they need no TVM."""

from __future__ import annotations

from targets.vulkan.compiler.spirv.writer.builder import Builder, Ref
from targets.vulkan.compiler.spirv.writer.grammar import BuiltIn, Decoration, Glsl, Op, Storage
from targets.vulkan.compiler.spirv.writer.module import Module
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.plan.kernel import Binding, Kernel

THREADS = 128
# Enough independent accumulators to hide an FMA's latency, and enough FMAs per iteration to hide the loop's
# own cost.
_ACCUMULATORS, _UNROLLED, _ITERATIONS = 12, 64, 16
FLOPS_PER_THREAD = 2 * _ITERATIONS * _UNROLLED * _ACCUMULATORS
VECTORS_PER_THREAD = 7


def multiply_add(device: DeviceInfo) -> Kernel:
    """The arithmetic probe. Each thread does `FLOPS_PER_THREAD` on one float of its one tensor."""
    probe = _Probe(device, lanes=1, writes=[True])
    module, builder, real = probe.module, probe.builder, probe.element
    place = probe.pointer(0, probe.index(1, 0))
    factor = builder.ordered(Op.Load, real, place)
    variables = [builder.variable(real) for _ in range(_ACCUMULATORS)]
    count = builder.variable(probe.integer)
    for i, variable in enumerate(variables):
        builder.effect(Op.Store, variable, builder.pure(Op.FAdd, real, factor, module.constant("float32", i)))
    builder.effect(Op.Store, count, probe.number(0))

    def condition() -> Ref:
        done = builder.ordered(Op.Load, probe.integer, count)
        return builder.pure(Op.ULessThan, module.type("bool"), done, probe.number(_ITERATIONS))

    def one_iteration() -> None:
        accumulators = [builder.ordered(Op.Load, real, variable) for variable in variables]
        for i in list(range(_ACCUMULATORS)) * _UNROLLED:
            # Reading a neighbour stops compilers from running the chains one after another.
            operands = accumulators[(i + 1) % _ACCUMULATORS], factor, accumulators[i]
            accumulators[i] = builder.pure(Op.ExtInst, real, module.glsl, Glsl.Fma, *operands)
        for variable, value in zip(variables, accumulators, strict=True):
            builder.effect(Op.Store, variable, value)
        done = builder.ordered(Op.Load, probe.integer, count)
        builder.effect(Op.Store, count, builder.pure(Op.IAdd, probe.integer, done, probe.number(1)))

    builder.loop(condition, one_iteration)
    total, *others = (builder.ordered(Op.Load, real, variable) for variable in variables)
    for other in others:
        total = builder.pure(Op.FAdd, real, total, other)
    builder.effect(Op.Store, place, total)
    return probe.kernel("multiply_add_probe", _ITERATIONS, FLOPS_PER_THREAD // 2)


def copy(device: DeviceInfo) -> Kernel:
    """The bandwidth probe. Each thread copies `VECTORS_PER_THREAD` vec4s from one tensor to the other."""
    probe = _Probe(device, lanes=4, writes=[False, True])
    for iteration in range(VECTORS_PER_THREAD):
        index = probe.index(VECTORS_PER_THREAD, iteration)
        vector = probe.builder.ordered(Op.Load, probe.element, probe.pointer(0, index))
        probe.builder.effect(Op.Store, probe.pointer(1, index), vector)
    return probe.kernel("copy_probe", 0, 32 * VECTORS_PER_THREAD)


class _Probe:
    """A kernel over tensors of float32. It is launched with one number, that of its workgroups."""

    def __init__(self, device: DeviceInfo, lanes: int, writes: list[bool]) -> None:
        module = self.module = Module(device)
        self.builder, self._writes = Builder(module), writes
        self.element, self.integer = module.type("float32", lanes), module.type("uint32")
        array = module.runtime_array(self.element, 4 * lanes)
        self._tensors = [
            module.storage_buffer(module.block([(array, 0)], writable=writable), binding)
            for binding, writable in enumerate(writes)
        ]
        self._group, self._thread = map(self._along_x, (BuiltIn.WorkgroupId, BuiltIn.LocalInvocationId))

    def number(self, value: int) -> int:
        return self.module.constant("uint32", value)

    def index(self, iterations: int, iteration: int) -> Ref:
        """The index of this thread's element in one iteration.

        Neighbouring threads take neighbouring elements.
        """
        start = self.builder.pure(Op.IMul, self.integer, self._group, self.number(iterations * THREADS))
        first = self.builder.pure(Op.IAdd, self.integer, start, self._thread)
        return self.builder.pure(Op.IAdd, self.integer, first, self.number(iteration * THREADS))

    def pointer(self, tensor: int, index: Ref) -> Ref:
        pointer = self.module.pointer(Storage.StorageBuffer, self.element)
        return self.builder.pure(Op.AccessChain, pointer, self._tensors[tensor], self.number(0), index)

    def kernel(self, name: str, loop_iterations: int, work: int) -> Kernel:
        spirv = self.module.assemble(self.builder.finish(), (THREADS, 1, 1))
        return Kernel(
            name=name,
            spirv=spirv,
            bindings=tuple(Binding("float32", reads=True, writes=writes) for writes in self._writes),
            scalars=(),
            launch_params=("blockIdx.x",),
            workgroup_size=(THREADS, 1, 1),
            shared_bytes=0,
            features=frozenset(self.module.features),
            argument_bytes=0,
            arguments_in_buffer=False,
            takes_grid_origin=False,
            loop_iterations=loop_iterations,
            work=work,
        )

    def _along_x(self, builtin: BuiltIn) -> Ref:
        vector = self.module.type("uint32", 3)
        variable = self.module.variable(Storage.Input, vector)
        self.module.decorate(variable, Decoration.BuiltIn, builtin)
        loaded = self.builder.ordered(Op.Load, vector, variable)
        return self.builder.pure(Op.CompositeExtract, self.integer, loaded, 0)
