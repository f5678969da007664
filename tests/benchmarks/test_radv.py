"""These use RADV's compiler alone, so they need no device."""

import json
import re

import pytest

from benchmarks.radv import main_loop
from tests.processes import run_python, run_script

pytestmark = pytest.mark.radv
ENVIRONMENT = {"RELAX_VULKAN_VALIDATE": "0", "RELAX_VULKAN_POISON": "0"}


def test_the_main_loop_is_the_innermost_one_with_the_most_multiply_adds():
    assembly = """BB0:
        v_fmac_f32 v0, v1, v2
    BB1:
        v_fma_f32 v0, v1, v2, v3
        s_cbranch_scc1 BB3 ; forward
        buffer_load_b128 v[4:7], v8
        v_fmac_f32_e32 v0, v1, v2
        s_waitcnt vmcnt(0)
        v_mad_u32_u24 v0, v1, v2, v3
        s_branch BB1
    BB3:
        s_branch BB0"""
    loop = main_loop(assembly)
    assert (len(loop.code), loop.multiply_adds(64), loop.prefetched_share) == (7, 128, 0.5)
    # Beside tensor cores, FMAs are overhead.
    assert main_loop(assembly.replace("v_fma_f32", "v_wmma_f32_16x16x16_f16")).multiply_adds(64) == 4096
    assert main_loop("v_fma_f32 v0, v1, v2, v3") is None


def test_a_large_matmul_does_not_spill(tmp_path):
    arguments = ["-m", "benchmarks.radv", "512x512x512, weight", "--json", "radv.json"]
    result = run_python(*arguments, folder=tmp_path, environment=ENVIRONMENT)
    assert result.returncode == 0, result.stdout + result.stderr
    ((kernel, *_),) = json.loads((tmp_path / "radv.json").read_text())["results"].values()
    assert kernel["spills"] == 0 and kernel["registers"] > 0 and 0 < kernel["loop_fma_share"] < 1


def test_what_a_driver_keeps_of_a_pipeline_is_cached_on_disk(tmp_path):
    """The software drivers keep nothing."""
    script = """
        from benchmarks import kernels, radv
        from targets.vulkan.support import cache
        device = radv.open_null_device("navi21")
        kernel = kernels.matmul(8, 8, 8).compile(device.info)[0].kernels[0]
        device.build(kernel)
        (entry,) = cache.folder().glob("*.pipeline")
        first = entry.stat().st_ino
        device.build(kernel)
        assert entry.stat().st_ino == first and (size := entry.stat().st_size) > 100
        entry.write_bytes(b"damaged")
        device.build(kernel)
        assert entry.stat().st_size == size
    """
    run_script(script, folder=tmp_path, environment=ENVIRONMENT | {"RELAX_VULKAN_CACHE": "cache"})


def test_explain_shows_registers_and_spills(tmp_path):
    script = """
        import onnx
        from benchmarks import kernels, radv
        from targets.vulkan.tools.cli import app
        radv.open_null_device("navi21")
        onnx.save(kernels.matmul(8, 8, 8).model, "model.onnx")
        app(["explain", "model.onnx", "--kernels"])
    """
    assert re.search(
        r"VGPRs [1-9].*Spilled VGPRs 0", run_script(script, folder=tmp_path, environment=ENVIRONMENT)
    )
