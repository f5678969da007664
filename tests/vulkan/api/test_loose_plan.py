"""Sizes as loose as ONNX Runtime's: a symbolic size of 1 broadcasts, and one name may stand for two sizes."""

import os
import time
from dataclasses import replace

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

from targets import vulkan
from targets.vulkan.api import door
from targets.vulkan.plan.file import write_model
from targets.vulkan.plan.steps import Plan, Port
from targets.vulkan.runtime.model_file import ModelFile
from tests.vulkan.graphs import random
from tests.vulkan.runtime.building import PREFIX, run

pytestmark = [pytest.mark.device, pytest.mark.one_driver]

ADD = "(float[b, 4] x, float[b, 4] t) => (float[b, 4] y) { y = Add(x, t) }"
# The count of rows that are kept comes from data.
AFTER_A_READ = """(float[n, 4] x, float[n] keep, float[m, 4] t) => (float[?, 4] y) {
    flags = Cast <to = 9> (keep)  rows = Compress <axis = 0> (x, flags)  y = Mul(rows, t) }"""


def parsed(text, **weights):
    proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> g {text}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in weights.items())
    return proto


def check(model, proto, *arrays):
    feeds = {port.name: array for port, array in zip(model.inputs, arrays, strict=True)}
    expected = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)
    for actual, wanted in zip(model.run(feeds).values(), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4, strict=True)


def forbid_compiling(monkeypatch):
    monkeypatch.setattr(door.driver, "compile_plan", lambda *_, **__: pytest.fail("It compiled."))


CASES = {
    "three operands": (
        """(float[a, n] x, float[b, n] t, float[c, 3] u) => (float[?, 3] y) {
        less = Less(x, t)  chosen = Where(less, t, u)  y = Max(chosen, x, u) }""",
        [[(2, 3)] * 3, [(1, 3), (2, 1), (1, 3)], [(1, 1), (1, 1), (5, 3)], [(0, 3), (1, 3), (1, 3)]],
    ),
    "products": (
        """(float[b, 2, 3] x, float[b, 3, 2] t, float[m, 2] c)
        => (float[?, 2, 2] y, float[?, 2] e, float[?, 2] g) {
        y = MatMul(x, t)  e = Einsum <equation = "bij,bji->bi"> (x, t)  g = Gemm(e, w, c) }""",
        [[(3, 2, 3), (3, 3, 2), (3, 2)], [(1, 2, 3), (3, 3, 2), (3, 2)], [(3, 2, 3), (1, 3, 2), (1, 2)]],
    ),
    "norms": (
        """(float[2, n] x, float[s] scale, float[s] bias) => (float[2, ?] y, float[2, ?] z, float[2, ?] r) {
        y = LayerNormalization(x, scale)  z = LayerNormalization(x, scale, bias)
        r = SimplifiedLayerNormalization <axis = -1> (x, scale) }""",
        [[(2, 3), (3,), (3,)], [(2, 3), (1,), (1,)], [(2, 3), (3,), (1,)]],
    ),
    "a name that can never mean one size": (
        """(float[s] past, float[1] x, float[s] mask) => (float[?] y) {
        all = Concat <axis = 0> (past, x)  y = Mul(all, mask) }""",
        [[(3,), (1,), (4,)], [(1,), (1,), (1,)]],
    ),
    "expand": (
        "(float[a, 2] x, float[b, 2] t) => (float[?, 2] y) { shape = Shape(t)  y = Expand(x, shape) }",
        [[(1, 2), (3, 2)], [(3, 2), (1, 2)], [(0, 2), (1, 2)]],
    ),
    "attention with one mask and a past": (
        """(float[b, s, 2] x, float[b, s, 2] past, float[b, 1, total] mask) => (float[b, s, 2] y) {
        k = Concat <axis = 1> (past, x)  kt = Transpose <perm = [0, 2, 1]> (k)  q = MatMul(x, w)
        scores = MatMul(q, kt)  masked = Add(scores, mask)  p = Softmax(masked)
        o = MatMul(p, k)  y = Add(o, x) }""",
        [[(2, 3, 2), (2, 3, 2), (2, 1, 6)], [(2, 1, 2), (2, 4, 2), (1, 1, 5)]],
    ),
}


@pytest.mark.parametrize(("text", "calls"), CASES.values(), ids=CASES)
def test_loose_sizes_give_onnx_runtimes_answers(text, calls):
    proto = parsed(text, w=random(2, 2))
    model = vulkan.compile(proto)
    for shapes in [*calls, calls[0]]:
        check(model, proto, *(random(*shape) + i for i, shape in enumerate(shapes)))


def test_a_saved_model_takes_both_and_stores_its_weights_once(tmp_path, monkeypatch):
    text = "(float[b, 256] x, float[b, 256] t) => (float[b, 256] y) { s = Add(x, t)  y = MatMul(s, w) }"
    proto, path = parsed(text, w=(w := random(256, 256) / 16)), tmp_path / "model.rvk"
    vulkan.compile(proto).save(path)
    assert path.stat().st_size < 2 * w.nbytes
    forbid_compiling(monkeypatch)
    vulkan.load(path).save(path)
    model, x, t = vulkan.load(path), random(3, 256), random(1, 256)
    assert [port.shape for port in model.inputs] == [("b", 256)] * 2
    for inputs, plan in (((x, x), 0), ((x, t), 1), ((t, x), 1), ((t, t), 0)):
        check(model, proto, *inputs)
        assert model._last_plan is model._file.plans[plan]
    with pytest.raises(
        vulkan.InputError, match=r"input 't' has the shape \[2, 256\].*b_of_t is 2 and b_of_x is 3"
    ):
        model(x, x[:2])

    monkeypatch.chdir(tmp_path)
    np.save("x.npy", x)
    np.save("t.npy", t)
    described = run(PREFIX / "bin" / "rvk-run", path, "--describe")
    assert described.count("float32[b, 256]") == 3 and "loose" not in described
    run(PREFIX / "bin" / "rvk-run", path, "-i", "x=x.npy", "-i", "t=t.npy", "-o", "out")
    np.testing.assert_allclose(np.load("out/y.npy"), (x + t) @ w, atol=1e-4)


def test_a_size_from_data_broadcasts():
    proto, x = parsed(AFTER_A_READ), random(3, 4)
    model = vulkan.compile(proto)
    for keep, rows in (([1, 0, 1], 2), ([0, 1, 0], 2), ([1, 1, 0], 2), ([1, 1, 1], 1), ([0, 0, 1], 2)):
        check(model, proto, x, np.float32(keep), random(rows, 4))
    y = vulkan.Tensor(np.zeros((3, 4), np.float32))
    model.run({"x": vulkan.Tensor(x), "keep": [0, 1, 0], "t": x + 1}, into={"y": y})
    np.testing.assert_allclose(y.numpy(), x[1] * (x + 1), rtol=1e-6)
    with pytest.raises(vulkan.InputError, match=r"\(Mul\) cannot take these inputs"):
        model(x, [1, 1, 1], random(2, 4))


def test_both_plans_draw_from_one_stream():
    text = """(float[b, 4] x, float[b, 4] t) => (float[b, 4] y, float[4] noise) {
        y = Add(x, t)  noise = RandomUniform <shape = [4]> () }"""
    model, x = vulkan.compile(parsed(text), seed=5), random(2, 4)
    usual = [model(x, x)[1] for _ in range(4)]
    model.reset()
    np.testing.assert_array_equal([model(x, t)[1] for t in (x, x[:1], x, x[:1])], usual)
    assert len(np.unique(usual)) == 16


def test_a_product_of_shorts_broadcasts():
    proto = parsed(
        """(int16[b, 2, 3] x, int16[b, 3, 2] t) => (int32[?, 2, 2] y) {
        y = com.microsoft.MatMulInteger16(x, t) }"""
    )
    proto.opset_import.add(domain="com.microsoft", version=1)
    x, t = ((900 * random(*shape)).astype("int16") for shape in ((3, 2, 3), (1, 3, 2)))
    np.testing.assert_array_equal(vulkan.compile(proto)(x, t), x.astype("int32") @ t)


def test_a_model_that_compiles_at_the_call_draws_from_one_stream():
    text = "(int64[1] axes) => (float[?, ?] y) { r = RandomUniform <shape = [4]> ()  y = Unsqueeze(r, axes) }"
    model, fixed = vulkan.compile(parsed(text)), vulkan.compile(parsed(text), values={"axes": [0]})
    expected = [fixed().ravel() for _ in range(3)]
    for axes in ([0, 1, 0], [1, 1, 0]):
        np.testing.assert_array_equal([model([axis]).ravel() for axis in axes], expected)
        model.reset()


def test_what_no_plan_could_take_is_refused_without_compiling(monkeypatch):
    model = vulkan.compile(parsed(ADD.replace("[b, 4] t", "[steps, 4] t")))
    named = vulkan.compile(parsed(ADD), shapes={"x": ("n", 4), "t": ("n", 4)})
    forbid_compiling(monkeypatch)
    with pytest.raises(vulkan.InputError, match=r"\(Add\) cannot take.* b is 3 and steps is 2"):
        model(random(3, 4), random(2, 4))
    with pytest.raises(vulkan.InputError, match=r"input 't' has the shape \[1, 5\]"):
        model(random(3, 4), random(1, 5))
    with pytest.raises(vulkan.InputError, match="input 't'.* n is 3 and not 1"):
        named(random(3, 4), random(1, 4))


def test_the_loose_plan_is_not_made_from_other_external_data(tmp_path):
    proto = parsed(ADD.replace("y = Add(x, t)", "z = Add(x, t)  y = MatMul(z, w)"), w=random(4, 4))
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(proto, tmp_path / "model.onnx", **external)
    model, x = vulkan.compile(tmp_path / "model.onnx"), random(3, 4)
    model(x, x)
    (tmp_path / "weights.bin").write_bytes(bytes(64))
    os.utime(tmp_path / "weights.bin", ns=(time.time_ns(),) * 2)  # a file system's own clock is coarse
    with pytest.raises(vulkan.InputError, match=r"weights\.bin' has changed"):
        model(x, x[:1])


def test_a_model_whose_file_has_changed_keeps_its_usual_plan(tmp_path):
    onnx.save(parsed(ADD), path := tmp_path / "model.onnx")
    model, x = vulkan.compile(path), random(3, 4)
    onnx.save(parsed(ADD.replace("y = Add", "z = Sub(x, t)  y = Mul")), path)
    with pytest.raises(vulkan.InputError, match="input 't'.*model.onnx' has changed or is gone"):
        model(x, x[:1])
    with pytest.warns(UserWarning, match="The saved model will refuse such inputs"):
        model.save(tmp_path / "model.rvk")
    assert len(ModelFile.open(tmp_path / "model.rvk").plans) == 1
    np.testing.assert_array_equal(model(x, x), x + x)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"loose_plan_of": "other"}, "no entry point 'other'"), ({"outputs": ()}, "has other ports")],
)
def test_a_loose_plan_must_match_its_entry_point(tmp_path, change, message):
    port = Port("x", "float32", ("n",), "x")
    plan = Plan("", (port,), (port,), (), (), ())
    loose = replace(plan, **{"loose_plan_of": "main"} | change)
    write_model(tmp_path / "model.rvk", {"main": (plan, {}), "loose": (loose, {})})
    with pytest.raises(vulkan.ModelError, match=message):
        vulkan.load(tmp_path / "model.rvk")


def test_a_model_that_compiles_at_the_call_is_loose_too():
    text = """(float[b, 4] x, float[b, 4] t, int64[1] axes) => (float[?, ?] y) {
        s = Add(x, t)  y = ReduceSum(s, axes) }"""
    check(vulkan.compile(proto := parsed(text)), proto, random(3, 4), random(1, 4), np.int64([1]))
