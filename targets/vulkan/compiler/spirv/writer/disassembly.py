"""SPIR-V words as instructions and as text, for reports and tests."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from targets.vulkan.compiler.spirv.writer import grammar
from targets.vulkan.compiler.spirv.writer.grammar import OPERANDS, Glsl, Op

_HEADER_WORDS = 5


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


def _line(op: Op, words: list[int]) -> str:
    kinds = OPERANDS[op].split()
    texts = []
    result = ""
    while words:
        # The words past the last operand are its parameters, or the rest of a wide number.
        kind = "LiteralInteger" if not kinds else kinds[0][:-1] if kinds[0].endswith("*") else kinds.pop(0)
        if kind == "IdResult":
            result = f"%{words.pop(0)} = "
        elif kind == "LiteralString":
            text = struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0]
            texts.append(repr(text.decode()))
            del words[: len(text) // 4 + 1]
        else:
            texts.append(_operand(words.pop(0), kind))
    return " ".join([f"{result:>10}Op{op.name}", *texts])


def _operand(word: int, kind: str) -> str:
    if kind.startswith("Id"):
        return f"%{word}"
    members = Glsl if kind == "LiteralExtInstInteger" else getattr(grammar, kind, ())
    return next((member.name for member in members if member == word), str(word))
