"""The types of a graph's values. A value passes between ONNX Runtime and us only with a dtype and a rank."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import onnx
from tvm import relax

from relax_passes.frontends import Imported
from relax_passes.frontends.building import DTYPES
from relax_passes.frontends.onnx.inputs import input_variables
from relax_passes.ir.exprs import shape_of
from targets.vulkan.compiler.kernels.scenario import SizeHints
from targets.vulkan.errors import InputError
from targets.vulkan.onnxruntime_provider.partitioning.graph import Graph, Piece
from targets.vulkan.plan.request import Request

_ELEMENT_TYPES = {
    onnx.helper.tensor_dtype_to_np_dtype(code).name: code for code in onnx.helper.get_all_tensor_dtypes()
}
_SUPPORTED = {_ELEMENT_TYPES[name] for name in DTYPES}
_UNKNOWN = onnx.TypeProto()
# These keep their input's shape, but have no inference. The value is their dtype, if that is not the input's.
_KEEP_SHAPE = {"Imputer": None, "Normalizer": onnx.TensorProto.FLOAT, "Scaler": onnx.TensorProto.FLOAT}


def input_parameters(imported: Imported) -> list[relax.Var]:
    return list(imported.module["main"].params)[: len(imported.input_names)]


def output_types(imported: Imported) -> list[relax.TensorType]:
    # The function's own type has lost each shape that depends on data.
    ty = imported.module["main"].body.body.ty
    return (list(ty.fields) if isinstance(ty, relax.TupleType) else [ty])[: len(imported.output_names)]


class ValueTypes:
    """What ONNX infers from the inputs, and from what has been learned of the nodes that are placed.

    The types that a model declares inside may be stale, so they are the last resort.
    """

    def __init__(self, graph: Graph, request: Request) -> None:
        self._graph = graph
        source = graph.model.graph
        self._declared = {value.name: value.type for value in (*source.value_info, *source.output)}
        self._learned = {value.name: value.type for value in source.input}
        for sparse in source.sparse_initializer:
            dense = onnx.helper.make_tensor_type_proto(sparse.values.data_type, sparse.dims)
            self._learned[sparse.values.name] = dense
        self._inferred: dict[str, onnx.TypeProto] | None = None
        self._size_names: dict[str, str] = {}
        shapes = request.shapes or {}
        numeric = [
            value
            for value in source.input
            if value.name in shapes or (_is_supported(value.type) and _is_complete(value.type))
        ]
        for name, variable in input_variables(onnx.GraphProto(input=numeric), shapes).items():
            self._learned[name] = self._converted(variable.ty)
        symbols = list(self.symbols(self._learned))
        if unknown := [name for name in request.typical if name not in symbols]:
            raise InputError(
                f"`typical` names {unknown[0]!r}, which is no symbolic size of an input. "
                f"Those are: {', '.join(symbols) or 'none'}."
            )
        self.typical = dict(request.typical)

    def __getitem__(self, name: str) -> onnx.TypeProto:
        if name in self._learned:
            return self._learned[name]
        if self._inferred is None:
            self._inferred = self._infer()
        return self._inferred.get(name, _UNKNOWN)

    def symbols(self, names: Iterable[str]) -> dict[str, None]:
        dims = (dim for name in names for dim in self[name].tensor_type.shape.dim)
        return dict.fromkeys(dim.dim_param for dim in dims if dim.dim_param)

    def may_pass(self, name: str) -> bool:
        """Whether nothing that is known of the value's type keeps it from passing."""
        return _is_supported(self[name]) or not _has_kind(self[name])

    def obstacle(self, name: str) -> str | None:
        """Why the value cannot be a partition's input, if it cannot."""
        if not self.may_pass(name):
            return f"'{name}' is {_described(self[name])}, which no partition takes or gives."
        if not _is_complete(self[name]):
            return f"the type or the rank of '{name}' is not known. Declare both in the model's value_info."
        return None

    def has_new_fixed_size(self, name: str, ty: relax.TensorType) -> bool:
        """Whether `ty` fixes a size that is neither known nor declared to be fixed."""
        known = _fixed_sizes(self[name]) | _fixed_sizes(self._declared.get(name, _UNKNOWN))
        return bool(_fixed_sizes(self._converted(ty)) - known)

    def learn(self, name: str, ty: relax.TensorType, loose: relax.TensorType, hints: SizeHints) -> None:
        """Take a type from our importer, which knows more of shapes than ONNX's inference does.

        A size stays fixed only if it is so in the loose plan too, where `n - n` need not be 0.
        """
        self._learned[name], self._inferred = self._converted(ty), None
        dims = self[name].tensor_type.shape.dim
        for axis, _ in _fixed_sizes(self[name]) - _fixed_sizes(self._converted(loose)):
            dims[axis].dim_param = self._size_name(f"{name}[{axis}]")
        for dim, size in zip(dims, shape_of(ty) or (), strict=False):
            if dim.dim_param:
                self.typical.setdefault(dim.dim_param, max(1, hints.of(size)))

    def complete(self, index: int) -> None:
        """Find the types that ONNX does not infer for the outputs of a node on the CPU."""
        lacking = [name for name in self._graph.writes[index] if not _is_complete(self[name])]
        found = {name: self._declared.get(name, _UNKNOWN) for name in lacking}
        node = self._graph.nodes[index]
        if lacking and node.input and node.domain == "ai.onnx.ml" and node.op_type in _KEEP_SHAPE:
            own = copy.deepcopy(self[node.input[0]])
            own.tensor_type.elem_type = _KEEP_SHAPE[node.op_type] or own.tensor_type.elem_type
            found |= {lacking[0]: own} if _is_complete(own) else {}
        elif node.domain and not all(map(_is_complete, found.values())):
            piece = self._graph.piece([index], lacking)
            found = self._ask_onnxruntime(piece) | {n: ty for n, ty in found.items() if _is_complete(ty)}
        if complete := {name: ty for name, ty in found.items() if _is_complete(ty)}:
            self._learned |= complete
            self._inferred = None

    def _infer(self) -> dict[str, onnx.TypeProto]:
        graph = self._graph
        model = graph.submodel(graph.piece(range(len(graph.nodes)), []), self._learned)
        model.graph.value_info.extend(
            onnx.ValueInfoProto(name=name, type=ty)
            for name, ty in self._learned.items()
            if name in graph.producers
        )
        with suppress(
            onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, ValueError
        ):
            model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        stored = {
            n: onnx.helper.make_tensor_type_proto(t.data_type, t.dims) for n, t in graph.constants.items()
        }
        return stored | {value.name: value.type for value in model.graph.value_info}

    def _ask_onnxruntime(self, piece: Piece) -> dict[str, onnx.TypeProto]:
        """The types of a piece's outputs, if ONNX Runtime is installed and knows its operators."""
        model = self._graph.submodel(piece, {name: self[name] for name in piece.inputs})
        for position in reversed(range(len(model.graph.initializer))):
            if (tensor := model.graph.initializer[position]).external_data:
                model.graph.input.add(name=tensor.name, type=self[tensor.name])
                del model.graph.initializer[position]
        # Its exceptions have no common base.
        with suppress(Exception):
            import onnxruntime  # noqa: PLC0415

            options = onnxruntime.SessionOptions()
            options.log_severity_level, options.intra_op_num_threads = 4, 1
            session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"]
            )
            # It gives no sizes for a scalar, and also where the rank is unknown.
            return {
                output.name: onnx.helper.make_tensor_type_proto(
                    onnx.TensorProto.DataType.Value(output.type[len("tensor(") : -1].upper()), output.shape
                )
                for output in session.get_outputs()
                if output.type.startswith("tensor(") and output.shape
            }
        return {}

    def _converted(self, ty: relax.TensorType) -> onnx.TypeProto:
        sizes = shape_of(ty)
        shape = [None] * ty.ndim if sizes is None else list(map(self._dimension, sizes))
        return onnx.helper.make_tensor_type_proto(_ELEMENT_TYPES[str(ty.dtype)], shape)

    def _dimension(self, size: Any) -> int | str:
        if isinstance(size, int):
            return size
        if isinstance(size, relax.Var):
            return size.name
        return self._size_name(str(size))

    def _size_name(self, formula: str) -> str:
        return self._size_names.setdefault(formula, f"derived_size_{len(self._size_names)}")


def _fixed_sizes(ty: onnx.TypeProto) -> set[tuple[int, int]]:
    """Each axis whose size is fixed, with that size."""
    dims = enumerate(ty.tensor_type.shape.dim)
    return {(axis, dim.dim_value) for axis, dim in dims if dim.HasField("dim_value")}


def _has_kind(ty: onnx.TypeProto) -> bool:
    return ty.WhichOneof("value") not in (None, "tensor_type") or bool(ty.tensor_type.elem_type)


def _is_supported(ty: onnx.TypeProto) -> bool:
    return ty.tensor_type.elem_type in _SUPPORTED


def _is_complete(ty: onnx.TypeProto) -> bool:
    return _has_kind(ty) and (not ty.HasField("tensor_type") or ty.tensor_type.HasField("shape"))


def _described(ty: onnx.TypeProto) -> str:
    if not ty.HasField("tensor_type"):
        return f"of the kind {str(ty.WhichOneof('value')).removesuffix('_type')}"
    names = {code: name.lower() for name, code in onnx.TensorProto.DataType.items()}
    return f"a tensor of {names.get(ty.tensor_type.elem_type, 'an unknown type')}"
