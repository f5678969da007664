"""An ONNX node as a converter sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from tvm import relax, tirx
from tvm.ir import Expr

from relax_passes.errors import Error
from relax_passes.frontends.onnx.broadcasting import common_shape, stretched
from relax_passes.frontends.onnx.context import Context
from relax_passes.frontends.onnx.values import (
    OnnxValue,
    dtype_of_value,
    is_plain_array,
    is_symbolic,
    shape_of_value,
)
from relax_passes.ir.compute import checked_axis, compute, int64, reshaped
from relax_passes.ir.exprs import Size
from relax_passes.ir.run_time import sizes_from
from relax_passes.ir.sizes import product


@dataclass(frozen=True)
class Node:
    op_type: str
    inputs: list[OnnxValue]
    # The attributes, with the defaults of the operator's schema and with strings decoded.
    attrs: dict[str, Any]
    # The names of the outputs; "" where the model leaves one out.
    outputs: list[str]
    opset: int
    context: Context
    # Converts a subgraph, given its inputs, in the scope of this node.
    call_graph: Callable[[onnx.GraphProto, Sequence[OnnxValue]], list[OnnxValue]]

    @property
    def builder(self) -> relax.BlockBuilder:
        return self.context.builder

    def input(self, index: int) -> OnnxValue:
        return self.inputs[index] if index < len(self.inputs) else None

    def has(self, index: int) -> bool:
        return self.input(index) is not None

    def wants(self, output: int) -> bool:
        return any(self.outputs[output : output + 1])

    def tensor(self, index: int) -> Expr:
        return self.context.tensor(self.input(index))

    def optional(self, index: int) -> Expr | None:
        return self.tensor(index) if self.has(index) else None

    def scalar(self, index: int, default: float | None = None, dtype: str = "") -> Expr:
        """An input of one element, as a tensor of rank 0."""
        value = self.input(index)
        if value is None and default is not None:
            return relax.const(default, dtype or self.dtype(0))
        if isinstance(value, np.ndarray):
            return self.context.tensor(value.reshape(()))
        return reshaped(self.builder, self.tensor(index), [])

    def shape(self, index: int) -> list[Size]:
        return shape_of_value(self.input(index))

    def dtype(self, index: int) -> str:
        return dtype_of_value(self.input(index))

    def axis(self, axis: int | None = None) -> int:
        """An axis of the first input, counted from the front; by default the attribute `axis`."""
        return checked_axis(self.attrs["axis"] if axis is None else axis, len(self.shape(0)))

    def is_known(self, *indices: int) -> bool:
        """Whether each of these inputs is absent, or known at import."""
        return all(self.input(i) is None or isinstance(self.input(i), np.ndarray) for i in indices)

    def values(self, index: int, attribute: str = "") -> list[Any] | None:
        """An input that must be a constant, as a flat list. Older opsets give it as an `attribute`."""
        if attribute in self.attrs:
            return np.ravel(self.attrs[attribute]).tolist()
        value = self.input(index)
        if value is None:
            return None
        self.context.ask_for(value)
        if is_symbolic(value):
            raise Error(f"input {index} depends on a size that is not fixed; fix the input shapes")
        if not isinstance(value, np.ndarray):
            raise Error(f"input {index} is computed at run time; only a constant is supported there")
        return value.ravel().tolist()

    def value(self, index: int, default: Any = None, attribute: str = "") -> Any:
        return (self.values(index, attribute) or [default])[0]

    def sizes(
        self, index: int, attribute: str = "", signed: bool = False, specializing: bool = True
    ) -> list[Size]:
        """An input of integers that may be symbolic, or be read back from the device when the model runs."""
        value = self.input(index)
        if attribute in self.attrs or value is None:
            return self.values(index, attribute) or []
        if isinstance(value, np.ndarray):
            return value.ravel().tolist()
        count = product(self.shape(index))
        if specializing:
            self.context.ask_for(value, unless_data=isinstance(count, int))
        if not isinstance(count, int):
            raise Error(f"the length of input {index} is not fixed; fix the input shapes")
        vector = reshaped(self.builder, self.tensor(index), [count])
        # Sizes are never negative, so a signed number is the difference of two.
        halves = compute(
            self.builder,
            "sizes",
            [2 * count if signed else count],
            lambda at, source: tirx.max(int64(source(at[0] % count)) * (1 - at[0] // count * 2), 0),
            vector,
        )
        symbols = sizes_from(self.builder, halves)
        read = [symbols[i] - symbols[count + i] if signed else symbols[i] for i in range(count)]
        known = self.context.known_elements.get(value, [None] * count)
        return [late if early is None else early for early, late in zip(known, read, strict=True)]

    def broadcast(self, *indices: int) -> list[Expr]:
        """These inputs, or all, with the same names for the sizes that must agree."""
        tensors = [self.tensor(index) for index in indices or range(len(self.inputs))]
        common = common_shape(self.context, *map(shape_of_value, tensors))
        results = [stretched(self.context, tensor, common) for tensor in tensors]
        self.context.before_broadcast.update(zip(results, tensors, strict=True))
        return results

    def check_indices(self, index: int, limits: Sequence[Size], allows_negative: bool = True) -> None:
        """Check that the input `index` holds indices within `limits`.

        Several limits go with its last axis.
        """
        indices = self.input(index) if is_plain_array(self.input(index)) else self.tensor(index)
        self.context.check_indices(indices, limits, allows_negative)

    def refuse(self, *attributes: str, inputs: Sequence[int] = (), outputs_from: int | None = None) -> None:
        """Raise if the node uses one of these attributes, inputs or outputs, which the converter lacks."""
        used = [f"the attribute {name}" for name in attributes if self.attrs.get(name)]
        used += [f"input {index}" for index in inputs if self.has(index)]
        if outputs_from is not None:
            used += [f"output {i}" for i in range(outputs_from, len(self.outputs)) if self.wants(i)]
        if used:
            raise Error(f"{used[0]} is not supported; export the model without it")
