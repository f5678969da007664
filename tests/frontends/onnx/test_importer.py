import numpy as np
import onnx
import pytest
from tvm import relax

import relax_passes as rp
from relax_passes.frontends.onnx import import_onnx
from tests.frontends.graphs import assert_matches_onnx_runtime, normal, operators, parse
from tests.passes.support import CPU

TWO_INPUTS = "(float[batch, 4] x, float[batch, 4] y) => (float[batch, 4] z) { z = Add(x, y) }"


def test_large_tensors_are_parameters_and_small_ones_constants():
    text = """(float[2, 8] "in:0", float[8, 4] w) => (float[2, 4] "out/b", float[2, 4] a) {
        half = Constant<value = float {0.5}>()
        offset = Constant<value = float[8, 4] {%s}>()
        sum = Add(w, offset)
        a = MatMul("in:0", sum)
        "out/b" = Mul(a, half)
    }""".replace("%s", ", ".join(["1"] * 32))
    imported = import_onnx(parse(text, w=normal(8, 4), unused=normal(99)))
    main = imported.module["main"]
    relax.analysis.well_formed(imported.module)
    assert (imported.input_names, imported.output_names) == (["in:0"], ["out/b", "a"])
    assert [param.name for param in main.params] == ["in_0", "w", "offset"]
    assert main.attrs["num_input"] == 1
    np.testing.assert_array_equal(imported.weights, [normal(8, 4), np.ones((8, 4))])


SHAPE_ARITHMETIC = """(float[n, 6, m] x) => (float[?, ?] y, float[?, ?, ?] z)
    <int64 zero = {0}, int64 two = {2}, int64 one = {1}, int64[1] first = {0}, int64[1] rest = {-1}> {
    shape = Shape(x)
    batch = Gather(shape, zero)
    width = Gather(shape, two)
    doubled = Mul(batch, two)
    rows = Unsqueeze(doubled, first)
    target = Concat<axis = 0>(rows, rest)
    y = Reshape(x, target)
    positions = Range(zero, width, one)
    ramp = Cast<to = 1>(positions)
    is_free = Equal(shape, rest)
    wanted = Where(is_free, one, shape)
    spread = Expand(ramp, wanted)
    z = Add(x, spread)
}"""


def test_shape_arithmetic_is_folded_at_fixed_shapes():
    imported = import_onnx(parse(SHAPE_ARITHMETIC), {"x": (2, 6, 5)})
    assert operators(imported.module["main"]) == {"reshape": 1, "add": 1}


def test_unfixed_sizes_stay_symbolic(our_backend):
    model = parse(SHAPE_ARITHMETIC)
    imported = import_onnx(model)
    assert set(operators(imported.module["main"])) == {"reshape", "arange", "astype", "broadcast_to", "add"}
    assert_matches_onnx_runtime(our_backend, model, imported, {"x": normal(2, 6, 5)}, {"x": normal(1, 6, 3)})


def test_a_size_fixed_for_one_input_is_fixed_for_all():
    main = import_onnx(parse(TWO_INPUTS), {"x": (3, 4)}).module["main"]
    assert [int(size) for size in main.params[1].ty.shape] == [3, 4]


def test_a_table_sliced_to_the_input_is_checked_at_run_time():
    text = """(float[n] x) => (float[n] y) <int64[1] zero = {0}> {
        size = Shape(x)
        part = Slice(table, zero, size)
        y = Add(x, part)
    }"""
    imported = import_onnx(parse(text, table=normal(20)))
    call = CPU.load(imported.module)
    result = call("main", [np.zeros(7, np.float32), *imported.weights])
    np.testing.assert_array_equal(result, normal(20)[:7])
    with pytest.raises(RuntimeError, match="match_cast"):
        call("main", [np.zeros(21, np.float32), *imported.weights])


def unary(body, constants="", opset=19):
    return parse(f"(float[2, 3, 4] x) => (y) {f'<{constants}>' if constants else ''} {{ {body} }}", opset)


PADS = "int64[6] pads = {0, 1, 2, 0, 2, 1}"
CONVERTED = {
    "edge": (unary('y = Pad<mode = "edge">(x, pads)', PADS), "nn.pad"),
    "wrap": (unary('y = Pad<mode = "wrap">(x, pads)', PADS), "nn.pad"),
    "value and axes": (
        unary("y = Pad(x, p, v, a)", "int64[2] p = {1, -1}, float v = {7}, int64[1] a = {-2}"),
        "nn.pad",
    ),
    "crop and reflect": (
        unary('y = Pad<mode = "reflect">(x, p)', "int64[6] p = {0, 0, -1, 0, 0, 2}"),
        "nn.pad",
    ),
    "old pad": (unary("y = Pad<pads = [0, 0, 1, 0, 2, 0], value = 3.0>(x)", opset=10), "nn.pad"),
    "clip": (unary('y = Clip(x, "", top)', "float top = {0.5}"), "minimum"),
    "max": (unary("s = Mul(x, a)\n y = Max(x, s)", "float a = {0.1}"), "nn.leakyrelu"),
    "prelu": (unary("y = PRelu(x, a)", "float[3, 1] a = {0.25, 0.25, 0.25}"), "nn.leakyrelu"),
    "pow": (unary("y = Pow(x, e)", "int64 e = {2}"), "power"),
    "old softmax": (unary("y = Softmax<axis = 1>(x)", opset=11), "nn.softmax"),
    "gather": (unary("y = Gather<axis = 2>(x, i)", "int64[2] i = {-1, 0}"), "take"),
    "gather_nd": (unary("y = GatherND(x, i)", "int64[2, 2] i = {-1, 0, 0, -2}"), "call_tir"),
    "slice": (unary("y = Slice(x, b, e)", "int64[2] b = {-9, -2}, int64[2] e = {-1, 99}"), "strided_slice"),
    "backwards": (
        unary("y = Slice(x, s, e, s, s)", "int64[1] s = {-1}, int64[1] e = {-99}"),
        "call_tir",
    ),
    "reshape": (unary("y = Reshape(x, s)", "int64[3] s = {0, -1, 2}"), "reshape"),
    "expand": (unary("y = Expand(x, s)", "int64[4] s = {2, 1, 1, 4}"), "broadcast_to"),
    "instance norm": (
        unary("y = InstanceNormalization(x, g, g)", "float[3] g = {1, 2, 3}"),
        "nn.instance_norm",
    ),
    "batch norm": (unary("y = BatchNormalization(x, g, g, g, g)", "float[3] g = {1, 2, 3}"), "multiply"),
    "softplus": (unary("y = Softplus(x)"), "nn.softplus"),
}


@pytest.mark.parametrize("case", CONVERTED)
def test_operators(case, our_backend):
    model, operator = CONVERTED[case]
    imported = import_onnx(model)
    assert operator in operators(rp.optimize()(imported.module)["main"])
    assert_matches_onnx_runtime(our_backend, model, imported, {"x": normal(2, 3, 4)})


def test_branches(our_backend):
    text = """(bool flag, float[20] x) => (float[20] y) {
        y = If(flag) <
            then_branch = a () => (float[20] s) { s = Add(x, w) },
            else_branch = b () => (float[20] t) { t = Neg(x) }>
    }"""
    model = parse(text, w=normal(20, seed=1))
    feeds = [{"flag": np.array(flag), "x": normal(20)} for flag in (True, False)]
    assert_matches_onnx_runtime(our_backend, model, import_onnx(model), *feeds)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"image": (1, 4)}, r"'image', which is not an input; the inputs are \['x', 'y'\]"),
        ({"x": (1, 4, 1)}, "give 2 sizes"),
        ({"x": (1, 5)}, "axis 1 is fixed at 4"),
        ({"x": (-1, 4)}, "must be a list of sizes"),
        ({"x": 4}, "must be a list of sizes"),
        ({"x": (2, 4), "y": (3, 4)}, r"node 'z' \(Add\)"),
    ],
)
def test_wrong_shapes(shapes, message):
    with pytest.raises(rp.Error, match=message):
        import_onnx(parse(TWO_INPUTS), shapes)


def test_all_unsupported_operators_are_named_at_once():
    with pytest.raises(rp.Error, match=r"ImageDecoder \(node 'a', 'y'\); my.Relu \(node 'b'\)"):
        import_onnx(unary("a = ImageDecoder(x)\n b = my.Relu(a)\n y = ImageDecoder(b)"))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (unary('y = Pad<mode = "mirror">(x, pads)', PADS), "the mode 'mirror' is unknown"),
        (
            parse("(float[2] x, int64[2] pads) => (y) { y = Pad(x, pads) }"),
            "depends on what its inputs 'pads' hold",
        ),
        (unary("y = Gather(x, i)", "int64 i = {2}"), "out of range"),
        (unary("y = Reshape(x, s)", "int64[1] s = {5}"), r"node 'y' \(Reshape\)"),
        (unary("y = Add(x, nothing)"), "'nothing' is used before"),
    ],
)
def test_a_node_that_cannot_be_converted(model, message):
    with pytest.raises(rp.Error, match=message):
        import_onnx(model)


@pytest.mark.parametrize("content", [b"", b"not a model", parse(TWO_INPUTS).SerializeToString()[:-20]])
def test_a_file_that_is_no_model(content, tmp_path):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(rp.Error, match="model.onnx' is not an ONNX model"):
        import_onnx(tmp_path / "model.onnx")


def test_missing_files(tmp_path):
    with pytest.raises(rp.Error, match="cannot read .*absent.onnx"):
        import_onnx(tmp_path / "absent.onnx")
    model = parse("(float[99] x) => (y) { y = Add(x, w) }", w=normal(99))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    np.testing.assert_array_equal(import_onnx(tmp_path / "m.onnx").weights, [normal(99)])
    (tmp_path / "m.data").unlink()
    with pytest.raises(rp.Error, match="external data"):
        import_onnx(tmp_path / "m.onnx")


def test_gather_elements_with_negative_indices(our_backend):
    model = parse("(float[5,3] x, int64[1,3] i) => (float[1,3] y) { y = GatherElements (x, i) }")
    feeds = {"x": normal(5, 3), "i": np.int64([[-1, 0, -2]])}
    assert_matches_onnx_runtime(our_backend, model, import_onnx(model), feeds)


def test_an_opset_from_the_future_is_read_with_a_warning():
    model = parse(TWO_INPUTS)
    model.opset_import[0].version = 99
    with pytest.warns(UserWarning, match="has opset 99"):
        assert operators(import_onnx(model).module["main"])["add"] == 1
