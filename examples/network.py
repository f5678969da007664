"""A small image classifier with random weights, written the way exporters leave a model."""

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

_GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
classifier (float[1, 3, 96, 96] image) => (float[1, 10] logits)
<
    int64[8] rows = {0, 0, 2, 0, 0, 0, 2, 0},
    int64[8] columns = {0, 0, 0, 2, 0, 0, 0, 2},
    int64[8] border = {0, 0, 1, 1, 0, 0, 1, 1},
    int64[8] border_and_channels = {0, 2, 1, 1, 0, 2, 1, 1},
    float half = {0.5}, float one = {1.0}, float root2 = {1.4142135}, float leak = {0.1}
>
{
    # Two reflect pads in a row, a batch norm, and a GELU in five operators.
    taller = Pad <mode = "reflect"> (image, rows)
    wider = Pad <mode = "reflect"> (taller, columns)
    conv1 = Conv (wider, kernel1)
    normal = BatchNormalization (conv1, scale, shift, mean, variance)
    scaled = Div (normal, root2)
    erf = Erf (scaled)
    gate = Add (erf, one)
    gated = Mul (normal, gate)
    gelu = Mul (gated, half)

    # A zero pad before a convolution, and a leaky ReLU as a maximum.
    bordered = Pad (gelu, border)
    conv2 = Conv <strides = [2, 2]> (bordered, kernel2)
    leaked = Mul (conv2, leak)
    leaky = Max (leaked, conv2)

    # A reflect pad over three axes, and a PReLU from two ReLUs.
    grown = Pad <mode = "reflect"> (leaky, border_and_channels)
    conv3 = Conv (grown, kernel3)
    negated = Neg (conv3)
    below = Relu (negated)
    sloped = Mul (slopes, below)
    above = Relu (conv3)
    prelu = Add (sloped, above)

    # A weight that is transposed on every run.
    pooled = GlobalAveragePool (prelu)
    features = Flatten (pooled)
    transposed = Transpose (dense)
    logits = MatMul (features, transposed)
}
"""


def build() -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """The model, and an input for it."""
    generator = np.random.default_rng(0)

    def filters(*shape: int) -> np.ndarray:
        return generator.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))

    weights = {
        "kernel1": filters(32, 3, 5, 5),
        "kernel2": filters(60, 32, 3, 3),
        "kernel3": filters(64, 64, 3, 3),
        "dense": filters(10, 64),
        "slopes": generator.uniform(-0.3, -0.1, (64, 1, 1)),
        **{name: generator.uniform(0.5, 1.5, 32) for name in ("scale", "shift", "mean", "variance")},
    }
    model = onnx.parser.parse_model(_GRAPH)
    for name, array in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(array.astype(np.float32), name))
    return model, {"image": generator.standard_normal((1, 3, 96, 96), np.float32)}
