"""Partitioned models as files: from the command, in the cache, damaged, and run from C."""

import json
import os
import re
import struct
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, InvalidGraph

from targets import vulkan
from targets.vulkan import onnxruntime_provider
from targets.vulkan.onnxruntime_provider import library
from targets.vulkan.onnxruntime_provider.job import Job
from targets.vulkan.onnxruntime_provider.partitioning import write_partitioned
from targets.vulkan.onnxruntime_provider.partitioning.placement import Placement
from targets.vulkan.plan.request import Precision, Request
from tests.frontends.onnx.graphs import normal
from tests.processes import ROOT, run_script
from tests.vulkan.onnxruntime_provider.support import (
    DENSE,
    SPLIT,
    V,
    W,
    X,
    assert_agrees,
    only_vulkan,
    open_session,
    options_with,
    parse,
    placed,
    source_of,
)
from tests.vulkan.runtime.building import build_loader, run
from tests.vulkan.tools.cli.conftest import command  # noqa: F401
from tests.vulkan.tools.cli.support import assert_refused, report

pytestmark = [pytest.mark.device, pytest.mark.one_driver]
# A weight on each side.
MIXED = """g (float[5, 32] x) => (float[5, 32] y) {
    a = MatMul(x, w)  y = ai.onnx.ml.ArrayFeatureExtractor(a, order)
}"""


def stock_session(model, options=None, **provider_options):
    """A session made as an application in any language makes it."""
    library.register()
    options = options or options_with()
    options.add_provider_for_devices([library.ep_device()], provider_options)
    return onnxruntime.InferenceSession(source_of(model), options, enable_fallback=False)


def write(model, path, may_embed, device=None, **request):
    job = Job(Request(model.SerializeToString(), **request), device or vulkan.devices()[0], 0)
    return write_partitioned(job, path, may_embed)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """DENSE, with its partition in a file beside it."""
    path = tmp_path_factory.mktemp("compiled") / "model.onnx"
    write(parse(DENSE), path, may_embed=False)
    return path


def altered(path, **attributes):
    model = onnx.load(path)
    for attribute in model.graph.node[0].attribute:
        if attribute.name in attributes:
            attribute.CopyFrom(onnx.helper.make_attribute(attribute.name, attributes[attribute.name]))
    return model


def test_the_command_writes_one_file_that_any_session_loads(command):  # noqa: F811
    onnx.save(parse(SPLIT), "split.onnx", save_as_external_data=True, location="split.data")
    written = report(command, "compile split.onnx --onnxruntime --min-partition-work 0 --profile minimum")
    assert (written["file"], written["side_files"], len(written["partitions"])) == (
        "split_vulkan.onnx",
        [],
        2,
    )
    assert [node["operator"] for node in written["cpu_nodes"]] == ["Cast", "StringConcat", "Cast"]
    content = Path("split_vulkan.onnx").read_bytes()
    with pytest.warns(UserWarning, match="StringConcat"):
        ours = onnxruntime_provider.InferenceSession(content)
    for session in (ours, stock_session(content)):
        np.testing.assert_array_equal(session.run(None, {"x": X})[0], X @ W * 10 @ V)
    with pytest.raises(vulkan.InputError, match="compiled already"):
        open_session(content, precision="fp16")

    status, output, _ = command("compile split.onnx --onnxruntime -o small.onnx")
    assert status == 0 and "on the CPU 'first' (MatMul)" in output and "on Vulkan " not in output
    assert_refused(command("compile split_vulkan.onnx --onnxruntime"), "already compiled")
    assert_refused(command("compile split.onnx --onnxruntime -o split.data"), "would replace")
    assert_refused(command("compile junk.onnx --onnxruntime"), "not an ONNX model")
    assert_refused(command("compile model.pt2 --onnxruntime"), "takes an ONNX file")
    assert_refused(command("compile split.onnx --min-partition-work 0"), "is for --onnxruntime")


def test_the_command_fixes_values(command):  # noqa: F811
    text = "g (float[5, 32] x, int64[1] axes) => (float[32] y) { y = ReduceSum<keepdims = 0>(x, axes) }"
    onnx.save(parse(text), "sum.onnx")
    report(command, "compile sum.onnx --onnxruntime --min-partition-work 0 --value axes=[0] -o out.onnx")
    np.testing.assert_array_equal(stock_session("out.onnx", only_vulkan()).run(None, {"x": X})[0], X.sum(0))


def test_a_c_program_runs_it(compiled, tmp_path):
    page = (ROOT / "docs" / "onnxruntime.md").read_text()
    (code,) = re.findall(r"^```c\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    (tmp_path / "example.c").write_text(code)
    header = next(
        Path(os.environ.get("ONNXRUNTIME_ROOT", ROOT / "build/onnxruntime")).rglob("onnxruntime_c_api.h")
    )
    stock = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*"))
    (tmp_path / "libonnxruntime.so.1").symlink_to(stock)
    flags = ["-Wall", "-Werror", "-isystem", header.parent, stock, f"-Wl,-rpath,{tmp_path}"]
    run("cc", tmp_path / "example.c", "-o", tmp_path / "example", *flags)
    printed = run(tmp_path / "example", onnxruntime_provider.get_library_path(), compiled)
    assert list(map(float, printed.split())) == np.maximum(np.arange(32) @ W, 0).tolist()


def test_the_library_exports_two_functions_and_links_neither_python_nor_onnxruntime():
    path = onnxruntime_provider.get_library_path()
    exported = {line.split()[-1] for line in run("nm", "-D", "--defined-only", path).splitlines()}
    assert exported == {"CreateEpFactories", "ReleaseEpFactory"}
    needed = re.findall(r"NEEDED\s+(\S+?)\.so", run("objdump", "-p", path))
    assert "librvk" in needed and not [name for name in needed if re.search("python|tvm|onnx|proto", name)]


def test_a_model_in_memory_finds_its_files_by_the_option(compiled):
    with pytest.raises(InvalidGraph, match="ep.context_file_path"):
        stock_session(compiled.read_bytes())
    session = stock_session(compiled.read_bytes(), options_with(ep__context_file_path=compiled))
    assert_agrees(session, parse(DENSE), {"x": X})


def test_the_library_warns_of_a_model_that_was_not_compiled(capfd):
    stock_session(parse(DENSE))
    assert "relax-vulkan compile --onnxruntime" in capfd.readouterr().err


def test_a_model_for_another_device_is_refused(tmp_path):
    model = parse("g (float[256, 512] x) => (float[256, 512] y) { y = MatMul(x, w) }", w=normal(512, 512))
    nvidia = vulkan.api.functions.device_info("nvidia")
    write(model, tmp_path / "m.onnx", True, nvidia, precision=Precision.FP16)
    with pytest.raises(InvalidGraph, match=f"compiled for {nvidia.name}.*[Cc]ompile"):
        open_session(tmp_path / "m.onnx")


def test_what_the_provider_cannot_load_is_refused_by_name(compiled):
    content = compiled.with_name("model.onnx.0.rvk").read_bytes()
    newer = content[:8] + struct.pack("<I", 99) + content[12:]
    faults = [
        ({"ep_sdk_version": "2"}, "format version '2'.*Upgrade"),
        ({"embed_mode": 1, "ep_cache_context": newer}, "99.*Upgrade"),
        ({"embed_mode": 1, "ep_cache_context": content[:-300]}, "cut short"),
        ({"embed_mode": 1, "ep_cache_context": b""}, "Cannot load vulkan_partition_0"),
        ({"ep_cache_context": "gone.rvk"}, "Cannot read .*gone.rvk"),
        ({"ep_cache_context": f"../{compiled.parent.name}/model.onnx.0.rvk"}, "not in the model's folder"),
        ({"ep_cache_context": f"{compiled}.0.rvk"}, "not in the model's folder"),
    ]
    for attributes, message in faults:
        with pytest.raises(InvalidGraph, match=message):
            open_session(altered(compiled, **attributes), options_with(ep__context_file_path=compiled))


def test_a_node_that_does_not_match_its_partition_is_refused(compiled):
    model = onnx.load(compiled)
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.UINT8
    session = stock_session(model, options_with(ep__context_file_path=compiled))
    with pytest.raises(InvalidGraph, match="another model's"):
        session.run(None, {"x": X})
    model.graph.node[0].input.append("x")
    with pytest.raises(InvalidGraph, match="another model's"):
        stock_session(model, options_with(ep__context_file_path=compiled))


def test_bad_options_of_the_provider(compiled, tmp_path):
    with pytest.raises(InvalidArgument, match="`device` is 'gpu'"):
        stock_session(compiled, device="gpu")
    with pytest.raises(InvalidArgument, match="no option `precision`"):
        stock_session(compiled, precision="fp16")
    with pytest.raises(Fail, match="99"):
        stock_session(compiled, device="99")
    with pytest.raises(InvalidArgument, match="compiled already"):
        stock_session(compiled, options_with(ep__context_enable=1, ep__context_file_path=tmp_path / "c.onnx"))


def save_mixed(folder, order):
    model = parse(MIXED, order=np.tile(order, (1, 8)))
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 256
    (folder / "weights").unlink(missing_ok=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights")
    return folder / "model.onnx"


def test_the_external_data_of_bytes_is_found_by_the_option(tmp_path):
    path = save_mixed(tmp_path, np.arange(32))
    with pytest.raises(vulkan.ModelError, match="model_external_initializers_file_folder_path"):
        open_session(path.read_bytes())
    options = options_with(session__model_external_initializers_file_folder_path=tmp_path)
    assert_agrees(open_session(path.read_bytes(), options), path, {"x": X})
    (tmp_path / "weights").unlink()
    with pytest.raises(vulkan.ModelError, match="no file 'weights'"):
        open_session(path)


def test_the_cache_needs_no_compiler_and_notices_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("RELAX_VULKAN_CACHE", str(tmp_path / "cache"))
    path = save_mixed(tmp_path, np.arange(32))
    assert placed(open_session(path)) == (1, ["y"])
    script = """
        import json, numpy
        from targets.vulkan import onnxruntime_provider
        session = onnxruntime_provider.InferenceSession("model.onnx", min_partition_work=0)
        print(json.dumps(session.run(None, {"x": numpy.ones((5, 32), "f4")})[0][0].tolist()))
    """
    assert json.loads(run_script(script, folder=tmp_path, without=["tvm", "onnx"])) == [*W.sum(0)] * 8

    before = path.read_bytes()
    assert save_mixed(tmp_path, np.arange(32)[::-1]).read_bytes() == before
    assert_agrees(open_session(path), path, {"x": X})
    (weights,) = (tmp_path / "cache").rglob("*.weights")
    weights.write_bytes(bytes(weights.stat().st_size))
    assert_agrees(open_session(path), path, {"x": X})
    assert placed(open_session(path, min_partition_work=1e9))[0] == 0


def test_checkpoints_of_one_network_have_their_own_cache_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("RELAX_VULKAN_CACHE", str(tmp_path / "cache"))
    sessions = {}
    for shift in range(2):
        (folder := tmp_path / str(shift)).mkdir()
        path = save_mixed(folder, np.roll(np.arange(32), shift))
        sessions[path] = open_session(path)
    for path, session in sessions.items():
        # This reads the session's files again.
        session.set_providers(session.get_providers())
        assert_agrees(session, path, {"x": X})


def test_weights_that_are_replaced_while_it_compiles_are_not_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("RELAX_VULKAN_CACHE", str(tmp_path / "cache"))
    path = save_mixed(tmp_path, np.arange(32))
    place_all = Placement.place_all
    with monkeypatch.context() as patch:
        patch.setattr(
            Placement, "place_all", lambda self: (save_mixed(tmp_path, np.arange(32)[::-1]), place_all(self))
        )
        open_session(path)
    assert_agrees(open_session(path), path, {"x": X})


@pytest.mark.slow
def test_a_model_over_2_gb(tmp_path):
    layers, width = 36, 4096
    steps = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(layers))
    model = parse(f"""g (float[1, {width}] x0) => (float[1, {width}] y, float[1, {width}] x{layers}) {{
        {steps}  y = ai.onnx.ml.Binarizer<threshold = -1e9>(x{layers})
    }}""")
    expected = x = normal(1, width)
    with (tmp_path / "weights").open("wb") as file:
        for layer in range(layers):
            weight = np.random.default_rng(layer).standard_normal((width, width), np.float32) / 64
            expected = expected @ weight
            tensor = model.graph.initializer.add(name=f"w{layer}", data_type=1, dims=weight.shape)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": "weights", "offset": file.tell(), "length": weight.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            weight.tofile(file)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())

    def check(session):
        assert placed(session) == (1, ["y"])
        np.testing.assert_allclose(session.run(None, {"x0": x})[1], expected, atol=1e-3)

    check(open_session(tmp_path / "model.onnx"))
    job = Job(Request(tmp_path / "model.onnx"), vulkan.devices()[0])
    (side_file,) = write_partitioned(job, tmp_path / "out.onnx", may_embed=True).side_files
    assert side_file.stat().st_size > 2**31
    check(stock_session(tmp_path / "out.onnx"))


def test_a_new_session_follows_a_lost_device(compiled, tmp_path):
    script = """
        import os, sys, numpy
        from targets.vulkan.onnxruntime_provider import InferenceSession

        feeds = {"x": numpy.ones((1, 32), "f4")}
        session = InferenceSession(sys.argv[1])
        (expected,) = session.run(None, feeds)
        os.environ["FAIL"] = "QueueSubmit"
        try:
            session.run(None, feeds)
        except Exception as error:
            print(error)
        del os.environ["FAIL"]
        assert (InferenceSession(sys.argv[1]).run(None, feeds)[0] == expected).all()
    """
    environment = build_loader("failing_loader", tmp_path)
    printed = run_script(script, compiled, folder=tmp_path, environment=environment, without=["tvm", "onnx"])
    assert "device was lost. Make a new session" in printed
