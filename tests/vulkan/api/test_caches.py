import os
from dataclasses import replace

import numpy as np
import onnx
import pytest
import tvm

from benchmarks.cases import normal, small_case
from targets import vulkan
from targets.vulkan.api import compile_cache
from targets.vulkan.compiler import driver
from targets.vulkan.device import records
from targets.vulkan.device.profiles import PROFILES
from targets.vulkan.plan.request import Request
from targets.vulkan.support import cache, content, identity
from tests.processes import run_script

DEVICE = PROFILES["mobile"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RELAX_VULKAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("RELAX_VULKAN_TUNING", str(tmp_path / "tuning"))
    return cache.folder()


def save(path, scale=1.0, **options):
    case = small_case("y = Add (x, w)", normal({"x": (2, 400)}), normal({"w": (400,)}, scale))
    onnx.save(case.model, path, **options)
    return path


@pytest.fixture
def compiles(monkeypatch):
    """Compiles a file, and says whether the compiler had to run."""
    calls, compile_plan = [], driver.compile_plan
    monkeypatch.setattr(driver, "compile_plan", lambda *a, **k: calls.append(1) or compile_plan(*a, **k))

    def run(path, shapes=None, device=DEVICE):
        calls.clear()
        compile_cache.compile_cached(Request(path, shapes), device)
        return bool(calls)

    return run


def test_whatever_decides_the_result_is_in_the_key(compiles, tmp_path, monkeypatch):
    path = save(tmp_path / "model.onnx")
    assert compiles(path) and not compiles(path)
    assert compiles(path, shapes={"x": (2, 400)})
    assert compiles(path, device=replace(DEVICE, max_invocations=128))
    with tvm.transform.PassContext(disabled_pass=["FoldPads"]):
        assert compiles(path)
    assert compiles(save(path, scale=2.0)) and not compiles(path)
    records.store(DEVICE, {"a signature": {}})
    assert compiles(path)
    assert any(b"def compile_plan(" in path.read_bytes() for path in identity.compiler_sources())
    monkeypatch.setattr(compile_cache, "compiler_digest", lambda: b"edited")
    assert compiles(path)


@pytest.mark.parametrize("piece_bytes", [*range(10, 13), 1 << 20])
def test_a_model_with_external_data_is_not_cached(compiles, tmp_path, monkeypatch, piece_bytes):
    monkeypatch.setattr(content, "_PIECE_BYTES", piece_bytes)
    path = save(tmp_path / "model.onnx", save_as_external_data=True)
    assert compiles(path) and compiles(path)


def test_a_damaged_entry_is_made_again_and_an_unwritable_folder_is_no_error(
    compiles, folder, tmp_path, monkeypatch
):
    path = save(tmp_path / "model.onnx")
    compiles(path)
    (entry,) = folder.glob("*.model")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert compiles(path) and not compiles(path)
    monkeypatch.setenv("RELAX_VULKAN_CACHE", str(path))
    assert compiles(path)


def test_the_entries_used_longest_ago_go(folder, monkeypatch):
    monkeypatch.setattr(cache, "CAPACITY", 300)
    for age, name in enumerate(["a.model", "b.model"]):
        cache.write_pieces(name, [bytes(132)])
        os.utime(folder / name, (age, age))
    assert cache.find("a.model").read_bytes() == bytes(132)
    cache.write_pieces("c.model", [bytes(132)])
    cache.write_pieces("oversized.model", [bytes(300), b"!"])
    assert sorted(path.name for path in folder.iterdir()) == ["a.model", "c.model"]


@pytest.mark.device
def test_a_second_compile_needs_no_tvm(tmp_path):
    np.save(tmp_path / "y.npy", vulkan.compile(save(tmp_path / "model.onnx"))(np.ones((2, 400))))
    script = """
        import numpy as np
        from targets import vulkan
        np.testing.assert_array_equal(vulkan.compile("model.onnx")(np.ones((2, 400))), np.load("y.npy"))
    """
    run_script(script, folder=tmp_path, without=["tvm", "onnx"])


@pytest.mark.parametrize("device", ["mobile", pytest.param(0, marks=pytest.mark.device)])
def test_an_entry_with_a_damaged_weight_is_made_again(folder, tmp_path, device):
    path = save(tmp_path / "model.onnx")
    weight = onnx.numpy_helper.to_array(onnx.load(path).graph.initializer[0]).tobytes()
    vulkan.compile(path, device=device)
    (entry,) = folder.glob("*.model")
    entry.write_bytes(entry.read_bytes().replace(weight, weight[::-1]))
    assert weight not in entry.read_bytes()
    vulkan.compile(path, device=device)
    assert weight in entry.read_bytes()
