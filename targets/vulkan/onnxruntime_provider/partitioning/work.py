"""Estimates the work that a piece takes off the CPU, before it is compiled."""

from __future__ import annotations

import math

import tvm
import tvm_ffi
from tvm import relax, tirx

from relax_passes.frontends import Imported
from relax_passes.ir.exprs import op_name, shape_of
from relax_passes.ir.search import find_all
from targets.vulkan.compiler.kernels.scenario import SizeHints
from targets.vulkan.onnxruntime_provider.partitioning.value_types import input_parameters, output_types

# These only give a tensor another shape, which is free on the CPU too.
_VIEWS = {"reshape", "expand_dims", "squeeze", "flatten", "shape_of"}


def net_work(imported: Imported, hints: SizeHints) -> int:
    """The operations of one call at typical sizes, less one for each byte that is copied in or out."""
    calls = find_all(imported.module["main"].body, tvm.ir.Call)
    operations = sum(_operations(imported.module, call, hints) for call in calls)
    ports = [*(variable.ty for variable in input_parameters(imported)), *output_types(imported)]
    copied = sum(_elements(ty, hints) * tvm.DataType(str(ty.dtype)).itemsize for ty in ports)
    return max(0, operations - copied)


def _operations(mod: tvm.IRModule, call: tvm.ir.Call, hints: SizeHints) -> int:
    name = op_name(call)
    if not name or name in _VIEWS:
        return 0
    if name == "call_tir":
        return _stores(mod[call.args[0]].body, hints)
    result = _elements(call.ty, hints)
    operands = [_sizes(argument.ty, hints) for argument in call.args]
    if name == "matmul":
        return 2 * result * math.prod(operands[0][-1:])
    if name.startswith("nn.conv"):
        # A transposed convolution applies its filters once for each element of its input.
        positions = math.prod(operands[0]) if name.endswith("transpose") else result
        return 2 * positions * math.prod(operands[1][1:])
    if name.startswith("nn.attention"):
        return 4 * result * math.prod(operands[1][1:2])
    is_lookup = "take" in name or "gather" in name or "slice" in name
    return result if is_lookup else max([result, *map(math.prod, operands)])


def _stores(body: tirx.Stmt, hints: SizeHints) -> int:
    """How often the innermost statements of a loop nest run."""
    total = 0

    def visit(statement: tirx.Stmt) -> tvm_ffi.WalkResult:
        nonlocal total
        is_loop = isinstance(statement, tirx.For)
        total += hints.of(statement.extent) * _stores(statement.body, hints) if is_loop else 1
        return tvm_ffi.WalkResult.SKIP

    tvm_ffi.structural_walk(body, ((tirx.For, tirx.BufferStore), visit), order="pre")
    return total


def _sizes(ty: tvm.ir.Type, hints: SizeHints) -> list[int]:
    return [hints.of(size) for size in shape_of(ty) or ()]


def _elements(ty: tvm.ir.Type, hints: SizeHints) -> int:
    if isinstance(ty, relax.TupleType):
        return sum(_elements(field, hints) for field in ty.fields)
    return math.prod(_sizes(ty, hints))
