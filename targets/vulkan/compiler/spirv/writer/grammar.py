"""What we use of SPIR-V 1.6. scripts/generate_spirv_grammar.py writes this file."""

from enum import IntEnum

MAGIC = 0x07230203


class Op(IntEnum):
    Extension = 10
    ExtInstImport = 11
    ExtInst = 12
    MemoryModel = 14
    EntryPoint = 15
    ExecutionMode = 16
    Capability = 17
    TypeVoid = 19
    TypeBool = 20
    TypeInt = 21
    TypeFloat = 22
    TypeVector = 23
    TypeArray = 28
    TypeRuntimeArray = 29
    TypeStruct = 30
    TypePointer = 32
    TypeFunction = 33
    ConstantTrue = 41
    ConstantFalse = 42
    Constant = 43
    Function = 54
    FunctionEnd = 56
    Variable = 59
    Load = 61
    Store = 62
    AccessChain = 65
    ArrayLength = 68
    Decorate = 71
    MemberDecorate = 72
    CompositeConstruct = 80
    CompositeExtract = 81
    ConvertFToU = 109
    ConvertFToS = 110
    ConvertSToF = 111
    ConvertUToF = 112
    UConvert = 113
    SConvert = 114
    FConvert = 115
    ConvertUToPtr = 120
    Bitcast = 124
    IAdd = 128
    FAdd = 129
    ISub = 130
    FSub = 131
    IMul = 132
    FMul = 133
    UDiv = 134
    SDiv = 135
    FDiv = 136
    UMulExtended = 151
    IsNan = 156
    LogicalEqual = 164
    LogicalNotEqual = 165
    LogicalOr = 166
    LogicalAnd = 167
    Select = 169
    IEqual = 170
    INotEqual = 171
    ULessThan = 176
    SLessThan = 177
    ULessThanEqual = 178
    SLessThanEqual = 179
    FOrdEqual = 180
    FUnordNotEqual = 183
    FOrdLessThan = 184
    FOrdLessThanEqual = 188
    ShiftRightLogical = 194
    ShiftRightArithmetic = 195
    ShiftLeftLogical = 196
    BitwiseOr = 197
    BitwiseXor = 198
    BitwiseAnd = 199
    Not = 200
    BitCount = 205
    ControlBarrier = 224
    AtomicLoad = 227
    AtomicCompareExchange = 230
    AtomicIAdd = 234
    AtomicAnd = 240
    AtomicOr = 241
    LoopMerge = 246
    SelectionMerge = 247
    Label = 248
    Branch = 249
    BranchConditional = 250
    Switch = 251
    Phi = 245
    Return = 253
    GroupNonUniformElect = 333
    GroupNonUniformShuffleXor = 346
    GroupNonUniformFAdd = 350
    GroupNonUniformFMax = 358
    SDot = 4450
    UDot = 4451
    SUDot = 4452
    TypeCooperativeMatrixKHR = 4456
    CooperativeMatrixLoadKHR = 4457
    CooperativeMatrixStoreKHR = 4458
    CooperativeMatrixMulAddKHR = 4459
    CooperativeMatrixLengthKHR = 4460


class Glsl(IntEnum):
    RoundEven = 2
    FAbs = 4
    Floor = 8
    Ceil = 9
    Exp = 27
    Sqrt = 31
    Fma = 50
    PackHalf2x16 = 58
    UnpackHalf2x16 = 62
    FindUMsb = 75
    NMax = 80


class Capability(IntEnum):
    Shader = 1
    Float16 = 9
    Float64 = 10
    Int64 = 11
    Int8 = 39
    GroupNonUniform = 61
    GroupNonUniformArithmetic = 63
    GroupNonUniformShuffle = 65
    StorageBuffer16BitAccess = 4433
    StorageBuffer8BitAccess = 4448
    SignedZeroInfNanPreserve = 4466
    RoundingModeRTE = 4467
    VulkanMemoryModel = 5345
    PhysicalStorageBufferAddresses = 5347
    DotProductInput4x8BitPacked = 6018
    DotProduct = 6019
    CooperativeMatrixKHR = 6022


class Storage(IntEnum):
    Input = 1
    Workgroup = 4
    Function = 7
    PushConstant = 9
    StorageBuffer = 12
    PhysicalStorageBuffer = 5349


class Decoration(IntEnum):
    Block = 2
    ArrayStride = 6
    BuiltIn = 11
    Aliased = 20
    NonWritable = 24
    Binding = 33
    DescriptorSet = 34
    Offset = 35
    NoContraction = 42


class BuiltIn(IntEnum):
    WorkgroupId = 26
    LocalInvocationId = 27
    SubgroupSize = 36
    NumSubgroups = 38
    SubgroupId = 40
    SubgroupLocalInvocationId = 41


class ExecutionModel(IntEnum):
    GLCompute = 5


class AddressingModel(IntEnum):
    Logical = 0
    PhysicalStorageBuffer64 = 5348


class MemoryModel(IntEnum):
    GLSL450 = 1
    Vulkan = 3


class ExecutionMode(IntEnum):
    LocalSize = 17
    RoundingModeRTE = 4462


class Scope(IntEnum):
    Device = 1
    Workgroup = 2
    Subgroup = 3
    QueueFamily = 5


class Semantics(IntEnum):
    Relaxed = 0
    AcquireRelease = 8
    UniformMemory = 64
    WorkgroupMemory = 256
    MakeAvailable = 8192
    MakeVisible = 16384


class MemoryAccess(IntEnum):
    Aligned = 2
    NonPrivatePointer = 32


class MatrixUse(IntEnum):
    A = 0
    B = 1
    Accumulator = 2


# The kinds of each instruction's operands.
OPERANDS = {
    Op.Extension: "LiteralString",
    Op.ExtInstImport: "IdResult LiteralString",
    Op.ExtInst: "IdType IdResult Id LiteralExtInstInteger Id*",
    Op.MemoryModel: "AddressingModel MemoryModel",
    Op.EntryPoint: "ExecutionModel Id LiteralString Id*",
    Op.ExecutionMode: "Id ExecutionMode",
    Op.Capability: "Capability",
    Op.TypeVoid: "IdResult",
    Op.TypeBool: "IdResult",
    Op.TypeInt: "IdResult LiteralInteger LiteralInteger",
    Op.TypeFloat: "IdResult LiteralInteger FPEncoding",
    Op.TypeVector: "IdResult Id LiteralInteger",
    Op.TypeArray: "IdResult Id Id",
    Op.TypeRuntimeArray: "IdResult Id",
    Op.TypeStruct: "IdResult Id*",
    Op.TypePointer: "IdResult Storage Id",
    Op.TypeFunction: "IdResult Id Id*",
    Op.ConstantTrue: "IdType IdResult",
    Op.ConstantFalse: "IdType IdResult",
    Op.Constant: "IdType IdResult LiteralContextDependentNumber",
    Op.Function: "IdType IdResult FunctionControl Id",
    Op.FunctionEnd: "",
    Op.Variable: "IdType IdResult Storage Id",
    Op.Load: "IdType IdResult Id MemoryAccess",
    Op.Store: "Id Id MemoryAccess",
    Op.AccessChain: "IdType IdResult Id Id*",
    Op.ArrayLength: "IdType IdResult Id LiteralInteger",
    Op.Decorate: "Id Decoration",
    Op.MemberDecorate: "Id LiteralInteger Decoration",
    Op.CompositeConstruct: "IdType IdResult Id*",
    Op.CompositeExtract: "IdType IdResult Id LiteralInteger*",
    Op.ConvertFToU: "IdType IdResult Id",
    Op.ConvertFToS: "IdType IdResult Id",
    Op.ConvertSToF: "IdType IdResult Id",
    Op.ConvertUToF: "IdType IdResult Id",
    Op.UConvert: "IdType IdResult Id",
    Op.SConvert: "IdType IdResult Id",
    Op.FConvert: "IdType IdResult Id",
    Op.ConvertUToPtr: "IdType IdResult Id",
    Op.Bitcast: "IdType IdResult Id",
    Op.IAdd: "IdType IdResult Id Id",
    Op.FAdd: "IdType IdResult Id Id",
    Op.ISub: "IdType IdResult Id Id",
    Op.FSub: "IdType IdResult Id Id",
    Op.IMul: "IdType IdResult Id Id",
    Op.FMul: "IdType IdResult Id Id",
    Op.UDiv: "IdType IdResult Id Id",
    Op.SDiv: "IdType IdResult Id Id",
    Op.FDiv: "IdType IdResult Id Id",
    Op.UMulExtended: "IdType IdResult Id Id",
    Op.IsNan: "IdType IdResult Id",
    Op.LogicalEqual: "IdType IdResult Id Id",
    Op.LogicalNotEqual: "IdType IdResult Id Id",
    Op.LogicalOr: "IdType IdResult Id Id",
    Op.LogicalAnd: "IdType IdResult Id Id",
    Op.Select: "IdType IdResult Id Id Id",
    Op.IEqual: "IdType IdResult Id Id",
    Op.INotEqual: "IdType IdResult Id Id",
    Op.ULessThan: "IdType IdResult Id Id",
    Op.SLessThan: "IdType IdResult Id Id",
    Op.ULessThanEqual: "IdType IdResult Id Id",
    Op.SLessThanEqual: "IdType IdResult Id Id",
    Op.FOrdEqual: "IdType IdResult Id Id",
    Op.FUnordNotEqual: "IdType IdResult Id Id",
    Op.FOrdLessThan: "IdType IdResult Id Id",
    Op.FOrdLessThanEqual: "IdType IdResult Id Id",
    Op.ShiftRightLogical: "IdType IdResult Id Id",
    Op.ShiftRightArithmetic: "IdType IdResult Id Id",
    Op.ShiftLeftLogical: "IdType IdResult Id Id",
    Op.BitwiseOr: "IdType IdResult Id Id",
    Op.BitwiseXor: "IdType IdResult Id Id",
    Op.BitwiseAnd: "IdType IdResult Id Id",
    Op.Not: "IdType IdResult Id",
    Op.BitCount: "IdType IdResult Id",
    Op.ControlBarrier: "IdScope IdScope IdMemorySemantics",
    Op.AtomicLoad: "IdType IdResult Id IdScope IdMemorySemantics",
    Op.AtomicCompareExchange: "IdType IdResult Id IdScope IdMemorySemantics IdMemorySemantics Id Id",
    Op.AtomicIAdd: "IdType IdResult Id IdScope IdMemorySemantics Id",
    Op.AtomicAnd: "IdType IdResult Id IdScope IdMemorySemantics Id",
    Op.AtomicOr: "IdType IdResult Id IdScope IdMemorySemantics Id",
    Op.LoopMerge: "Id Id LoopControl",
    Op.SelectionMerge: "Id SelectionControl",
    Op.Label: "IdResult",
    Op.Branch: "Id",
    Op.BranchConditional: "Id Id Id LiteralInteger*",
    Op.Switch: "Id Id PairLiteralIntegerIdRef*",
    Op.Phi: "IdType IdResult PairIdRefIdRef*",
    Op.Return: "",
    Op.GroupNonUniformElect: "IdType IdResult IdScope",
    Op.GroupNonUniformShuffleXor: "IdType IdResult IdScope Id Id",
    Op.GroupNonUniformFAdd: "IdType IdResult IdScope GroupOperation Id Id",
    Op.GroupNonUniformFMax: "IdType IdResult IdScope GroupOperation Id Id",
    Op.SDot: "IdType IdResult Id Id PackedVectorFormat",
    Op.UDot: "IdType IdResult Id Id PackedVectorFormat",
    Op.SUDot: "IdType IdResult Id Id PackedVectorFormat",
    Op.TypeCooperativeMatrixKHR: "IdResult Id IdScope Id Id Id",
    Op.CooperativeMatrixLoadKHR: "IdType IdResult Id Id Id MemoryAccess",
    Op.CooperativeMatrixStoreKHR: "Id Id Id Id MemoryAccess",
    Op.CooperativeMatrixMulAddKHR: "IdType IdResult Id Id Id CooperativeMatrixOperands",
    Op.CooperativeMatrixLengthKHR: "IdType IdResult Id",
}
