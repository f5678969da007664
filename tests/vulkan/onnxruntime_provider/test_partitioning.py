"""Where graphs are cut. `Binarizer`, of ai.onnx.ml, stands for an operator that we lack."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from targets import vulkan
from targets.vulkan.device.info import Feature
from targets.vulkan.onnxruntime_provider.job import MIN_PARTITION_WORK, Job
from targets.vulkan.onnxruntime_provider.partitioning import write_partitioned
from targets.vulkan.onnxruntime_provider.report import CpuNode, Report
from targets.vulkan.plan.request import Request
from tests.frontends.onnx.graphs import integers, normal
from tests.vulkan.onnxruntime_provider.support import (
    DENSE,
    W,
    X,
    assert_agrees,
    only_vulkan,
    open_session,
    parse,
    placed,
    report_of,
)

pytestmark = [pytest.mark.device, pytest.mark.one_driver]
ROWS = [{"x": X}, {"x": X[:2]}]

# For each, the text, the number of partitions, the nodes on the CPU, and the inputs.
CASES = {
    "a path around the CPU makes no cycle": (
        """g (float[n, 32] x) => (float[n, 32] y, float[n, 32] a) {
            a = Neg(x)  b = ai.onnx.ml.Binarizer(a)  side = Abs(a)  c = ai.onnx.ml.Binarizer(side)
            y = Sum(a, b, c, a)
        }""",
        2,
        ["b", "c"],
        [*ROWS, {"x": X[:0]}],
    ),
    "each side computes the shapes and constants that it needs": (
        """g (float[n, 32] x) => (float[32, n] y) {
            rows = Shape<end = 1>(x)  width = Constant<value_ints = [32]>()
            shape = Concat<axis = 0>(width, rows)
            flipped = Transpose(w)
            a = MatMul(x, flipped)  b = ai.onnx.ml.Binarizer(a)  c = MatMul(b, flipped)
            y = Reshape(c, shape)
        }""",
        2,
        ["b"],
        ROWS,
    ),
    "a subgraph reads from around it": (
        """g (float[n, 32] x, bool c) => (float[n, 32] y, float[n, 32] z) {
            a = Neg(x)
            y = If(c) <then_branch = yes () => (float[n, 32] t) { t = ai.onnx.ml.Binarizer(a) },
                       else_branch = no () => (float[n, 32] e) { e = MatMul(a, w) }>
            z = If(c) <then_branch = yes () => (float[n, 32] p) { p = Add(y, a) },
                       else_branch = no () => (float[n, 32] q) { q = Abs(y) }>
        }""",
        2,
        ["y"],
        [{"x": X, "c": np.array(truth)} for truth in (True, False)],
    ),
    "sequences stay on the CPU where they enter or leave": (
        """g (seq(float[2, 32]) items, int64 i) => (seq(float[2, 32]) pair) {
            item = SequenceAt(items, i)  a = Neg(item)  pair = SequenceConstruct(a, item)
        }""",
        1,
        ["item", "pair"],
        [{"items": [X[:2], X[2:4]], "i": np.array(1)}],
    ),
    "a shape that arrives at run time": (
        """g (float[n, 32] x, int64[2] shape) => (float[a, b] y) {
            first = Neg(x)  second = Abs(first)  shaped = Reshape(second, shape)  y = Sqrt(shaped)
        }""",
        2,
        ["shaped"],
        [{"x": X, "shape": np.int64(shape)} for shape in ([16, 10], [-1, 4])],
    ),
    "bfloat16 passes both ways": (
        """g (float[5, 32] x) => (float[5, 32] y) {
            a = Cast<to = 16>(x)  text = Cast<to = 8>(a)  b = Cast<to = 16>(text)  y = Cast<to = 1>(b)
        }""",
        2,
        ["text", "b"],
        [{"x": X}],
    ),
    "a rank that nothing knows": (
        """g (float[] x) => (float[] y) { y = Neg(x) }""",
        0,
        ["y"],
        [{"x": X}, {"x": X[0]}],
    ),
    "ONNX Runtime gives the type after its own operator": (
        """g (int32[n] x) => (uint32[n] y) { hash = com.microsoft.MurmurHash3(x)  y = BitwiseNot(hash) }""",
        1,
        ["hash"],
        [{"x": np.int32([1, 2, 3])}],
    ),
    "an operator keeps its shape without saying so": (
        """g (int64[n, 32] x) => (float[n, 32] y) {
            a = ai.onnx.ml.Scaler<scale = [0.5], offset = [1.0]>(x)  y = Neg(a)
        }""",
        1,
        ["a"],
        [{"x": X.astype(np.int64)}],
    ),
    "a declared type stands in for one that nothing infers": (
        """g (float[n, 32] x) => (float[n, 32] y) <float[n, 32] a> {
            a = ai.onnx.ml.FeatureVectorizer<inputdimensions = [32]>(x)  y = Neg(a)
        }""",
        1,
        ["a"],
        ROWS,
    ),
    "a function is cut inside": (
        """g (float[n, 32] x) => (float[n, 32] y) { y = local.Both(x) }
        <domain: "local", opset_import: ["": 20, "ai.onnx.ml": 3]>
        Both (a) => (c) { b = Neg(a)  c = ai.onnx.ml.Binarizer(b) }""",
        1,
        ["y"],
        ROWS,
    ),
    "nodes out of order, a dead one, and outputs that no node gives": (
        """g (float[n, 32] x) => (float[n, 32] y, float[n, 32] x, float[32, 32] w) {
            y = Neg(a)  dead = ai.onnx.ml.Binarizer(a)  a = Abs(x)
        }""",
        1,
        [],
        ROWS,
    ),
    "a size is 0 only while one name means one size": (
        """g (float[n] x, float[n] skipped) => (float[k] y) {
            start = Shape(skipped)  end = Shape(x)  rest = Slice(x, start, end)
            a = ai.onnx.ml.Binarizer(rest)  y = Add(rest, a)
        }""",
        2,
        ["a"],
        [{"x": X[0], "skipped": X[0, :count]} for count in (32, 3)],
    ),
    "a Squeeze without axes needs fixed sizes": (
        """g (float[n, 32] x) => (float[] y) {
            total = ReduceSum(x)  scalar = Squeeze(total)  a = Add(x, scalar)  b = Squeeze(a)  y = Neg(b)
        }""",
        1,
        ["b", "y"],
        [{"x": X}, {"x": X[:1]}],
    ),
    "ONNX Runtime merges two inputs of a partition": (
        """g (float[n, 32] x) => (float[n, 32] y) {
            a = ai.onnx.ml.Binarizer(x)  b = ai.onnx.ml.Binarizer(x)  c = Sub(x, a)  y = Mul(c, b)
        }""",
        1,
        ["a", "b"],
        ROWS,
    ),
}


@pytest.mark.parametrize(("text", "partitions", "on_cpu", "feeds"), CASES.values(), ids=CASES)
def test_the_cut(text, partitions, on_cpu, feeds):
    session = open_session(model := parse(text))
    assert placed(session) == (partitions, on_cpu)
    assert_agrees(session, model, *feeds)


def test_outputs_have_the_sizes_that_the_model_computes():
    text = """g (float[5, 32] x) => (float[a, b] y, float[1, 32] stale, float[160] flat) {
        y = Neg(x)  stale = Abs(x)  flat = Relu(x)
    }"""
    session = open_session(parse(text))
    assert [output.shape for output in session.get_outputs()] == [[5, 32]] * 3


def test_the_cpu_reads_a_long_list_of_sizes_and_passes_a_sparse_weight():
    parts = ", ".join(f"part{index}" for index in range(200))
    text = f"g (float[200] x) => (float[1] y) {{ {parts} = Split(x, sizes)  y = Add(part7, sparse) }}"
    model = parse(text, sizes=np.ones(200, np.int64))
    values, indices = (
        onnx.numpy_helper.from_array(X[0, :1], "sparse"),
        onnx.numpy_helper.from_array(np.int64([0])),
    )
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [1]))
    for work, partitions in ((0, 1), (MIN_PARTITION_WORK, 0)):
        session = open_session(model, min_partition_work=work)
        assert placed(session)[0] == partitions
        assert_agrees(session, model, {"x": normal(200)})


def test_the_importers_refusal_is_the_reason():
    text = """g (float[n, 32] x) => (float[a, b] y) {
        first = Neg(x)  y = Resize<keep_aspect_ratio_policy = "not_larger">(first, , , sizes)
    }"""
    session = open_session(model := parse(text, sizes=np.int64([10, 99])))
    assert placed(session) == (1, ["y"])
    assert report_of(session).cpu_nodes[0].reason.startswith("keeping the aspect ratio needs fixed sizes")
    assert_agrees(session, model, {"x": X})


def test_a_node_that_imports_but_does_not_compile_stays_on_the_cpu(tmp_path):
    model = parse("""g (float[5, 32] x) => (float[5, 32] y) {
        a = Neg(x)  b = Abs(a)  wide = Cast<to = 11>(b)  root = Sqrt(wide)  c = Cast<to = 1>(root)  y = Neg(c)
    }""")
    device = vulkan.devices()[0]
    device = replace(device, features=device.features - {Feature.FLOAT64})
    write_partitioned(Job(Request(model.SerializeToString()), device, 0), tmp_path / "m.onnx", True)
    session = open_session(tmp_path / "m.onnx")
    assert placed(session) == (2, ["wide", "root", "c"])
    assert all("64" in node.reason for node in report_of(session).cpu_nodes)
    assert_agrees(session, model, {"x": X})


def test_small_pieces_stay_on_the_cpu_unless_they_can_join_a_large_one():
    text = """g (float[n, 512] x) => (float[n, 512] y) {
        small = Neg(x)  side = Abs(x)  a = ai.onnx.ml.Binarizer(small)  b = MatMul(a, w)  y = Add(b, side)
    }"""
    model = parse(text, w=normal(512, 512))
    session = open_session(model, min_partition_work=MIN_PARTITION_WORK, typical={"n": 64})
    assert placed(session) == (1, ["small", "a"])
    assert report_of(session).partitions[0].work == pytest.approx(2 * 64 * 512 * 512, rel=0.02)
    assert_agrees(session, model, {"x": normal(3, 512)})
    assert placed(open_session(model, min_partition_work=MIN_PARTITION_WORK, typical={"n": 1}))[0] == 0


def with_weights_as_inputs(model, ir_version):
    model.ir_version = ir_version
    for tensor in model.graph.initializer:
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        )
    return model


def test_a_small_initializer_that_is_an_input_can_be_overridden():
    session = open_session(model := with_weights_as_inputs(parse(DENSE), 9), only_vulkan())
    assert_agrees(session, model, {"x": X}, {"x": X, "w": -W})


@pytest.mark.parametrize(("ir_version", "width"), [(3, 32), (9, 1024)])
def test_other_initializers_among_the_inputs_are_weights(ir_version, width):
    text = f"""g (float[2, {width}] x) => (float[2, {width}] y) {{
        a = MatMul(x, w)  b = ai.onnx.ml.Binarizer(w)  y = MatMul(a, b)
    }}"""
    model = with_weights_as_inputs(parse(text, w=normal(width, width)), ir_version)
    session = open_session(model)
    assert placed(session) == (1, ["b"]) and not session.get_overridable_initializers()
    assert_agrees(session, model, {"x": integers(0, 3, 2, width, dtype="float32")})


def test_a_report_shows_names_as_text():
    report = Report([], [CpuNode(f"\x1b[2J{index}", "Warp", "it is unknown.") for index in range(5)])
    (line,) = report.reasons()
    assert "\x1b" not in line and line.endswith("'\\x1b[2J2' (Warp) and 2 more: it is unknown.")
