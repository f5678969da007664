"""The Relax function being built: its weights, its run-time checks, and what its tensors depend on."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any, TypeVar, cast

import numpy as np
import onnx
import tvm
import tvm_ffi
from tvm import relax, tirx
from tvm.ir import Expr, Var

from relax_passes.errors import Error
from relax_passes.frontends import NeedsShapes, NeedsValues
from relax_passes.frontends.building import DTYPES, MAX_CONSTANT_SIZE
from relax_passes.frontends.onnx.values import (
    OnnxValue,
    check_size,
    checked_tensor,
    dtype_of_value,
    identifier,
    is_symbolic,
    size_array,
)
from relax_passes.ir.compute import Indices, Scalar, compute, dtype, emitted, int64, picked, sizes
from relax_passes.ir.exprs import Size, same_shape, same_size, shape_of
from relax_passes.ir.run_time import assume, require
from relax_passes.ir.sizes import is_always, is_fixed, product, ravel, simplified
from relax_passes.operators.bounds import check_indices
from relax_passes.operators.random_numbers import RandomStream

_Made = TypeVar("_Made")
_MAX_INDEX_LIST_SIZE = 64  # lists of axes and sizes stay constants up to this, since converters read them


class NeedsBranches(Exception):
    """A condition is known only at run time, so the function cannot be one dataflow block."""


class RanksDiffer(Exception):
    """The branches of an `If` give results of different ranks."""


class Sizing(Enum):
    """How the inputs' axes got their symbols."""

    # No two share one, unless the user said so.
    DISTINCT_NAMES = auto()
    # Some share one only because the model gives them one name.
    SHARED_NAMES = auto()
    # Each has its own, and any symbolic size broadcasts where it turns out to be 1.
    LOOSE = auto()


class Context:
    def __init__(self, inputs: Mapping[str, Var], allows_branches: bool, sizing: Sizing) -> None:
        self.builder = relax.BlockBuilder()
        self.allows_branches = allows_branches
        self.is_loose = sizing is Sizing.LOOSE
        self._shares_names = sizing is Sizing.SHARED_NAMES
        # For each size that broadcasting has given, the sizes that it chooses among.
        self.broadcast_sizes: dict[tvm_ffi.StructuralKey, list[Size]] = {}
        self.random = RandomStream(self.builder)
        # The node that is being converted, as messages name it.
        self.subject = ""
        # The bool scalars that must hold for that node to run in the model's own terms.
        self._conditions: list[Expr] = []
        self.weights: dict[int, tuple[np.ndarray, Var]] = {}  # by the array's id
        # The elements that are known at import, of short vectors that are finished at run time.
        self.known_elements: dict[Expr, list[Size | None]] = {}
        # For each operand that was broadcast or given other names for its sizes, the model's own tensor.
        self.before_broadcast: dict[Expr, Expr] = {}
        self._shared: dict[tvm_ffi.StructuralKey, Any] = {}
        self._stored: dict[int, tuple[np.ndarray, str]] = {}  # the file's own tensors and their names
        self._inputs = inputs
        # For the tensors that are computed from small inputs alone, those inputs.
        self._sources = {var: frozenset([name]) for name, var in inputs.items() if _is_small(var)}

    def shared(self, key: Sequence[Any], make: Callable[[], _Made]) -> _Made:
        """What `make` emits, once for all nodes that give this key, as the layers of a decoder do."""
        # Later nodes cannot see into a branch or a loop.
        if self._conditions:
            return make()
        if (structural := tvm_ffi.StructuralKey(list(key))) not in self._shared:
            self._shared[structural] = make()
        return cast(_Made, self._shared[structural])

    def store(self, tensor: onnx.TensorProto, name: str, array: np.ndarray | None = None) -> np.ndarray:
        if onnx.external_data_helper.uses_external_data(tensor):
            raise Error(f"the data of '{name}' is in another file that was not loaded; pass the model's path")
        if tensor.data_type == onnx.TensorProto.STRING:
            raise Error(f"the tensor '{name}' holds strings; only numeric tensors are supported")
        check_size(list(tensor.dims), "uint8", f"the tensor '{name}'")
        try:
            array = onnx.numpy_helper.to_array(tensor) if array is None else array
        except (ValueError, TypeError, KeyError) as error:
            raise Error(
                f"the tensor '{name}' is damaged ({error}). Export or download the model again."
            ) from error
        self._stored[id(array)] = (array, name)
        return array

    def is_foldable(self, value: OnnxValue) -> bool:
        """Whether the importer may compute with the value.

        Work on weights is left to `LiftTransformParams`, which knows what should stay compact.
        """
        if not isinstance(value, np.ndarray):
            return value is None
        is_index_or_mask = value.dtype in (np.int64, np.bool_)
        return id(value) not in self._stored or value.size <= MAX_CONSTANT_SIZE or is_index_or_mask

    def tensor(self, value: OnnxValue) -> Expr:
        if not isinstance(value, np.ndarray):
            return emitted(self.builder, checked_tensor(value))
        if is_symbolic(value):
            return self._symbolic_tensor(value)
        if value.dtype.name not in DTYPES:
            raise Error(f"tensors of type {value.dtype.name} are not supported here")
        is_index_list = value.dtype == np.int64 and value.ndim == 1
        if value.size <= (_MAX_INDEX_LIST_SIZE if is_index_list else MAX_CONSTANT_SIZE):
            return relax.const(value, value.dtype.name)
        if id(value) not in self.weights:
            name = self._stored[id(value)][1] if id(value) in self._stored else f"folded{len(self.weights)}"
            var = Var(identifier(name), relax.TensorType(value.shape, value.dtype.name))
            self.weights[id(value)] = (value, var)
        return self.weights[id(value)][1]

    def _symbolic_tensor(self, array: np.ndarray) -> Expr:
        def element(at: Indices) -> Scalar:
            size = picked([int64(item) for item in array.flat], int64(ravel(at, array.shape)))
            return size.astype(dtype_of_value(array))

        return compute(self.builder, "sizes", array.shape, element)

    def bind(self, value: OnnxValue, name: str) -> OnnxValue:
        """Gives a result its name in the model, and a symbol for each size that Relax cannot infer."""
        if not isinstance(value, Expr):
            return value
        if isinstance(value, tvm.ir.GenericConst):
            return value.value.numpy()
        if isinstance(value, relax.ShapeExpr):
            return size_array(list(value.values))
        name = identifier(name)
        tensor = value if isinstance(value, Var) else self.builder.emit(value, name)
        ty = tensor.ty
        if not isinstance(ty, relax.TensorType) or ty.ndim < 0:
            raise Error("the rank or the type of its result is known only at run time; fix the input shapes")
        if shape_of(ty) is None:
            symbols = [Var(f"{name}_{axis}", "int64") for axis in range(ty.ndim)]
            tensor = self.builder.match_cast(tensor, relax.TensorType(symbols, ty.dtype), name)
        check_size(sizes(tensor), dtype(tensor), "its result")
        return tensor

    def require_zero(self, amounts: Sequence[Size], complaint: str) -> None:
        """Require that the amounts are zero: now if that can be decided, and otherwise at run time."""
        amounts = [simplified(amount) for amount in amounts]
        if any(is_always(amount > 0) or is_always(amount < 0) for amount in amounts):
            raise Error(complaint)
        if unknown := [int64(amount).equal(0) for amount in amounts if not is_fixed(amount)]:
            self.require(tirx.all(*unknown), complaint)

    def require(self, condition: Expr, complaint: str) -> None:
        """Require at run time that a condition on sizes holds."""
        if not is_always(condition):
            message = (
                f"The node {self.subject} cannot take these inputs: {_plain(complaint)}. Change their shapes."
            )
            require(self.builder, condition, message)

    def assume(self, condition: Expr, a: Size, b: Size) -> None:
        """Check at run time a condition under which neither size needs to broadcast."""
        assume(self.builder, condition, _plain(f"The node {self.subject} meets the sizes {a} and {b}."))

    @contextmanager
    def only_if(self, *conditions: Expr) -> Iterator[None]:
        """For the nodes of a branch, or of a loop that may never run."""
        outer = self._conditions
        self._conditions = [*outer, *conditions]
        try:
            yield
        finally:
            self._conditions = outer

    def check_indices(
        self, indices: Expr | np.ndarray, limits: Sequence[Size], allows_negative: bool
    ) -> None:
        subject = f"the node {self.subject}"
        check_indices(self.builder, subject, indices, limits, allows_negative, self._conditions)

    def conformed(self, tensor: Expr, shape: Sequence[Size]) -> Expr:
        """`tensor` under other names for its sizes, since Relax cannot tell that `min(n, 512)` is `n`."""
        if same_shape(sizes(tensor), shape):
            return tensor
        self.require_shape(tensor, shape)
        return compute(self.builder, "same_sizes", shape, lambda at, source: source(*at), tensor)

    def require_shape(self, tensor: Expr, shape: Sequence[Size]) -> None:
        own = sizes(tensor)
        complaint = f"an operand has the shape {own}, where {list(shape)} is needed"
        if len(own) != len(shape):
            raise Error(complaint)
        # A match_cast of the tensor would say `n = min(n, 512)`, on which TVM recurses forever.
        for a, b in zip(own, shape, strict=True):
            cut = limit_between(a, b)
            if self._shares_names and not is_fixed(a, b) and (is_always(a > b) or is_always(a < b)):
                # The sizes may yet fit where one name stands for two, so only the run can refuse them.
                self.require(int64(a).equal(int64(b)), complaint)
            else:
                self.require_zero([a - b], f"{cut[0]} must be at most {cut[1]}" if cut else complaint)

    def record_sources(self, operands: Iterable[OnnxValue], results: Iterable[OnnxValue]) -> None:
        names: set[str] = set()
        for operand in operands:
            if isinstance(operand, Expr) and operand in self._sources:
                names |= self._sources[operand]
            elif is_symbolic(operand) or not self.is_foldable(operand):
                return
        for result in results:
            if names and isinstance(result, Expr):
                self._sources.setdefault(result, frozenset(names))

    def ask_for(self, value: OnnxValue, unless_data: bool = False) -> None:
        """Raises `NeedsValues` if fixing some small inputs would make `value` a constant.

        Floats and vectors of any length are probably data, which changes with every call.
        """
        names = sorted(self._sources.get(value, ())) if isinstance(value, Expr) else []
        inputs = [self._inputs[name] for name in names]
        is_data = any("float" in dtype(var) or not is_fixed(*sizes(var)) for var in inputs)
        if names and not (unless_data and is_data):
            raise NeedsValues(names)

    def ask_for_shapes(self) -> None:
        """Raises `NeedsShapes` if an input has a symbolic size."""
        if names := [name for name, var in self._inputs.items() if not is_fixed(*sizes(var))]:
            raise NeedsShapes(names)


def _plain(text: str) -> str:
    """The text without the prefix with which TVM prints its functions of sizes."""
    return re.sub(r"\bT\.(int64\((\d+)\))?", lambda found: found[2] or "", text)


def limit_between(a: Size, b: Size) -> tuple[Size, Size] | None:
    """The whole size and the limit, if one size is the other cut to a table's length, as for positions."""
    for cut, whole in ((a, b), (b, a)):
        if isinstance(cut, tirx.Min):
            for size, limit in ((cut.a, cut.b), (cut.b, cut.a)):
                if same_size(size, whole):
                    return whole, simplified(limit)
    return None


def _is_small(var: Var) -> bool:
    shape = sizes(var)
    if len(shape) > 1:
        return is_always(product(shape) <= 1)
    return not is_always(product(shape) > _MAX_INDEX_LIST_SIZE)
