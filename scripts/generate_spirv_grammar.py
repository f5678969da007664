#!/usr/bin/env python3
"""Writes the SPIR-V writer's `grammar.py` from Khronos's machine-readable grammar.

    scripts/generate_spirv_grammar.py /usr/include/spirv/unified1

Debian's and conda-forge's `spirv-headers` both have that folder. To use another name, add it to `USED`.
"""

import argparse
import json
from pathlib import Path

OUTPUT = Path(__file__).parent.parent / "targets/vulkan/compiler/spirv/writer/grammar.py"

# For each of our enums: the grammar's kind, a prefix and a suffix that we drop, and the names that we use.
# SRem and SMod are absent on purpose, since Vulkan leaves them undefined for negative operands. So are the
# functions of GLSL.std.450 whose precision or domain it leaves loose.
USED = {
    "Op": (
        "Op",
        "Op",
        "",
        """Extension ExtInstImport ExtInst MemoryModel EntryPoint ExecutionMode Capability TypeVoid
        TypeBool TypeInt TypeFloat TypeVector TypeArray TypeRuntimeArray TypeStruct TypePointer
        TypeFunction ConstantTrue ConstantFalse Constant Function FunctionEnd Variable Load Store
        AccessChain ArrayLength Decorate MemberDecorate CompositeConstruct CompositeExtract ConvertFToU
        ConvertFToS ConvertSToF ConvertUToF UConvert SConvert FConvert ConvertUToPtr Bitcast IAdd FAdd
        ISub FSub IMul FMul UDiv SDiv FDiv UMulExtended IsNan LogicalEqual LogicalNotEqual LogicalOr
        LogicalAnd Select IEqual INotEqual ULessThan SLessThan ULessThanEqual SLessThanEqual FOrdEqual
        FUnordNotEqual FOrdLessThan FOrdLessThanEqual ShiftRightLogical ShiftRightArithmetic
        ShiftLeftLogical BitwiseOr BitwiseXor BitwiseAnd Not BitCount ControlBarrier AtomicLoad
        AtomicCompareExchange AtomicIAdd AtomicAnd AtomicOr LoopMerge SelectionMerge Label Branch
        BranchConditional Switch Phi Return GroupNonUniformElect GroupNonUniformShuffleXor GroupNonUniformFAdd
        GroupNonUniformFMax SDot UDot SUDot TypeCooperativeMatrixKHR CooperativeMatrixLoadKHR
        CooperativeMatrixStoreKHR CooperativeMatrixMulAddKHR CooperativeMatrixLengthKHR""",
    ),
    "Glsl": (
        "Glsl",
        "",
        "",
        """RoundEven FAbs Floor Ceil Exp Sqrt Fma PackHalf2x16 UnpackHalf2x16 FindUMsb NMax""",
    ),
    "Capability": (
        "Capability",
        "",
        "",
        """Shader Float16 Float64 Int64 Int8 GroupNonUniform GroupNonUniformArithmetic
        GroupNonUniformShuffle StorageBuffer16BitAccess StorageBuffer8BitAccess SignedZeroInfNanPreserve
        RoundingModeRTE VulkanMemoryModel PhysicalStorageBufferAddresses DotProductInput4x8BitPacked
        DotProduct CooperativeMatrixKHR""",
    ),
    "Storage": (
        "StorageClass",
        "",
        "",
        """Input Workgroup Function PushConstant StorageBuffer PhysicalStorageBuffer""",
    ),
    "Decoration": (
        "Decoration",
        "",
        "",
        """Block ArrayStride BuiltIn Aliased NonWritable Binding DescriptorSet Offset NoContraction""",
    ),
    "BuiltIn": (
        "BuiltIn",
        "",
        "",
        """WorkgroupId LocalInvocationId SubgroupSize NumSubgroups SubgroupId SubgroupLocalInvocationId""",
    ),
    "ExecutionModel": ("ExecutionModel", "", "", "GLCompute"),
    "AddressingModel": ("AddressingModel", "", "", "Logical PhysicalStorageBuffer64"),
    "MemoryModel": ("MemoryModel", "", "", "GLSL450 Vulkan"),
    "ExecutionMode": (
        "ExecutionMode",
        "",
        "",
        """LocalSize RoundingModeRTE""",
    ),
    "Scope": (
        "Scope",
        "",
        "",
        """Device Workgroup Subgroup QueueFamily""",
    ),
    "Semantics": (
        "MemorySemantics",
        "",
        "",
        """Relaxed AcquireRelease UniformMemory WorkgroupMemory MakeAvailable MakeVisible""",
    ),
    "MemoryAccess": (
        "MemoryAccess",
        "",
        "",
        """Aligned NonPrivatePointer""",
    ),
    "MatrixUse": (
        "CooperativeMatrixUse",
        "Matrix",
        "KHR",
        """A B Accumulator""",
    ),
}


def read_numbers(core: dict, glsl: dict) -> dict[str, dict[str, int]]:
    numbers = {
        kind: {entry["opname"]: entry["opcode"] for entry in grammar["instructions"]}
        for kind, grammar in (("Op", core), ("Glsl", glsl))
    }
    for kind in core["operand_kinds"]:
        numbers[kind["kind"]] = {
            name: int(str(entry["value"]), 0)
            for entry in kind.get("enumerants", ())
            for name in (entry["enumerant"], *entry.get("aliases", ()))
        }
    return numbers


def operand_kinds(instruction: dict) -> str:
    """Under our enums' names where we have one. A star marks an operand that may repeat."""
    ours = {kind: name for name, (kind, *_) in USED.items()}
    ours |= {"IdRef": "Id", "IdResultType": "IdType"}
    return " ".join(
        ours.get(operand["kind"], operand["kind"]) + "*" * (operand.get("quantifier") == "*")
        for operand in instruction.get("operands", ())
    )


def source(core: dict, glsl: dict) -> str:
    numbers, version = read_numbers(core, glsl), f"{core['major_version']}.{core['minor_version']}"
    lines = [
        f'"""What we use of SPIR-V {version}. scripts/generate_spirv_grammar.py writes this file."""',
        "\nfrom enum import IntEnum\n",
        f"MAGIC = {core['magic_number']}",
    ]
    for enum, (kind, prefix, suffix, names) in USED.items():
        lines += ["\n", f"class {enum}(IntEnum):"]
        lines += [f"    {name} = {numbers[kind][prefix + name + suffix]}" for name in names.split()]
    instructions = {entry["opname"]: entry for entry in core["instructions"]}
    lines += ["\n", "# The kinds of each instruction's operands.", "OPERANDS = {"]
    lines += [
        f'    Op.{name}: "{operand_kinds(instructions["Op" + name])}",' for name in USED["Op"][3].split()
    ]
    return "\n".join([*lines, "}", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    core, glsl = (
        json.loads((folder / f"{name}.grammar.json").read_text())
        for name in ("spirv.core", "extinst.glsl.std.450")
    )
    OUTPUT.write_text(source(core, glsl))


if __name__ == "__main__":
    main()
