"""A SPIR-V module under construction: its sections, and interned types and constants."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import cache

import numpy as np

from targets.vulkan.compiler.spirv.writer.grammar import (
    MAGIC,
    AddressingModel,
    Capability,
    Decoration,
    ExecutionMode,
    ExecutionModel,
    MemoryModel,
    Op,
    Storage,
)
from targets.vulkan.device.info import DeviceInfo, Feature
from targets.vulkan.errors import UnsupportedError

_VERSION_1_3 = 0x00010300

_FLOAT_CONTROLS = "SPV_KHR_float_controls"
_DECLARATIONS: dict[Feature, tuple[Capability, str | None]] = {
    Feature.FLOAT16: (Capability.Float16, None),
    Feature.FLOAT64: (Capability.Float64, None),
    Feature.INT8: (Capability.Int8, None),
    Feature.INT64: (Capability.Int64, None),
    Feature.STORAGE8: (Capability.StorageBuffer8BitAccess, "SPV_KHR_8bit_storage"),
    Feature.STORAGE16: (Capability.StorageBuffer16BitAccess, None),
    Feature.BUFFER_ADDRESS: (Capability.PhysicalStorageBufferAddresses, "SPV_KHR_physical_storage_buffer"),
    Feature.SUBGROUP_ARITHMETIC: (Capability.GroupNonUniformArithmetic, None),
    Feature.SUBGROUP_SHUFFLE: (Capability.GroupNonUniformShuffle, None),
    Feature.COOPERATIVE_MATRIX: (Capability.CooperativeMatrixKHR, "SPV_KHR_cooperative_matrix"),
    Feature.INTEGER_DOT: (Capability.DotProduct, "SPV_KHR_integer_dot_product"),
    Feature.ROUND_TO_EVEN: (Capability.RoundingModeRTE, _FLOAT_CONTROLS),
    Feature.ROUND_TO_EVEN16: (Capability.RoundingModeRTE, _FLOAT_CONTROLS),
}

# 8- and 16-bit integers exist only in buffers: arithmetic on them is done in 32 bits.
_TYPE_FEATURES = {
    "float16": Feature.FLOAT16,
    "float64": Feature.FLOAT64,
    "int64": Feature.INT64,
    "uint64": Feature.INT64,
    "uint8": Feature.STORAGE8,
    "uint16": Feature.STORAGE16,
}

_ROUNDED_WIDTHS = {Feature.ROUND_TO_EVEN16: (16,), Feature.ROUND_TO_EVEN: (16, 32, 64)}


def instruction(op: Op, *operands: int) -> list[int]:
    return [(len(operands) + 1) << 16 | op, *operands]


def _words(data: bytes) -> tuple[int, ...]:
    padded = data + bytes(-len(data) % 4)
    return struct.unpack(f"<{len(padded) // 4}I", padded)


def _string(text: str) -> tuple[int, ...]:
    return _words(text.encode() + b"\0")


@cache
def bits_of(dtype: str) -> int:
    return 8 * np.dtype(dtype).itemsize


class Module:
    """Everything outside the body of the one function."""

    def __init__(self, device: DeviceInfo) -> None:
        self.device = device
        self.features: set[Feature] = set()
        # The capabilities beyond those that come with `features`.
        self.capabilities = {Capability.Shader}
        self._last_id = 0
        self._interned: dict[object, int] = {}
        self._decorations: list[int] = []
        self._declarations: list[int] = []
        self._inputs: list[int] = []
        self.glsl = self.new_id()

    def new_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def offers(self, feature: Feature) -> bool:
        return feature in self.device.features

    @property
    def has_vulkan_memory_model(self) -> bool:
        """Whether the module uses the Vulkan memory model, as cooperative matrices require.

        Each access must then say whether other threads take part.
        """
        return Feature.COOPERATIVE_MATRIX in self.features

    @property
    def half_rounding(self) -> Feature | None:
        """The feature by which conversions to float16 round to even, if the device has one."""
        return next(filter(self.offers, _ROUNDED_WIDTHS), None)

    def require(self, feature: Feature, purpose: str) -> None:
        if not self.offers(feature):
            raise UnsupportedError(
                f"{purpose} needs the Vulkan feature {feature.value}, which the target "
                f"'{self.device.name}' lacks. Compile with vulkan.target() for a device that has it, "
                "or convert the model to float32."
            )
        self.features.add(feature)

    def decorate(self, target: int, decoration: Decoration, *values: int) -> None:
        self._decorations += instruction(Op.Decorate, target, decoration, *values)

    def declare_type(self, op: Op, *operands: int) -> int:
        key = (op, operands)
        if key not in self._interned:
            self._interned[key] = self.new_id()
            self._declarations += instruction(op, self._interned[key], *operands)
        return self._interned[key]

    def type(self, dtype: str, lanes: int = 1) -> int:
        if lanes > 1:
            return self.declare_type(Op.TypeVector, self.type(dtype), lanes)
        if dtype not in self._interned:
            self._interned[dtype] = self._scalar_type(dtype)
        return self._interned[dtype]

    def _scalar_type(self, dtype: str) -> int:
        if dtype in _TYPE_FEATURES:
            self.require(_TYPE_FEATURES[dtype], dtype)
        if dtype == "bool":
            return self.declare_type(Op.TypeBool)
        if dtype.startswith("float"):
            return self.declare_type(Op.TypeFloat, bits_of(dtype))
        return self.declare_type(Op.TypeInt, bits_of(dtype), int(dtype.startswith("int")))

    def pointer(self, storage: Storage, pointee: int) -> int:
        return self.declare_type(Op.TypePointer, storage, pointee)

    def array(self, element: int, length: int) -> int:
        return self.declare_type(Op.TypeArray, element, self.constant("int32", length))

    def runtime_array(self, element: int, stride: int) -> int:
        known = (Op.TypeRuntimeArray, (element,)) in self._interned
        array = self.declare_type(Op.TypeRuntimeArray, element)
        if not known:
            self.decorate(array, Decoration.ArrayStride, stride)
        return array

    def block(self, members: Sequence[tuple[int, int]], *, writable: bool) -> int:
        """A new interface struct of (type, byte offset) members."""
        block = self.new_id()
        self._declarations += instruction(Op.TypeStruct, block, *(member for member, _ in members))
        self.decorate(block, Decoration.Block)
        for position, (_, offset) in enumerate(members):
            self._decorations += instruction(Op.MemberDecorate, block, position, Decoration.Offset, offset)
            if not writable:
                self._decorations += instruction(Op.MemberDecorate, block, position, Decoration.NonWritable)
        return block

    def constant(self, dtype: str, value: float) -> int:
        # Keyed by repr, since 0.0 == -0.0 and NaN != NaN.
        key = (dtype, repr(value))
        if key not in self._interned:
            type_id, self._interned[key] = self.type(dtype), self.new_id()
            if dtype == "bool":
                op, words = (Op.ConstantTrue if value else Op.ConstantFalse), _words(b"")
            elif dtype in ("int32", "uint32"):
                op, words = Op.Constant, (int(value) & 0xFFFFFFFF,)
            else:
                with np.errstate(over="ignore"):
                    op, words = Op.Constant, _words(np.array(value, dtype).tobytes())
            self._declarations += instruction(op, type_id, self._interned[key], *words)
        return self._interned[key]

    def variable(self, storage: Storage, pointee: int) -> int:
        pointer = self.pointer(storage, pointee)
        variable = self.new_id()
        self._declarations += instruction(Op.Variable, pointer, variable, storage)
        if storage == Storage.Input:
            self._inputs.append(variable)
        return variable

    def storage_buffer(self, block: int, binding: int) -> int:
        variable = self.variable(Storage.StorageBuffer, block)
        self.decorate(variable, Decoration.DescriptorSet, 0)
        self.decorate(variable, Decoration.Binding, binding)
        return variable

    def assemble(self, body: Sequence[int], workgroup_size: Sequence[int]) -> bytes:
        void = self.declare_type(Op.TypeVoid)
        signature = self.declare_type(Op.TypeFunction, void)
        main = self.new_id()
        modes = instruction(Op.ExecutionMode, main, ExecutionMode.LocalSize, *workgroup_size)
        if "float16" in self._interned and self.half_rounding:
            self.features.add(self.half_rounding)
            for bits in _ROUNDED_WIDTHS[self.half_rounding]:
                modes += instruction(Op.ExecutionMode, main, ExecutionMode.RoundingModeRTE, bits)

        words = [MAGIC, _VERSION_1_3, 0, self._last_id + 1, 0]
        declared = [_DECLARATIONS[feature] for feature in self.features]
        if self.has_vulkan_memory_model:
            declared.append((Capability.VulkanMemoryModel, "SPV_KHR_vulkan_memory_model"))
        for capability in sorted({*self.capabilities, *(capability for capability, _ in declared)}):
            words += instruction(Op.Capability, capability)
        for extension in sorted({extension for _, extension in declared if extension}):
            words += instruction(Op.Extension, *_string(extension))
        addressing = (
            AddressingModel.PhysicalStorageBuffer64
            if Feature.BUFFER_ADDRESS in self.features
            else AddressingModel.Logical
        )
        words += instruction(Op.ExtInstImport, self.glsl, *_string("GLSL.std.450"))
        words += instruction(
            Op.MemoryModel,
            addressing,
            MemoryModel.Vulkan if self.has_vulkan_memory_model else MemoryModel.GLSL450,
        )
        words += instruction(Op.EntryPoint, ExecutionModel.GLCompute, main, *_string("main"), *self._inputs)
        words += modes + self._decorations + self._declarations
        words += instruction(Op.Function, void, main, 0, signature)
        words += [*body, *instruction(Op.FunctionEnd)]
        return struct.pack(f"<{len(words)}I", *words)
