"""Loops that stay rolled, and branches of different rank."""

import numpy as np
import onnx
import pytest

import relax_passes as rp
from relax_passes.frontends.onnx import import_onnx
from targets import vulkan
from tests.frontends.onnx.graphs import assert_matches, normal

pytestmark = [pytest.mark.device, pytest.mark.one_driver]

CONSTANTS = {"yes": np.array(True), "zero": np.array(0), "one": np.array(1), "last": np.array([-1])}


def parsed(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 19]> test {text}')
    arrays = {name: array for name, array in (CONSTANTS | weights).items() if name in text}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in arrays.items())
    return model


def test_a_size_counts_the_iterations():
    """The two states swap, so neither may be written before the other is read."""
    text = """(float[n, 5] x, float[5] p, float[5] q) => (float[5] a, float[5] b, float[n, 5] rows) {
        shape = Shape(x)  count = Gather(shape, zero)
        a, b, rows = Loop(count, yes, p, q) <
            body = each (int64 i, bool on, float[5] u, float[5] v) => (bool go, s, t, r) {
                go = Identity(on)  s = Identity(v)  t = Identity(u)
                item = Gather(x, i)  mixed = MatMul(item, w)  shifted = Add(mixed, u)  r = Softmax(shifted)
            }>
    }"""
    feeds = [{"x": normal(n, 5), "p": normal(5), "q": normal(5, seed=1)} for n in (3, 0, 1, 8, 3)]
    assert_matches(parsed(text, w=normal(5, 5)), *feeds)


def test_data_ends_a_loop_whose_state_grows():
    text = """(float[n] start, float limit) => (float[m] all, float[k] totals) {
        first = ReduceSum<keepdims = 0>(start)  is_low = Less(first, limit)
        all, totals = Loop("", is_low, start) <
            body = each (int64 i, bool on, float[j] old) => (bool go, float[l] new, float total) {
                mean = ReduceMean(old)  next = Cos(mean)  new = Concat<axis = 0>(old, next)
                total = ReduceSum<keepdims = 0>(new)  go = Less(total, limit)
            }>
    }"""
    limits = (3, -9, 40, 3)
    assert_matches(parsed(text), *({"start": normal(2) / 9, "limit": np.array(x, "f4")} for x in limits))


@pytest.mark.parametrize("count", ["Identity(six)", "Size(x)"])
def test_a_body_ends_a_loop_that_has_no_first_condition(count):
    """ONNX's text ignores the body's condition here, but ONNX Runtime and ONNX's reference obey it."""
    text = f"""(float[n] x) => (float[n] y) {{
        count = {count}
        y = Loop(count, "", x) <body = each (int64 i, bool on, float[n] a) => (bool go, float[n] b) {{
            go = Less(i, one)  b = Add(a, a)
        }}>
    }}"""
    assert_matches(parsed(text, six=np.array(6)), {"x": normal(6)})


@pytest.mark.parametrize("size", ["3", "n"])
def test_a_body_may_declare_its_number_as_a_vector(size):
    text = f"""(float[{size}, 2] x) => (rows) {{
        count = Shape<end = 1>(x)
        rows = Loop(count, yes) <body = each (int64[1] i, bool on) => (bool go, row) {{
            go = Identity(on)  row = Gather(x, i)
        }}>
    }}"""
    assert_matches(parsed(text), {"x": normal(3, 2)})


def test_a_scan_of_a_symbolic_length():
    text = """(float[2, n] x, float[2] h) => (float[2] end, float[2, n] y) {
        end, y = Scan(h, x) <
            num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1], scan_output_axes = [-1],
            scan_output_directions = [1],
            body = each (float[2] old, float[2] item) => (float[2] new, float[2] row) {
                sum = Add(old, item)  new = Tanh(sum)  row = Neg(sum)
            }>
    }"""
    assert_matches(parsed(text), *({"x": normal(2, n), "h": normal(2)} for n in (4, 1, 30)))


@pytest.mark.slow
def test_nested_loops_build_sequences():
    text = """(float[n, 2, 4, 4] x, int64 rounds) => (piled, joined, length, latest) {
        images = SplitToSequence(x)  count = SequenceLength(images)
        head = SequenceAt(images, zero)  list = SequenceConstruct(head)
        filled = Loop(count, yes, list) <
            body = outer (int64 i, bool on, seq(float) old) => (bool go, seq(float) new) {
                go = Identity(on)  image = SequenceAt(images, i)  passes = Add(rounds, i)
                smooth = Loop(passes, yes, image) <
                    body = inner (int64 j, bool c, float[] a) => (bool d, float[] b) {
                        d = Identity(c)  e = Conv<pads = [1, 1, 1, 1]>(a, w)  b = Tanh(e)
                    }>
                new = SequenceInsert(old, smooth)
            }>
        piled = ConcatFromSequence<axis = 1, new_axis = 1>(filled)
        joined = ConcatFromSequence<axis = 2>(filled)
        length = SequenceLength(filled)  latest = SequenceAt(filled, count)
    }"""
    feeds = [{"x": normal(n, 2, 4, 4), "rounds": np.array(rounds)} for n, rounds in ((3, 0), (1, 4))]
    assert_matches(parsed(text, w=normal(2, 2, 3, 3) / 4), *feeds)


def test_rows_of_different_shapes_are_an_error():
    text = """(float[n] x) => (rows) {
        count = Size(x)
        rows = Loop(count, yes) <body = each (int64 i, bool on) => (bool go, row) {
            go = Identity(on)  end = Add(i, one)  row = Range(zero, end, one)
        }>
    }"""
    with pytest.raises(vulkan.InputError, match="same shape in every iteration"):
        vulkan.compile(parsed(text))(normal(3))


def test_the_virtual_machine_is_not_given_a_rolled_loop():
    text = """(float x, int64 count) => (y) {
        y = Loop(count, yes, x) <body = each (int64 i, bool on, float a) => (bool on, float b) {b = Sin(a)}>
    }"""
    with pytest.raises(vulkan.UnsupportedError, match="Use vulkan.compile"):
        vulkan.pipeline(vulkan.target())(import_onnx(parsed(text)).module)


def test_a_loop_without_an_end_is_refused():
    text = """(float x) => (y) {
        y = Loop("", "", x) <body = each (int64 i, bool on, float a) => (bool on, float a) {}>
    }"""
    with pytest.raises(rp.Error, match="it never ends"):
        import_onnx(parsed(text))


# What the TorchScript exporter writes for `squeeze(-1)` of a symbolic size.
SQUEEZE = """shape = Shape(x)  length = Gather(shape, last)  is_one = Equal(length, one)
    s = If(is_one) <
        then_branch = a () => (p) {p = Squeeze(x, last)},
        else_branch = b () => (q) {q = Identity(x)}>"""
EITHER = [{"x": normal(2, 3, 1)}, {"x": normal(4, 3, 5)}]


def test_nodes_follow_each_branch_until_the_ranks_agree(tmp_path):
    model = parsed(f"""(float[n, 3, t] x) => (y, z) {{
        {SQUEEZE}  own = Shape(s)  rank = Size(own)  e = Softmax(s)  f = Flatten(e)  y = Exp(f)  z = Neg(rank)
    }}""")
    assert_matches(model, *EITHER)
    vulkan.compile(model).save(tmp_path / "one_plan.rvk")


def test_a_branch_after_which_the_model_fails_is_an_error_when_taken():
    model = parsed("""(float[2, 3, 4] x, bool flat) => (y) {
        s = If(flat) <then_branch = a () => (p) {p = Flatten(x)}, else_branch = b () => (q) {q = Neg(x)}>
        y = Transpose<perm = [1, 0]>(s)
    }""")
    assert_matches(model, {"x": normal(2, 3, 4), "flat": np.array(True)})
    with pytest.raises(vulkan.InputError, match=r"branch of the node 's'.*node 'y' \(Transpose\)"):
        vulkan.compile(model)(normal(2, 3, 4), False)


def test_an_output_whose_rank_depends_on_a_size(tmp_path):
    model = parsed(f"(float[n, 3, t] x) => (y) {{{SQUEEZE}  y = Exp(s)}}")
    assert_matches(model, *EITHER)
    with pytest.raises(vulkan.ModelError, match="`shapes` that fix them"):
        vulkan.compile(model).save(tmp_path / "model.rvk")
