import importlib
import io
import json
import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from targets import vulkan
from targets.vulkan.tools.inspection.limits import Limits
from tests.processes import run_python
from tests.vulkan.tools.cli.support import IDS, X, assert_refused, report


@pytest.mark.device
@pytest.mark.one_driver
def test_devices(command):
    name = vulkan.devices()[0].name
    assert command("devices")[1].startswith(f"0: {name}\n")
    assert report(command, "devices")["devices"][0]["name"] == name


@pytest.mark.device
@pytest.mark.one_driver
@pytest.mark.parametrize("arguments", ["model.onnx -i x=x.npy -i ids=ids.npy", "model.rvk -i both.npz"])
def test_compile_and_run(command, arguments):
    assert report(command, "compile model.onnx")["inputs"] == ["x: float32[n, 4]", "ids: int64[n]"]
    status, output, errors = command(f"run {arguments} -o out.npz")
    assert status == 0 and "[3, 4]" in output and "Running" in errors
    results, powers = np.load("out.npz"), np.exp(X[IDS])
    np.testing.assert_array_equal(results["file"], X[IDS])
    np.testing.assert_allclose(results["y"], powers / powers.sum(1, keepdims=True), rtol=1e-5)


@pytest.mark.device
@pytest.mark.one_driver
def test_a_compiled_file_lets_one_name_stand_for_two_sizes(command):
    report(command, "compile model.onnx")
    np.testing.assert_array_equal(vulkan.load("model.rvk")(X, IDS[:2])[1], X[IDS[:2]])


def test_compiling_for_a_profile_needs_no_device(command):
    status, output, errors = command("compile model.onnx -s x=2,4 -o small.rvk --profile mobile")
    assert status == 0 and "ids: int64[2]" in output and "Choosing kernels" in errors


@pytest.mark.device
@pytest.mark.one_driver
def test_check_gives_the_error_of_each_output(command):
    result = report(command, "check model.onnx -s x=5,4")
    assert (
        result["passed"]
        and result["outputs"]["file"]["error"] == 0
        and result["outputs"]["y"]["error"] < 1e-5
    )


@pytest.mark.device
@pytest.mark.one_driver
def test_check_fails_on_a_wrong_answer(command, monkeypatch):
    run = vulkan.Model.run
    monkeypatch.setattr(vulkan.Model, "run", lambda *args: run(*args) | {"file": X[IDS] * np.float32(1.01)})
    status, output, _ = command("check model.onnx -i both.npz")
    assert status == 1
    assert [line.split()[-1] for line in output.splitlines()[2:4]] == ["ok", "FAILED"]
    assert "1.0e-02" in output


@pytest.mark.device
@pytest.mark.one_driver
def test_bench(command):
    result = report(command, "bench model.onnx --runs 2 --baseline")
    Path("a.json").write_text(json.dumps(result))
    kernels = report(command, "bench --compare a.json a.json")["kernels"]
    assert kernels and all(kernel["ratio"] == 1 for kernel in kernels)
    timings = result["timings"]
    assert {name: timing["runs"] for name, timing in timings.items()} == {"relax-vulkan": 2, "dlight": 2}


@pytest.mark.device
@pytest.mark.one_driver
def test_profile(command):
    result = report(command, "profile model.onnx -s x=64,4 --runs 1 --trace trace.json --html")
    shown = json.loads(re.search(r'id="data">(.*)</script>', Path("model.html").read_text())[1])
    assert [row["name"] for row in shown["rows"]] == [kernel["name"] for kernel in result["kernels"]]
    assert all("prim_func" in row["tir"] for row in shown["rows"])
    assert any("softmax" in kernel["operators"] for kernel in result["kernels"])
    assert all(
        kernel["bytes"] >= 2 * 64 * 4 * 4 for kernel in result["kernels"] if "check" not in kernel["name"]
    )
    assert min(result["limits"].values()) > 0
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    total = sum(kernel["seconds"] for kernel in result["kernels"])
    assert events[-1]["ts"] + events[-1]["dur"] == pytest.approx(1e6 * total, abs=0.01)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("missing.onnx", "cannot read 'missing.onnx'"),
        ("junk.onnx", "not an ONNX model"),
        ("junk.rvk", "already compiled"),
        ("custom.onnx", "custom.Warp"),
        ("double.onnx", "shaderFloat64"),
        ("model.onnx -s image=1,4", "'image', which is not an input"),
        ("model.onnx -s x=1,5", "axis 1 is fixed at 4"),
        ("model.onnx -s x=1;4", "Write it like"),
        ("model.onnx --precision fp4", "Use one of 'fp32'"),
        ("model.onnx -o missing/model.rvk", "a folder that exists"),
        ("model.onnx -o model.onnx", "would replace the model"),
    ],
)
def test_compile_refuses(command, line, message):
    assert_refused(command(f"compile --profile minimum {line}"), message)


@pytest.mark.device
@pytest.mark.one_driver
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run junk.rvk", "not a relax-vulkan model"),
        ("run model.onnx", "No value was given for 'x', 'ids'"),
        ("run model.onnx -i x.npy", "Say which input x.npy is"),
        ("run model.onnx -i x=missing.npy", "Cannot read missing.npy"),
        ("run model.onnx -i x=junk.npy", "not a whole .npy"),
        ("run model.onnx -i both.npz --device 9", "no Vulkan device 9"),
        ("check model.onnx -i image=x.npy", "no input named 'image'"),
        ("check model.onnx -i x=wide.npy", "shape [3, 5], but the model takes [n, 4]"),
        ("check custom.onnx", "custom.Warp"),
        ("check junk.rvk", "needs the ONNX or .pt2 file"),
        ("tune junk.rvk", "tuning needs the ONNX or .pt2 file"),
        ("bench junk.rvk --precision fp32", "--precision needs the ONNX or .pt2 file"),
        ("compile model.onnx -s x=10000000000,4", "Use smaller shapes"),
        ("explain model.onnx --precision fp4", "Use one of 'fp32'"),
        ("bench model.onnx -s x=100000000000,4", "The model needs at least"),
        ("bench double.onnx -i ids.npy", "dtype int64, but the model takes float64"),
    ],
)
def test_running_refuses(command, line, message):
    assert_refused(command(line), message)


def test_only_debug_shows_a_traceback(command, monkeypatch):
    monkeypatch.setattr(vulkan.api.functions, "device_info", lambda _: 1 / 0)
    assert_refused(command("devices"), "Unexpected ZeroDivisionError")
    with pytest.raises(ZeroDivisionError):
        command("devices --debug")


@pytest.mark.parametrize(
    ("variable", "message"),
    [("RELAX_VULKAN_LOADER", "loader was not found"), ("VK_DRIVER_FILES", "No Vulkan 1.1")],
)
def test_a_machine_without_vulkan_is_told_what_to_install(variable, message, tmp_path):
    script = "from targets.vulkan.tools.cli import main; main()"
    environment = {variable: str(tmp_path / "missing")}
    result = run_python("-c", script, "devices", folder=tmp_path, without=["tvm"], environment=environment)
    assert_refused((result.returncode, result.stdout, result.stderr.splitlines()[-1]), message)
    assert "apt install" in result.stderr


@pytest.mark.device
@pytest.mark.one_driver
def test_an_npy_output_is_one_array_or_else_comes_with_a_warning(command):
    np.save("doubles", np.arange(4.0))
    assert command("run double.onnx -i doubles.npy -o y.npy")[0] == 0
    np.testing.assert_array_equal(np.load("y.npy"), -np.arange(4.0), strict=True)
    status, _, errors = command("run model.onnx -i both.npz -o several.npy")
    assert status == 0 and "holds 2 outputs" in errors and set(np.load("several.npy")) == {"y", "file"}


@pytest.mark.device
@pytest.mark.one_driver
def test_an_npy_output_may_be_a_pipe(command):
    np.save("doubles", np.arange(4.0))
    os.mkfifo("pipe.npy")
    with open(os.open("pipe.npy", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        assert command("run double.onnx -i doubles.npy -o pipe.npy")[0] == 0
        np.testing.assert_array_equal(np.load(io.BytesIO(pipe.read())), -np.arange(4.0))


@pytest.mark.parametrize(
    "line",
    [
        "run model.onnx -i x=x.npy -i ids=ids.npy -o ./x.npy",
        "profile model.onnx -i both.npz --trace both.npz",
    ],
)
def test_no_output_replaces_an_input(command, line):
    assert_refused(command(line), "would replace an input")


@pytest.mark.device
@pytest.mark.one_driver
@pytest.mark.parametrize("line", ["compile", "check", "explain --kernels", "run", "run -i x.npy"])
def test_control_characters_in_names_do_not_reach_the_terminal(command, line):
    model = onnx.load("double.onnx")
    graph, node = model.graph, model.graph.node[0]
    graph.input[0].name = node.input[0] = "x\x1b]0;title\x07"
    graph.output[0].name = node.output[0] = "y\x9b2J\r"
    onnx.save(model, "named.onnx")
    np.save("x", np.zeros(4))
    _, output, errors = command(f"{line} named.onnx")
    assert (output + errors).replace("\n", "").replace("\t", "").isprintable()
    assert "\\x" in output + errors or line.startswith("explain")


@pytest.mark.device
@pytest.mark.one_driver
def test_profile_gives_no_rate_beyond_a_limit(command, monkeypatch):
    module = importlib.import_module("targets.vulkan.tools.cli.profile")
    monkeypatch.setattr(module, "measure_limits", lambda _device: Limits(1e9, 1e-9))
    status, output, _ = command("profile model.onnx -s x=64,4 --runs 1")
    row = next(line for line in output.splitlines() if line.startswith("softmax"))
    assert status == 0 and row.split()[-2:] == ["(0%)", "cached"]
