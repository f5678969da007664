"""What ONNX Runtime's quantizers write, and other weights of a few bits."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

import relax_passes as rp
from relax_passes.operators import gguf
from targets import vulkan
from tests.frontends.onnx.graphs import Graph, differences, integers, normal, run_reference

pytestmark = [pytest.mark.device, pytest.mark.one_driver]


def test_quantized_layers():
    g = Graph()
    own, result = (0.125, np.uint8(120)), (0.25, np.uint8(100))
    x = g.input(integers(0, 256, 2, 5, 5, 4, dtype="uint8"), "batch")
    g.microsoft("QLinearAveragePool", x, *own, *result, kernel_shape=[3, 3], channels_last=1)
    g.microsoft("QLinearWhere", g.input(normal(5, 4) > 0), x, *own, x, 0.5, np.uint8(9), *result)
    g.microsoft("NhwcMaxPool", x, kernel_shape=[2, 2], strides=[2, 1])
    weight = integers(-9, 9, 3, 4, 2, 2, dtype="int8")
    g.microsoft("QLinearConv", x, *own, weight, 0.0625, np.int8(0), *result, channels_last=1)
    for opset in (11, 13):
        rows = g.input(integers(100, 140, 2, 3, 4, dtype="uint8"))
        g.microsoft("QLinearSoftmax", rows, *own, 1 / 256, np.uint8(0), opset=opset, axis=1)

    tokens, weights = (
        g.input(integers(100, 140, 2, 3, 8, dtype="uint8")),
        integers(-9, 9, 8, 24, dtype="int8"),
    )
    operands = tokens, weights, normal(24), own[0], abs(normal(24)) / 9, np.int32([3, 2]), own[1]
    g.microsoft("QAttention", *operands, np.zeros(24, "int8"), num_heads=2)
    ids = g.input(integers(0, 2, 2, 3, dtype="int32"))
    tables = [integers(0, 256, *shape, dtype="uint8") for shape in [(9, 8), (4, 8), (2, 8), (8,), (8,)]]
    parameters = [*(0.01 * i for i in range(1, 6)), *(np.uint8(30 * i) for i in range(5))]
    g.microsoft("QEmbedLayerNormalization", ids, ids, *tables, None, *parameters, epsilon=1e-3, outputs=2)
    g.check()


@pytest.mark.parametrize("per_channel", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_quantized_lstm(per_channel, tmp_path):
    g = Graph(opset=14)
    weights = normal(2, 16, 6) / 2, normal(2, 16, 4) / 2, normal(2, 32)
    g.LSTM(
        g.input(normal(5, 1, 6), "steps", "batch"),
        *weights,
        hidden_size=4,
        direction="bidirectional",
        outputs=3,
    )
    model = onnx.shape_inference.infer_shapes(g.model())
    # With the full range, ONNX Runtime's own sums saturate on CPUs that lack VNNI.
    quantization.quantize_dynamic(model, tmp_path / "lstm.onnx", per_channel=per_channel, reduce_range=True)
    quantized = onnx.load(tmp_path / "lstm.onnx")
    assert [node.op_type for node in quantized.graph.node] == ["DynamicQuantizeLSTM"]
    model = vulkan.compile((tmp_path / "lstm.onnx").read_bytes())
    # On one thread, ONNX Runtime rounds the states of a whole batch by one range.
    for feeds, tolerance in ((g.feeds, 1e-5), ({"x0": normal(5, 2, 6)}, 0.02)):
        assert not list(differences(model.run(feeds), run_reference(quantized, feeds), tolerance))


def test_bytes_that_are_no_model_are_refused():
    with pytest.raises(rp.Error, match="the model is not an ONNX model"):
        vulkan.compile(b"\xff" * 9)


def test_tables_of_a_few_bits():
    g = Graph(opset=21)
    rows = g.input(np.int64([[3, -1, 0], [4, 9, -6]]), "batch")

    def gather(table, scales, zeros=None, **attributes):
        g.microsoft("GatherBlockQuantized", table, rows, scales, zeros, block_size=16, **attributes)

    gather(integers(-8, 8, 5, 35, dtype=ml_dtypes.int4), normal(5, 3))
    codes, zeros = (integers(0, 16, n, 5, dtype=ml_dtypes.uint4) for n in (20, 2))
    gather(codes, normal(2, 5, dtype="float16"), zeros, gather_axis=1, quantize_axis=0)
    gather(integers(0, 256, 5, 24, dtype="uint8"), normal(5, 3), integers(0, 256, 5, 2, dtype="uint8"))
    gather(integers(0, 256, 5, 8, dtype="uint8"), normal(5, 2), bits=2)
    gather(normal(5, 32, dtype=ml_dtypes.float8_e4m3fn), normal(1, 2))
    x = g.input(normal(3, 24))
    for kind in (0, 1):
        weights = integers(0, 256, 60, dtype="uint8"), abs(normal(8))
        g.microsoft("MatMulBnb4", x, *weights, K=24, N=5, block_size=16, quant_type=kind)
    g.check()


@pytest.mark.parametrize(
    "names", [["q4_k", "q5_0"], pytest.param(gguf.FORMATS, marks=pytest.mark.slow)], ids=["some", "all"]
)
def test_gguf_blocks(names):
    g = Graph(opset=onnx.defs.onnx_opset_version())
    for name in names:
        layout = gguf.FORMATS[name]
        packed = integers(0, 256, 6 * layout.bytes, dtype="uint8")
        g.DequantizePacked(g.input(packed), format=f"gguf:{name}", shape=[3, 2 * layout.elements])
    g.DequantizePacked(integers(0, 120, 66, dtype="uint8"), format="gguf:iq2_xxs", shape=[256])
    actual = vulkan.compile(g.model()).run(g.feeds)
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(g.model()).run(None, g.feeds)
    for (name, found), wanted in zip(actual.items(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-30, err_msg=name)


def test_a_table_whose_scales_do_not_fit_is_refused():
    g = Graph(opset=21)
    table = integers(0, 256, 5, 24, dtype="uint8")
    g.microsoft("GatherBlockQuantized", table, g.input(np.int64([1])), normal(5, 2), block_size=16)
    with pytest.raises(rp.Error, match=r"scales have the shape \[5, 2\], not \[5, 3\]"):
        vulkan.compile(g.model())
