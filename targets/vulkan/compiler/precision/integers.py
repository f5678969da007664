"""Turns products of quantized tensors into products of their 8-bit values, summed in int32.

    Σ (a - za)(b - zb)  =  Σ ab  -  za Σ b  -  zb (Σ a - za K)

The corrections and the scales are elementwise, so they fuse into the kernel's store, as requantizing does.
`Σ b` depends on the weights alone. Both forms of operand come from `relax_passes.operators.quantization`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import tvm
from tvm import relax, te, tirx
from tvm.relax import op

from relax_passes.ir.compute import is_inside
from relax_passes.ir.exprs import is_one, shape_of
from relax_passes.ir.rewrite import Graph, Node, function_pass
from targets.vulkan.compiler.graph.products import is_product, product_like


@dataclass(frozen=True)
class _Quantized:
    """`(values - zero_point) * scale`. Both broadcast against the values."""

    values: relax.Expr
    zero_point: relax.Expr | None = None
    scale: relax.Expr | None = None

    def varies_along(self) -> set[int]:
        """The axes, counted from the end, along which the scale or the zero point changes."""
        shapes = [shape_of(part.ty) or [] for part in (self.zero_point, self.scale) if part is not None]
        return {axis for shape in shapes for axis in range(-len(shape), 0) if not is_one(shape[axis])}


def IntegerProducts() -> tvm.transform.Pass:
    def edit(_name: str, graph: Graph) -> None:
        for node in list(graph.body.nodes()):
            if not is_product(node) or node.op.endswith("transpose") or node.is_removed:
                continue
            a, b = (_quantized(graph, node, operand) for operand in node.operands)
            if a and b and (product := _Product(graph, node, a, b)).is_supported():
                graph.replace(node, product.result())

    return function_pass("IntegerProducts", edit)


def _quantized(graph: Graph, place: Node, node: Node) -> _Quantized | None:
    if node.block is not place.block or node.shape is None:
        return None
    if node.op == "permute_dims" and (inner := _quantized(graph, place, node.operands[0])):

        def permuted(part: relax.Expr | None) -> relax.Expr | None:
            if part is None or part.ty.ndim == 0:
                return part
            whole = op.reshape(part, [1] * (node.ndim - part.ty.ndim) + (shape_of(part.ty) or []))
            return graph.bind_before(place, op.permute_dims(whole, node.attrs.axes))

        return _Quantized(*map(permuted, (inner.values, inner.zero_point, inner.scale)))
    shape = node.shape
    scale = None
    zero_point = None
    if node.op == "multiply" and node.dtype == "float32" and node.operands[0].op == "astype":
        node, scale = node.operands[0].operands[0], node.operands[1].expr
    if node.op == "subtract":
        node, zero_point = node.operands[0], node.operands[1].expr
    if node.op != "astype" or node.dtype != "int32" or node.operands[0].dtype not in ("int8", "uint8"):
        return None
    if str(node.shape) != str(shape) or (zero_point is not None and not _is_widened(graph, zero_point, node)):
        return None
    return _Quantized(node.operands[0].expr, zero_point, scale)


def _is_widened(graph: Graph, zero_point: relax.Expr, values: Node) -> bool:
    """Whether the zero point fits the values' own type, as it must to serve as their padding."""
    source, dtype = graph.node_of(zero_point), values.operands[0].dtype
    if (known := source.constant()) is not None:
        return bool(np.array_equal(known, known.astype(dtype)))
    return source.op == "astype" and source.operands[0].dtype == dtype


class _Product:
    def __init__(self, graph: Graph, node: Node, a: _Quantized, b: _Quantized) -> None:
        self._graph, self._node, self._a, self._b = graph, node, a, b
        self._weight_shape = shape = shape_of(b.values.ty) or []
        self._is_matmul = node.op == "matmul"
        if self._is_matmul:
            self._columns = len(shape) - 1
            self._summed = [len(shape) - 2]
        else:
            self._columns = node.attrs.kernel_layout.index("O")
            self._summed = [axis for axis in range(len(shape)) if axis != self._columns]

    def is_supported(self) -> bool:
        a, b, shape = self._a, self._b, self._weight_shape
        if min(len(shape), a.values.ty.ndim) < 2 or self._node.dtype not in ("int32", "float32"):
            return False
        if a.varies_along() or b.varies_along() - {self._columns - len(shape)}:
            return False
        if not self._is_matmul:
            attrs = self._node.attrs
            if not (attrs.data_layout + attrs.kernel_layout + attrs.out_layout).isalpha():
                return False
            if b.zero_point is not None and int(attrs.groups) not in (1, shape[self._columns]):
                return False
        return b.zero_point is None or all(isinstance(shape[axis], int) for axis in self._summed)

    def result(self) -> relax.Expr:
        a = self._a
        b = self._b
        bind = partial(self._graph.bind_before, self._node)
        data, changed = a.values, {}
        if not self._is_matmul and a.zero_point is not None and any(self._node.attrs.padding):
            data = bind(self._padded())
            changed = {"padding": [0] * len(self._node.attrs.padding)}
        accumulators = product_like(self._node.value, data, b.values, "int32", **changed)
        if a.zero_point is not None:
            column_sums = bind(op.sum(op.astype(b.values, "int32"), self._summed, keepdims=True))
            accumulators = op.subtract(
                accumulators, op.multiply(self._by_column(column_sums), _scalar(a.zero_point))
            )
        if b.zero_point is not None:
            row_sums = product_like(self._node.value, data, self._ones(), "int32", **changed)
            if a.zero_point is not None:
                k_size = relax.const(math.prod(self._weight_shape[axis] for axis in self._summed), "int32")
                row_sums = op.subtract(row_sums, op.multiply(_scalar(a.zero_point), k_size))
            accumulators = op.subtract(accumulators, op.multiply(row_sums, self._by_column(b.zero_point)))
        if a.scale is None or b.scale is None:
            return accumulators
        scale = op.multiply(self._by_column(b.scale), _scalar(a.scale))
        return op.multiply(op.astype(accumulators, "float32"), scale)

    def _by_column(self, value: relax.Expr) -> relax.Expr:
        """Reshape a value that broadcasts against the weight, so that it broadcasts against the result."""
        if self._is_matmul:
            return value
        columns = math.prod(shape_of(value.ty) or [])
        return op.reshape(value, [columns if axis == "C" else 1 for axis in self._node.attrs.out_layout])

    def _ones(self) -> relax.Expr:
        shape = self._weight_shape
        if self._is_matmul:
            return relax.const(np.ones([shape[-2], 1], "int8"))
        sizes = [int(self._node.attrs.groups) if axis == self._columns else n for axis, n in enumerate(shape)]
        return relax.const(np.ones(sizes, "int8"))

    def _padded(self) -> relax.Expr:
        """The input with the convolution's padding applied.

        The real number zero is quantized as the zero point.
        """
        layout, widths = self._node.attrs.data_layout, [int(width) for width in self._node.attrs.padding]
        spatial = [layout.index(letter) for letter in "DHW" if letter in layout]
        before, after = (dict(zip(spatial, side, strict=False)) for side in (widths, widths[len(spatial) :]))

        def pad(data: te.Tensor, zero_point: te.Tensor) -> te.Tensor:
            def element(*at: tirx.Var) -> tvm.ir.Expr:
                source = [i - before.get(axis, 0) for axis, i in enumerate(at)]
                inside = is_inside([source[axis] for axis in spatial], [data.shape[axis] for axis in spatial])
                return tirx.if_then_else(inside, data(*source), zero_point())

            shape = [size + before.get(axis, 0) + after.get(axis, 0) for axis, size in enumerate(data.shape)]
            return te.compute(shape, element, name="pad")

        values = self._a.values
        padding = self._graph.bind_before(self._node, op.astype(_scalar(self._a.zero_point), values.ty.dtype))
        return self._graph.builder.call_te(pad, values, padding)


def _scalar(value: relax.Expr) -> relax.Expr:
    return op.reshape(value, []) if value.ty.ndim else value
