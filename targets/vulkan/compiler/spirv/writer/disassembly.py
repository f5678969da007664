"""SPIR-V words as instructions and as text, for reports and tests."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from targets.vulkan.compiler.spirv.writer.grammar import Capability, Decoration, Glsl, Op

_HEADER_WORDS = 5
_RESULT_FIRST = {op for op in Op if op.name.startswith("Type")} | {Op.Label, Op.ExtInstImport}
_NO_RESULT = {
    *(Op.Extension, Op.MemoryModel, Op.EntryPoint, Op.ExecutionMode, Op.Capability, Op.FunctionEnd),
    *(Op.Store, Op.Decorate, Op.MemberDecorate, Op.ControlBarrier, Op.LoopMerge, Op.SelectionMerge),
    *(Op.Branch, Op.BranchConditional, Op.Return, Op.CooperativeMatrixStoreKHR),
}
# Operands that are not ids, by position after the result: numbers, or members of an enum.
_LITERALS: dict[Op, dict[int, type]] = {
    Op.Capability: {0: Capability},
    Op.MemoryModel: {0: int, 1: int},
    Op.ExecutionMode: dict.fromkeys(range(1, 5), int),
    Op.Decorate: {1: Decoration, 2: int},
    Op.MemberDecorate: {1: int, 2: Decoration, 3: int},
    Op.TypeInt: {0: int, 1: int},
    Op.TypeFloat: {0: int},
    Op.TypeVector: {1: int},
    Op.TypePointer: {0: int},
    Op.Constant: {1: int, 2: int},
    Op.Variable: {1: int},
    Op.Function: {1: int},
    Op.ExtInst: {2: Glsl},
    Op.CompositeExtract: {2: int},
    Op.ArrayLength: {2: int},
    Op.Load: {2: int, 3: int},
    Op.Store: {2: int},
    Op.GroupNonUniformFAdd: {2: int},
    Op.GroupNonUniformFMax: {2: int},
    Op.CooperativeMatrixLoadKHR: {4: int},
    Op.CooperativeMatrixStoreKHR: {4: int},
    Op.CooperativeMatrixMulAddKHR: {4: int},
    Op.LoopMerge: {2: int},
    Op.SelectionMerge: {1: int},
}


def instructions(spirv: bytes) -> Iterator[tuple[Op, tuple[int, ...]]]:
    words = struct.unpack(f"<{len(spirv) // 4}I", spirv)
    position = _HEADER_WORDS
    while position < len(words):
        length = words[position] >> 16
        yield Op(words[position] & 0xFFFF), words[position + 1 : position + length]
        position += length


def disassemble(spirv: bytes) -> str:
    """One line for each instruction of a module that `emit` made."""
    return "\n".join(_line(op, list(operands)) for op, operands in instructions(spirv))


def _line(op: Op, operands: list[int]) -> str:
    result = "" if op in _NO_RESULT else f"%{operands.pop(0 if op in _RESULT_FIRST else 1)} = "
    if op in (Op.Extension, Op.ExtInstImport):
        texts = [repr(struct.pack(f"<{len(operands)}I", *operands).rstrip(b"\0").decode())]
    elif op == Op.EntryPoint:
        texts = ["GLCompute", f"%{operands[1]}", "'main'", *(f"%{word}" for word in operands[4:])]
    else:
        texts = [_operand(word, _LITERALS.get(op, {}).get(i)) for i, word in enumerate(operands)]
    return " ".join([f"{result:>10}Op{op.name}", *texts])


def _operand(word: int, literal: type | None) -> str:
    return f"%{word}" if literal is None else getattr(literal(word), "name", str(word))
