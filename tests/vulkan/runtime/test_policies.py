"""What the runtime decides for real GPUs, on made-up reports of them."""

import ctypes
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from tvm import relax
from tvm.relax import op

from relax_passes.operators.attention import Attention, attend
from targets import vulkan
from targets.vulkan import runtime
from targets.vulkan.device.info import DeviceInfo, Feature
from targets.vulkan.device.profiles import PROFILES
from targets.vulkan.plan.expression import evaluate
from targets.vulkan.runtime import native
from tests.processes import run_script
from tests.vulkan.graphs import launches, make_module
from tests.vulkan.plan.released import RELEASED
from tests.vulkan.reports import CACHED, GIB, LOCAL, MAPPED, REPORT, VISIBLE, describe, policies
from tests.vulkan.runtime.building import build_loader
from tests.vulkan.runtime.kernels import add, kernel_of, record_add

AMD_DEVICE_COHERENT = 0x40
INTEGRATED_AMD = {
    "memoryHeaps": [[LOCAL, GIB // 4], [0, 8 * GIB]],
    "memoryTypes": [
        [LOCAL, 0],
        [MAPPED, 1],
        [LOCAL | MAPPED, 0],
        [MAPPED | CACHED, 1],
        [LOCAL | MAPPED | AMD_DEVICE_COHERENT, 0],
    ],
}
DISCRETE = {
    "memoryHeaps": [[LOCAL, 8 * GIB], [0, 16 * GIB], [LOCAL, GIB // 4]],
    "memoryTypes": [[LOCAL | MAPPED, 2], [MAPPED, 1], [MAPPED | CACHED, 1], [LOCAL, 0]],
}
PHONE = {
    "memoryHeaps": [[LOCAL, 4 * GIB]],
    "memoryTypes": [[LOCAL | MAPPED, 0], [LOCAL | VISIBLE | CACHED, 0]],
}


@pytest.mark.parametrize(
    ("report", "unified", "tensors", "staging"),
    [
        (INTEGRATED_AMD, True, [1, 3, 2], [3, 1, 2]),
        (DISCRETE, False, [3, 1, 2, 0], [2, 1, 0]),
        (PHONE, True, [0], [1, 0]),
    ],
    ids=["integrated AMD", "discrete", "phone"],
)
def test_small_heaps_come_last_and_outputs_are_staged_in_cached_memory(report, unified, tensors, staging):
    chosen = policies(REPORT | report | {"deviceType": 1 if unified else 2})
    assert (chosen["tensor_memory_types"], chosen["staging_memory_types"]) == (tensors, staging)


@pytest.fixture
def integrated_gpu(tmp_path):
    """The environment of a process whose device looks like one."""
    return build_loader("integrated_gpu_loader", tmp_path) | {"RELAX_VULKAN_POISON": "0"}


@pytest.mark.device
@pytest.mark.one_driver
def test_a_tensor_that_fits_a_binding_but_not_an_index_is_refused(tmp_path, integrated_gpu):
    script = """
        import pytest, sys
        from targets import vulkan
        from targets.vulkan import runtime

        device, (kernel,) = runtime.Device(0), vulkan.load(sys.argv[1])._plan.kernels
        with pytest.raises(vulkan.UnsupportedError, match="2147483648 elements, but its indices are signed"):
            device.record().dispatch(device.build(kernel), [device.allocate(1 << 31)] * 2, [1, 1])
    """
    module = make_module(op.bitwise_not, [((4,), "uint8")])
    vulkan.compile(module, device="minimum").save(tmp_path / "bytes.rvk")
    run_script(script, tmp_path / "bytes.rvk", folder=tmp_path, environment=integrated_gpu)


@pytest.mark.device
@pytest.mark.one_driver
def test_a_full_heap_gives_way_and_uncached_outputs_are_copied(tmp_path, integrated_gpu):
    script = """
        import ctypes, os, sys
        import numpy as np
        from targets import vulkan
        from targets.vulkan import runtime

        loader, device = ctypes.CDLL(os.environ["RELAX_VULKAN_LOADER"]), runtime.Device(0)
        def counts():
            return [loader.allocations_of(memory_type) for memory_type in range(3)]

        held = [device.allocate(200 << 20) for _ in range(3)]
        assert counts() == [1, 2, 0], counts()
        held.clear()
        os.environ["FULL"] = "1"
        device.allocate(200 << 20)
        assert counts() == [2, 2, 0], counts()

        del os.environ["FULL"]
        assert vulkan.load(sys.argv[1])(np.float32([[1, 1, 1]] * 2)).tolist() == [[2, 0, 4]] * 2
        assert counts() == [2, 3, 1] and loader.invalidated() == 1, counts()
    """
    run_script(script, RELEASED / "version1.rvk", folder=tmp_path, environment=integrated_gpu)


def test_a_submit_is_budgeted_by_the_size_of_the_device():
    integrated = policies(REPORT | {"deviceType": 1, "vendorID": 0x8086})["submit_work"]
    small, large, huge = (policies(REPORT | {"shaderSMCount": n})["submit_work"] for n in (8, 80, 800))
    assert integrated < small == large / 10 and large < huge <= 1e11


@pytest.mark.parametrize("profile", ["desktop", "mobile"])
def test_the_work_of_a_kernel_follows_its_multiply_adds(profile):
    module = make_module(op.matmul, [((1024, "k"), "float32"), (("k", 1024), "float32")])
    plan = vulkan.compile(module, device=profile)._plan
    launch = max(launches(plan, {}, PROFILES[profile], k=4096), key=lambda each: len(each.tensor_bytes))
    kernel, numbers = plan.kernels[launch.kernel], launch.numbers
    work = evaluate(kernel.work, dict(zip((scalar.name for scalar in kernel.scalars), numbers, strict=False)))
    for extent in numbers[len(kernel.scalars) :]:
        work *= extent
    assert 1 <= work / (1024 * 1024 * 4096) < 4


def test_the_work_of_attention_follows_the_capacity_of_its_cache():
    def work(capacity):
        def function(q, k, positions):
            return attend(
                relax.BlockBuilder.current(), Attention(after=0, origin="cache"), q, k, k, positions
            )

        types = [((1, 256, 32, 64), "float32"), ((1, capacity, 8, 64), "float32"), ((1,), "int32")]
        (kernel,) = vulkan.compile(make_module(function, types), device="mobile")._plan.kernels
        return evaluate(kernel.work, {})

    assert work(32768) > 30 * work(512)


@pytest.mark.device
@pytest.mark.one_driver
def test_kernels_of_older_files_get_a_bound_on_their_work():
    def submits(work):
        device, numbers = runtime.Device(0, submit_work=640), np.arange(64, dtype=np.int32)
        pipeline, recording = device.build(replace(kernel_of(add), work=work)), device.record()
        record_add(recording, pipeline, device.upload(numbers), device.allocate(numbers.nbytes), 1)
        return recording.submits

    assert submits(None) > submits(0) == 1


def preserving_special_values(spirv, device):
    words = native.query("preserving_code", ctypes.byref(native.span(spirv)), device=device.to_json())
    return np.uint32(words).tobytes()


def test_a_kernel_for_a_profile_preserves_special_values_where_the_device_can():
    def modes(spirv):
        subprocess.run(["spirv-val", "--target-env", "vulkan1.1", "-"], input=spirv, check=True)
        text = subprocess.run(
            ["spirv-dis", "-"], input=spirv, capture_output=True, check=True
        ).stdout.decode()
        return [line.split()[-1] for line in text.splitlines() if "Mode" in line and "NanPreserve" in line]

    module = make_module(lambda x: op.astype(op.exp(x), "float16"), [((8,), "float32")])
    (kernel,) = vulkan.compile(module, device="nvidia")._plan.kernels
    able = describe(REPORT)
    preserving = preserving_special_values(kernel.spirv, able)
    assert sorted(modes(preserving)) == ["16", "32"]
    assert preserving_special_values(preserving, able) == preserving
    only_single = replace(able, features=frozenset({Feature.PRESERVE_NAN32}))
    assert modes(preserving_special_values(kernel.spirv, only_single)) == ["32"]
    assert modes(preserving_special_values(kernel.spirv, DeviceInfo())) == []
