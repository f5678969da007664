"""ONNX Runtime's own operators, and quantized ones."""

import numpy as np
import pytest

from targets import vulkan
from tests.frontends.onnx.graphs import Graph, differences, integers, normal, run_reference

pytestmark = [pytest.mark.device, pytest.mark.one_driver]


def test_fused_layers():
    g = Graph(opset=14)
    ids = g.input(integers(0, 9, 2, 5, dtype="int32"), "batch", "tokens")
    flags = g.input(integers(0, 2, 2, 5, dtype="int32"), "batch", "tokens")
    scale, shift, bias = (normal(8, seed=seed) for seed in range(3))
    tables = normal(9, 8), normal(7, 8), normal(2, 8)
    x, _ = g.microsoft("EmbedLayerNormalization", ids, flags, *tables, scale, shift, outputs=2)
    skip = g.microsoft("FastGelu", g.microsoft("BiasGelu", x, bias), bias)
    normed = g.microsoft("SkipLayerNormalization", x, skip, scale, shift, bias, epsilon=1e-3)
    g.microsoft(
        "SkipSimplifiedLayerNormalization", normed, g.microsoft("QuickGelu", x), scale, bias, epsilon=1e-3
    )
    g.SimplifiedLayerNormalization(
        g.LayerNormalization(g.microsoft("Gelu", x), scale), scale, epsilon=1e-3, axis=-1
    )
    g.microsoft("FusedMatMul", x, x, transB=1, alpha=0.25)
    g.microsoft("FusedGemm", g.input(normal(3, 8)), normal(4, 8), normal(4), transB=1, activation="Relu")
    clip = dict(activation="Clip", activation_params=[-1.0, 2.0])
    g.microsoft("FusedConv", g.input(normal(1, 3, 5, 5)), normal(4, 3, 3, 3), normal(4), **clip)
    g.microsoft("Trilu", x, upper=0)
    g.microsoft("GatherND", x, np.int64([[0, 2], [1, 1]]))
    g.check()


def test_attention():
    g = Graph()
    x = g.input(normal(2, 3, 8), "batch", "tokens")
    memory = g.input(normal(2, 5, 8), "batch", "keys")
    weight = normal(8, 24) / 2
    bias = normal(24)
    mask = g.input(np.int32([[1, 1, 1, 0, 0], [1, 0, 1, 1, 1]]))
    past = g.input(normal(2, 2, 2, 2, 4))
    g.microsoft("Attention", x, weight, bias, mask, past, num_heads=2, unidirectional=1, outputs=2)
    g.microsoft(
        "Attention", x, weight, bias, g.input(np.int32([3, 1])), None, normal(1, 2, 3, 3), num_heads=2
    )
    g.microsoft("MultiHeadAttention", x, memory, g.Neg(memory), bias, mask, num_heads=2, scale=0.3)
    cache = g.input(normal(2, 2, 4, 4))
    g.microsoft("MultiHeadAttention", x, x, x, None, None, None, cache, cache, num_heads=2, outputs=3)
    g.microsoft(
        "RotaryEmbedding", x, g.input(integers(0, 6, 2, 3)), normal(6, 2), normal(6, 2, seed=1), interleaved=1
    )
    g.check()


def test_grouped_attention_over_a_prompt_and_then_a_token():
    g = Graph()
    packed = g.input(normal(1, 4, 128), None, "tokens")
    keys, values = (g.input(normal(1, 2, 0, 16), None, None, "past") for _ in range(2))
    last, total = g.input(np.int32([3])), g.input(np.int32(4))
    operands = packed, None, None, keys, values, last, total, normal(9, 8), normal(9, 8, seed=1)
    g.microsoft(
        "GroupQueryAttention",
        *operands,
        num_heads=4,
        kv_num_heads=2,
        do_rotary=1,
        local_window_size=3,
        softcap=1.5,
        outputs=3,
    )
    caches = {keys: normal(1, 2, 4, 16), values: normal(1, 2, 4, 16, seed=1)}
    g.check({packed: normal(1, 1, 128), last: np.int32([4]), total: np.array(5, "int32"), **caches})


def test_quantized_operators():
    """The scales are powers of two, so that each tie is a tie for ONNX Runtime too."""
    g = Graph()
    real = g.input(integers(-300, 300, 2, 4, 5, 5).astype("float32") / 16)
    own, result = (0.125, np.uint8(120)), (4.0, np.uint8(100))
    x = g.QuantizeLinear(real, *own)
    weight = integers(-9, 9, 20, 4, 3, 3, dtype="int8")
    scales = 2.0 ** integers(-4, -1, 20, dtype="float32")
    g.QLinearConv(
        x,
        *own,
        weight,
        scales,
        np.zeros(20, "int8"),
        *result,
        integers(-99, 99, 20, dtype="int32"),
        pads=[1] * 4,
    )
    g.ConvInteger(x, integers(0, 9, 3, 4, 2, 2, dtype="uint8"), own[1], np.uint8(4))
    matrix = integers(-9, 9, 5, 20, dtype="int8")
    g.QLinearMatMul(x, *own, matrix, scales, np.zeros(20, "int8"), *result)
    g.MatMulInteger(x, matrix, own[1], integers(-3, 3, 20, dtype="int8"))
    g.microsoft("MatMulIntegerToFloat", x, matrix, own[0], scales, own[1], None, normal(20))
    rows = g.Reshape(x, [-1, 5])
    g.microsoft(
        "QGemm",
        rows,
        *own,
        matrix.T,
        0.25,
        np.int8(1),
        integers(-99, 99, 20, dtype="int32"),
        *result,
        transB=1,
    )
    g.microsoft(
        "QLinearAdd", x, *own, integers(0, 255, 5, dtype="uint8"), 0.25, np.uint8(3), 0.125, np.uint8(8)
    )
    g.microsoft("QLinearMul", x, *own, x, *own, *result)
    g.microsoft("QLinearGlobalAveragePool", x, *own, *own, channels_last=0)
    g.microsoft("QLinearConcat", 0.25, np.uint8(10), x, *own, x, 0.25, np.uint8(0), axis=1)
    g.check()


def test_weights_of_a_few_bits_and_dynamic_quantizing():
    g = Graph()
    x = g.input(normal(3, 40), "rows")
    for bits, zeros in ((4, None), (4, integers(0, 256, 5, 2, dtype="uint8")), (8, None)):
        packed = integers(0, 256, 5, 3, 2 * bits, dtype="uint8")
        g.microsoft("MatMulNBits", x, packed, normal(5, 3) / 9, zeros, K=40, N=5, bits=bits, block_size=16)
    g.microsoft(
        "DynamicQuantizeMatMul", x, integers(-9, 9, 40, 5, dtype="int8"), abs(normal(5)), None, normal(5)
    )
    g.check()


def test_weights_of_a_few_bits_multiply_halves_when_asked():
    """These inputs are all 1 in float16, and these weights are exact in it."""
    g, ones = Graph(), np.ones((20, 64), np.float32)
    x, packed = g.input(ones + 2**-12), integers(0, 256, 32, 2, 16, dtype="uint8")
    g.microsoft(
        "MatMulNBits", x, packed, np.full((32, 2), 0.25, np.float32), K=64, N=32, bits=4, block_size=32
    )
    actual = vulkan.compile(g.model(), precision="fp16").run(g.feeds)
    assert not list(differences(actual, run_reference(g.model(), {x: ones}), 1e-6))


def test_a_group_of_halves_may_span_more_than_the_largest_half():
    g = Graph()
    x, packed = g.input(normal(3, 32, dtype="float16") / 1000), integers(0, 256, 4, 1, 32, dtype="uint8")
    g.microsoft("MatMulNBits", x, packed, np.full((4, 1), 300, np.float16), K=32, N=4, bits=8, block_size=32)
    g.check()


def test_attention_of_symbolic_heads():
    g = Graph(opset=23)
    x = g.input(normal(1, 2, 5, 8), None, "heads", None, "width")
    g.Attention(x, x, x, softcap=2.0)
    g.check()
