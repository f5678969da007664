"""Random ONNX graphs, with ONNX Runtime's answers."""

import numpy as np
import onnx

from tests.frontends.onnx.graphs import run_reference, type_code
from tests.frontends.onnx.random_graphs import REFUSALS, STEPS, draw_graph
from tests.frontends.onnx.random_graphs.drawing import Draw, need
from tests.fuzz.program import MAX_ELEMENTS, Call, Program, is_tame, other_inputs, with_special_values

# ONNX leaves open what these make of NaN or an infinity, and ONNX Runtime is not consistent about it.
_LOOSE_ON_SPECIAL_VALUES = """ArgMax ArgMin TopK Hardmax MaxPool ReduceMax ReduceMin ReduceLogSumExp Clip Sign
    Mod Cast Resize ScatterElements Softmax LogSoftmax Celu Mish Softplus Gelu HardSwish HardSigmoid PRelu
    Selu Elu LayerNormalization InstanceNormalization BatchNormalization"""
_UNDEFINED_ON_NOTHING = ("ReduceMean", "GlobalAveragePool", "ArgMax", "ArgMin")
# Over an empty image, ONNX Runtime rounds their negative output size towards zero, against the standard.
_WINDOWS = ("MaxPool", "AveragePool", "Conv", "ConvTranspose")


def _whole_reduction(draw, x):
    op_type = draw.pick("Sum Mean Max Min L2 SumSquare")
    kind = {"Max": "moves", "Min": "moves", "Sum": "arithmetic"}.get(op_type, "smooth")
    total = draw.apply(f"Reduce{op_type}", x, keepdims=int(draw.chance()), kind=kind)
    if draw.chance():
        draw.apply("Sub", x, total, kind="arithmetic")


def _shared_value(draw, x):
    for _ in range(draw.between(1, 8)):
        x = draw.apply("Sub", draw.apply("Sin", x), x)


def _rounding_to_half(draw, x):
    """One product and two casts have one right answer."""
    need(x.is_exact and x.value.dtype == np.float32)
    rounded = draw.apply("Mul", x, 1.001, kind="moves")
    for dtype in ("float16", "float32"):
        rounded = draw.apply("Cast", rounded, to=type_code(dtype), kind="jumps")
    error = draw.apply("Sub", rounded, x, kind="moves")
    del draw.tensors[-4:]
    draw.apply("Mul", error, 1024.0, kind="moves")


def _wide_layer(draw, x):
    """Deep enough for every precision to narrow it."""
    need(x.value.ndim and x.value.dtype == np.float32)
    depth = draw.pick([32, 40, 64, 96])
    hidden = draw.apply("MatMul", x, draw.weight([x.value.shape[-1], depth]) / 4)
    draw.apply("MatMul", draw.apply("Tanh", hidden), draw.weight([depth, draw.pick([1, 5, 32])]) / 4)


def _attention(draw, x):
    need(x.value.ndim in (3, 4) and x.value.dtype == np.float32)
    *batch, queries, width = x.value.shape
    keys = draw.between(1, 9)
    k, v = draw.input([*batch, width, keys], "float32"), draw.input([*batch, keys, 4], "float32")
    scores = draw.apply("Mul", draw.apply("MatMul", x, k), 0.125)
    hidden = len(draw.tensors) - 2
    if draw.chance():
        scores = draw.apply("Where", np.arange(keys) <= draw.between(0, keys), scores, -3e38, bounded=False)
    draw.apply("MatMul", draw.apply("Softmax", scores), v)
    del draw.tensors[hidden:-1]


_STEPS = [*STEPS, *[_whole_reduction, _wide_layer] * 2, _shared_value, _rounding_to_half, _attention]


def draw_program(seed, precision):
    draw = Draw(seed, symbolic_share=0.5, is_quantized=precision.weight_bits is not None)
    model, inputs = draw_graph(draw, _STEPS)
    is_exact = {tensor.name: tensor.is_exact for tensor in draw.tensors}
    symbols = {v.name: [d.dim_param or None for d in v.type.tensor_type.shape.dim] for v in model.graph.input}
    trials = list(other_inputs(draw.rng, inputs, symbols))
    if not {node.op_type for node in model.graph.node} & set(_LOOSE_ON_SPECIAL_VALUES.split()):
        trials.append(("special values", with_special_values(draw.rng, inputs)))
    everything = draw.graph.model(also=is_exact)

    def call(about, given):
        """None unless the values on the way are as tame as those that the graph was drawn with."""
        try:
            values = None if _is_too_large(everything, given) else run_reference(everything, given)
        except REFUSALS:
            return None
        if not values or (
            given is not inputs and not all(is_tame(x, is_exact.get(n)) for n, x in values.items())
        ):
            return None
        shapes = {name: array.shape for name, array in (given | values).items()}
        sizes = {name: array.size for name, array in (given | values).items()}
        if any(
            node.op_type in _UNDEFINED_ON_NOTHING and sizes.get(node.input[0]) == 0
            for node in model.graph.node
        ):
            return None
        if any(
            0 in shapes.get(node.input[0], ())[2:] for node in model.graph.node if node.op_type in _WINDOWS
        ):
            return None
        return Call(about, given, [(values[o.name], is_exact.get(o.name)) for o in model.graph.output])

    def build(compile):
        compiled = compile(model)
        return lambda given: list(compiled.run(given).values())

    calls = filter(None, (call(*trial) for trial in [("its own inputs", inputs), *trials]))
    return Program(onnx.printer.to_text(model.graph), build, list(calls), has_halves=False)


def _is_too_large(model, inputs):
    sized = onnx.ModelProto.FromString(model.SerializeToString())
    for value in sized.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, inputs[value.name].shape, strict=True):
            dim.dim_value = size
    graph = onnx.shape_inference.infer_shapes(sized).graph
    shapes = ([d.dim_value for d in v.type.tensor_type.shape.dim] for v in (*graph.value_info, *graph.output))
    return any(np.prod(shape, dtype=float) > MAX_ELEMENTS for shape in shapes)
