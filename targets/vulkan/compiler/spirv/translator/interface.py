"""A kernel's arguments: its tensors, its block of scalars, and the thread indices."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import tvm
import tvm_ffi
from tvm import tirx

from relax_passes.ir.exprs import op_name
from targets.vulkan.compiler.spirv.emulation.conversions import cast, from_words, held_as
from targets.vulkan.compiler.spirv.translator.pages import PagedBuffer
from targets.vulkan.compiler.spirv.translator.simd import AddressedLoads, is_simd_kernel
from targets.vulkan.compiler.spirv.translator.tensors import StorageBuffer
from targets.vulkan.compiler.spirv.writer.builder import Builder, Ref
from targets.vulkan.compiler.spirv.writer.grammar import BuiltIn, Capability, Decoration, Op, Storage
from targets.vulkan.compiler.spirv.writer.module import bits_of
from targets.vulkan.compiler.spirv.writer.values import Native, SpirvValue, as_bits, component, is_emulated
from targets.vulkan.device.info import Feature
from targets.vulkan.errors import UnsupportedError
from targets.vulkan.plan.kernel import GUARANTEED_GRID, Binding, Scalar

_AXES = "xyz"
_GRID_ORIGIN_BYTES = 16
_PASSED_AS = {"bool": "uint32", "float16": "float32"}
_VARYING = (BuiltIn.LocalInvocationId, BuiltIn.SubgroupLocalInvocationId, BuiltIn.SubgroupId)


def element_type(dtype: object) -> tuple[str, int]:
    """The scalar type and the lanes of a TIR type such as float32x4."""
    scalar, _, lanes = str(dtype).partition("x")
    return scalar, int(lanes or 1)


def _storage_of(data: tvm.ir.Expr) -> tirx.Var:
    """The pointer or buffer variable that a DeclBuffer is a view of."""
    while op_name(data) in ("tirx.buffer_data", "tirx.reinterpret"):
        data = data.args[0]
    if not isinstance(data, tirx.Var):
        raise UnsupportedError(f"Vulkan has no pointer arithmetic, as in {data}. Index the buffer instead.")
    return data


class Interface:
    def __init__(self, builder: Builder, func: tirx.PrimFunc, pages: Sequence[int] = ()) -> None:
        """`pages` gives the bindings that each tensor takes, if any takes more than one."""
        self._builder, self._module = builder, builder.module
        self._extents: dict[str, tvm.ir.Expr] = {}
        self._viewed: dict[tirx.Var, tirx.Var] = {}
        self._written: set[tirx.Var] = set()
        self._read: set[tirx.Var] = set()
        self._survey(func.body)

        self.pointers = [param for param in func.params if not tvm.ir.is_prim_expr(param)]
        ends = list(accumulate(pages or [1] * len(self.pointers), initial=0))
        self._bindings = dict(zip(self.pointers, map(range, ends, ends[1:]), strict=True))
        self._binding_count = ends[-1]
        self.reads_own_stores = not (self._read & self._written).isdisjoint(self.pointers)
        self._tensors: dict[tirx.Var, StorageBuffer] = {}
        self.workgroup_size = (self._threads("x"), self._threads("y"), self._threads("z"))
        self.takes_grid_origin = any(
            not isinstance(extent, tirx.IntImm) or extent.value > GUARANTEED_GRID
            for tag, extent in self._extents.items()
            if tag.startswith("blockIdx")
        )
        self.scalar_params = [param for param in func.params if tvm.ir.is_prim_expr(param)]
        self.scalars, self.argument_bytes = self._lay_out(self.scalar_params)
        self._is_simd = is_simd_kernel(self._module.device, self.workgroup_size)
        self._address_offsets: dict[tirx.Var, int] = {}
        for pointer in self.pointers:
            if self._is_simd and pointer not in self._written:
                self._address_offsets[pointer] = self.argument_bytes + -self.argument_bytes % 8
                self.argument_bytes = self._address_offsets[pointer] + 8
        self._addresses: dict[tirx.Var, SpirvValue] = {}
        self.arguments_in_buffer = self.argument_bytes > self._module.device.max_push_constant_bytes
        self._builtins: dict[BuiltIn, Ref] = {}
        self._grid_origin: list[SpirvValue] = []
        self.scalar_values = self._load_arguments()

    def _survey(self, body: tirx.Stmt) -> None:
        def note_extent(attribute: tirx.AttrStmt) -> None:
            if attribute.attr_key == "thread_extent":
                self._extents[attribute.node.thread_tag] = attribute.value

        def note_view(declaration: tirx.DeclBuffer) -> None:
            self._viewed[declaration.buffer] = self.root(_storage_of(declaration.data))

        def note_call(call: tvm.ir.Call) -> None:
            name = call.args[0].value if op_name(call) == "tirx.call_extern" else None
            # Both are required before any code is emitted, since they change the memory model and the
            # numbering of threads.
            if name == "fragment_mma":
                self._module.require(Feature.COOPERATIVE_MATRIX, "a product on tensor cores")
            if name in ("fragment_mma", "shuffle_xor"):
                self._module.require(Feature.SUBGROUP_SHUFFLE, "an exchange within a subgroup")
            if op_name(call) == "tirx.address_of":
                self._written.add(self.root(call.args[0].source))

        visitors = [
            (tirx.AttrStmt, note_extent),
            (tirx.DeclBuffer, note_view),
            (tirx.BufferStore, lambda store: self._written.add(self.root(store.buffer))),
            (tvm.ir.TensorLoad, lambda load: self._read.add(self.root(load.source))),
            (tvm.ir.Call, note_call),
        ]
        tvm_ffi.structural_walk(body, visitors)

    @property
    def subgroup_size(self) -> int | None:
        """The subgroup size that the kernel relies on, if any.

        Its threads are then numbered subgroup by subgroup.
        """
        module = self._module
        return module.device.subgroup_size if Feature.SUBGROUP_SHUFFLE in module.features else None

    def root(self, buffer: tirx.Var) -> tirx.Var:
        """The parameter or allocation behind a buffer."""
        return self._viewed.get(buffer, buffer)

    def _threads(self, axis: str) -> int:
        extent = self._extents.get(f"threadIdx.{axis}", tirx.IntImm("int32", 1))
        if not isinstance(extent, tirx.IntImm):
            raise UnsupportedError(
                f"threadIdx.{axis} has the extent {extent}, but a workgroup's size must be a constant. "
                "Split the loop and bind its fixed part."
            )
        return int(extent.value)

    def _lay_out(self, params: Sequence[tirx.Var]) -> tuple[tuple[Scalar, ...], int]:
        scalars: list[Scalar] = []
        end = _GRID_ORIGIN_BYTES if self.takes_grid_origin else 0
        for param in params:
            dtype = _PASSED_AS.get(str(param.ty)) or held_as(str(param.ty))
            size = bits_of(dtype) // 8
            taken = any(scalar.name == param.name for scalar in scalars)
            name = f"{param.name}_{len(scalars)}" if taken else param.name
            scalars.append(Scalar(name, dtype, end + -end % size))
            end = scalars[-1].offset + size
        return tuple(scalars), end

    def _load_block(self, storage: Storage, fields: Sequence[tuple[str, int]]) -> list[SpirvValue]:
        if not fields:
            return []
        builder, module = self._builder, self._module
        types = [module.type("uint32", 2) if is_emulated(builder, d) else module.type(d) for d, _ in fields]
        members = [(type_id, offset) for type_id, (_, offset) in zip(types, fields, strict=True)]
        block = module.block(members, writable=storage == Storage.PushConstant)
        if storage == Storage.PushConstant:
            variable = module.variable(storage, block)
        else:
            variable = module.storage_buffer(block, self._binding_count)
        values: list[SpirvValue] = []
        for position, (type_id, (dtype, _)) in enumerate(zip(types, fields, strict=True)):
            member = module.constant("int32", position)
            pointer = builder.pure(Op.AccessChain, module.pointer(storage, type_id), variable, member)
            loaded = builder.pure(Op.Load, type_id, pointer)
            if is_emulated(builder, dtype):
                values.append(from_words([component(builder, "uint32", loaded, i) for i in range(2)], dtype))
            else:
                values.append(Native(builder, dtype, loaded))
        return values

    def _load_arguments(self) -> list[SpirvValue]:
        origin = [("int32", 4 * axis) for axis in range(3)] if self.takes_grid_origin else []
        fields = [(scalar.dtype, scalar.offset) for scalar in self.scalars]
        fields += [("int64", offset) for offset in self._address_offsets.values()]
        if self.arguments_in_buffer:
            values = self._load_block(Storage.PushConstant, origin)
            values += self._load_block(Storage.StorageBuffer, fields)
        else:
            values = self._load_block(Storage.PushConstant, origin + fields)
        self._grid_origin = values[: len(origin)]
        first_address = len(origin) + len(self.scalars)
        self._addresses = dict(zip(self._address_offsets, values[first_address:], strict=True))
        passed = zip(values[len(origin) : first_address], self.scalar_params, strict=True)
        return [cast(value, str(param.ty)) for value, param in passed]

    def thread_index(self, tag: str) -> SpirvValue:
        """The int32 value of a tag such as "blockIdx.x"."""
        kind, _, axis = tag.partition(".")
        if kind not in ("blockIdx", "threadIdx") or axis not in _AXES:
            raise UnsupportedError(f"Vulkan has no thread axis '{tag}'. Bind to blockIdx or threadIdx.")
        if tag == "threadIdx.x" and self.subgroup_size:
            subgroup = self.builtin(BuiltIn.SubgroupId)
            return subgroup * self.subgroup_size + self.builtin(BuiltIn.SubgroupLocalInvocationId)
        if kind == "threadIdx":
            index = self.builtin(BuiltIn.LocalInvocationId, _AXES.index(axis))
            return self._lane(index) if self._is_simd and axis == "x" else index
        index = self.builtin(BuiltIn.WorkgroupId, _AXES.index(axis))
        return index + self._grid_origin[_AXES.index(axis)] if self.takes_grid_origin else index

    def builtin(self, builtin: BuiltIn, axis: int | None = None) -> SpirvValue:
        builder, module = self._builder, self._module
        if builtin not in self._builtins:
            type_id = module.type("uint32", 1 if axis is None else 3)
            variable = module.variable(Storage.Input, type_id)
            module.decorate(variable, Decoration.BuiltIn, builtin)
            if "Subgroup" in builtin.name:
                module.capabilities.add(Capability.GroupNonUniform)
            pointer = Ref(variable, varies=builtin in _VARYING)
            self._builtins[builtin] = builder.pure(Op.Load, type_id, pointer)
        loaded = self._builtins[builtin]
        if axis is None:
            return as_bits(Native(builder, "uint32", loaded), "int32")
        return as_bits(component(builder, "uint32", loaded, axis), "int32")

    def _lane(self, thread: SpirvValue) -> SpirvValue:
        """Numbers the threads of one full subgroup by their lanes, which the driver knows as constants."""
        is_one_subgroup = self.builtin(BuiltIn.SubgroupSize).eq(self.workgroup_size[0])
        return self.builtin(BuiltIn.SubgroupLocalInvocationId).where(is_one_subgroup, thread)

    def tensor(self, pointer: tirx.Var, dtype: str) -> StorageBuffer:
        if pointer not in self._tensors:
            bindings, writes = self._bindings[pointer], pointer in self._written
            addressed = None
            if pointer in self._addresses:
                addressed = AddressedLoads(
                    self._addresses[pointer], self.thread_index("threadIdx.x"), self.workgroup_size[0]
                )
            self._tensors[pointer] = (
                PagedBuffer(self._builder, dtype, bindings, writes=writes, addressed=addressed)
                if len(bindings) > 1
                else StorageBuffer(self._builder, dtype, bindings[0], writes=writes, addressed=addressed)
            )
        return self._tensors[pointer]

    def finish(self) -> tuple[Binding, ...]:
        tensors = [self.tensor(pointer, "uint32") for pointer in self.pointers]
        for tensor in tensors:
            tensor.finish()
        return tuple(
            Binding(
                tensor.dtype,
                tensor.reads,
                tensor.writes,
                None if page else self._address_offsets.get(pointer),
            )
            for pointer, tensor in zip(self.pointers, tensors, strict=True)
            for page in range(len(self._bindings[pointer]))
        )
