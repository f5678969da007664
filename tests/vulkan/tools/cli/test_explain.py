import onnx
import pytest

from targets.vulkan.device.profiles import PROFILES
from tests.frontends.graphs import normal, parse
from tests.vulkan.tools.cli.support import report

MODEL = """(float[2, 8] x) => (float[2, 4] y, float[2, 4] e)
    <float half = {0.5}, float one = {1}, float root = {1.4142}> {
    t = Transpose(w)
    p = MatMul(x, t)
    s = Sigmoid(p)
    silu = Mul(p, s)
    d = Div(silu, root)
    e = Erf(d)
    a = Add(e, one)
    h = Mul(silu, half)
    y = Mul(h, a)
}"""
PROFILE = f"--profile {next(iter(PROFILES))}"


@pytest.fixture
def explain(command):
    onnx.save(parse(MODEL, w=normal(4, 8)), "net.onnx")
    return lambda arguments: command(f"explain net.onnx {arguments}")


def test_lists_what_fired_and_what_nearly_did(explain):
    status, output, _ = explain("")
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert status == 0
    assert {"FuseSilu 1 x silu", "FuseNorms -", "LiftTransformParams 1 x permute_dims"} <= set(lines)
    assert (
        lines[lines.index("FuseGeluExact -") + 1] == "near miss of gelu at y: erf's result is also an output"
    )


def test_diff(explain):
    lines = explain("--diff")[1].splitlines()
    assert any(line.startswith("-") and "R.sigmoid(p)" in line for line in lines)
    assert any(line.startswith("+") and "R.nn.silu(p)" in line for line in lines)


def test_json(explain):
    passes = {entry["name"]: entry for entry in report(explain, "--diff")["passes"]}
    assert [(event["variable"], event["rule"]) for event in passes["FuseSilu"]["fired"]] == [("silu", "silu")]
    assert passes["FuseGeluExact"]["missed"][0]["reason"] == "erf's result is also an output"
    assert passes["FuseSilu"]["diff"] and not passes["FuseGeluExact"]["diff"]


def test_a_kernels_tir_and_spirv(explain):
    name = report(explain, f"--kernels {PROFILE}")["kernels"][0]["name"]
    status, output, _ = explain(f"--kernel {name} {PROFILE}")
    assert status == 0 and "@T.prim_func" in output and "OpEntryPoint" in output
    status, _, message = explain(f"--kernel absent {PROFILE}")
    assert status == 1 and "no kernel named 'absent'" in message and name in message


def test_options_that_do_not_go_together(explain):
    status, _, message = explain("--diff --kernels")
    assert status == 1 and "one at a time" in message


def test_kernels_are_those_of_the_precision(explain):
    def listing(precision):
        return report(explain, f"--kernels --profile desktop --precision {precision}")["kernels"]

    assert listing("fp16") != listing("fp32")
