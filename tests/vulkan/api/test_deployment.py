"""What building and running a model file need, and what they do without."""

import re
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

import relax_passes as rp
from benchmarks.cases import normal, small_case
from targets import cpu, vulkan
from targets.vulkan.device.profiles import PROFILES
from targets.vulkan.plan.request import Precision
from targets.vulkan.support import versions
from tests.processes import ROOT, run_python, run_script
from tests.vulkan.plan.released import RELEASED
from tests.vulkan.tools.cli.support import HEADER

COMMAND = "from targets.vulkan.tools.cli import main; main()"
# The transposed weight is prepared by code that is compiled for the host.
PRODUCT = "g (float[2, 40] x) => (float[2, 40] y) { t = Transpose (w)  p = MatMul (x, t)  y = Relu (p) }"


@pytest.fixture
def folder(tmp_path):
    model = onnx.parser.parse_model(HEADER + PRODUCT)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(40, k=1, dtype="f4"), "w"))
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path


def test_compiling_for_a_profile_needs_no_loader_and_no_program(folder):
    bare = {"PATH": "", "CC": "missing", "CXX": "missing", "RELAX_VULKAN_LOADER": "missing"}
    arguments = ["compile", "model.onnx", "--profile", "desktop"]
    result = run_python("-X", "importtime", "-c", COMMAND, *arguments, folder=folder, environment=bare)
    assert "tvm.relax" in result.stderr and "torch.nn" not in result.stderr
    assert result.returncode == 0 and "Preparing the weights" in result.stderr, result.stderr
    assert (folder / "model.rvk").exists()


@pytest.mark.device
@pytest.mark.one_driver
def test_a_model_file_runs_without_tvm_onnx_or_torch(tmp_path):
    script = """
        import sys
        import numpy as np
        from targets import vulkan
        from targets.vulkan.tools import cli

        model = sys.argv[1]
        np.save("x.npy", vulkan.load(model)([[0, 0, 0]]))
        for line in ("run -i x.npy", "bench --json", "profile -o page.html"):
            sys.argv[1:] = [*line.split(), model]
            try:
                cli.main()
            except SystemExit as stop:
                assert not stop.code, stop.code
        assert not {"tvm", "onnx", "torch", "relax_passes"} & sys.modules.keys()

        from importlib.util import find_spec
        assert find_spec("torch")
    """
    # With the path of this process, on which all three can be found.
    path = {"PYTHONPATH": str(ROOT)}
    output = run_script(script, RELEASED / "version1.rvk", folder=tmp_path, environment=path)
    assert "2.0 0.0 6.0" in output and "Measured limits" in output
    assert "OpEntryPoint" in (tmp_path / "page.html").read_text()


def test_the_versions_are_those_that_the_package_asks_for():
    text = (ROOT / "pyproject.toml").read_text()
    assert set(re.findall(r'"(apache-tvm[\w-]*)==([^"]+)"', text)) == set(versions.REQUIRED.values())


@pytest.mark.parametrize("command", ["compile", "explain"])
def test_another_tvm_is_named(folder, command):
    (folder / "tvm.py").write_text("__version__ = '0.28.0'")
    result = run_python("-c", COMMAND, command, "model.onnx", "--profile", "desktop", folder=folder)
    assert result.returncode == 1
    assert re.search(r"error: relax-vulkan needs apache-tvm 0\.27.* is 0\.28\.0\. Run `pip", result.stderr)


def test_another_tvm_does_not_get_the_back_end(monkeypatch):
    monkeypatch.setattr(sys.modules["tvm"], "__version__", "0.26.0")
    with pytest.raises(vulkan.UnsupportedError, match="is 0.26.0"):
        vulkan.target("desktop")


def test_two_processes_share_a_cache(tmp_path):
    script = """
        import os
        from targets.vulkan.support import cache

        contents = [bytes([n]) * 100_000 * n for n in (1, 2)]
        cache.write_pieces("entry.model", [contents[0]])
        child = os.fork()
        for _ in range(50):
            cache.write_pieces("entry.model", [contents[child == 0]])
            assert cache.find("entry.model").read_bytes() in contents
        assert child == 0 or os.waitpid(child, 0)[1] == 0
    """
    run_script(script, folder=tmp_path, environment={"RELAX_VULKAN_CACHE": str(tmp_path / "cache")})
    assert [path.name for path in (tmp_path / "cache").glob("*/*")] == ["entry.model"]


@pytest.mark.parametrize("own", ["targets.py", "targets/__init__.py"])
def test_troubleshooting_names_a_hidden_package(tmp_path, own):
    (tmp_path / own).parent.mkdir(exist_ok=True)
    (tmp_path / own).touch()
    # -S leaves out an editable install's finder, which would come before the user's folder.
    result = run_python("-S", "-c", "from targets import vulkan", folder=tmp_path)
    message = re.search(r"ImportError: (.*) \(", result.stderr)[1]
    assert f"`{message}`" in (ROOT / "docs" / "troubleshooting.md").read_text()


def test_weights_that_outgrow_the_device_are_refused_before_they_are_prepared(monkeypatch):
    case = small_case("y = MatMul (x, w)", normal({"x": (1, 2048)}), normal({"w": (2048, 2048)}))
    monkeypatch.setattr(cpu, "run", lambda *_: pytest.fail("the weights were prepared"))
    with pytest.raises(vulkan.UnsupportedError, match="needs at least 16 MiB, but desktop GPU has 8 MiB"):
        case.compile(replace(PROFILES["desktop"], memory_bytes=8 << 20))


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_weights_that_outgrow_the_host_are_refused_before_they_are_made(precision):
    nodes = "w = ConstantOfShape (sizes)  y = MatMul (x, w)"
    case = small_case(nodes, normal({"x": (1, 250_000)}), {"sizes": np.array([250_000, 250_000])})
    roomy = replace(PROFILES["desktop"], max_storage_buffer_bytes=1 << 40)
    with pytest.raises(rp.Error, match=r"needs at least \d+ MiB, but the host has"):
        case.compile(roomy, precision=Precision(precision))
