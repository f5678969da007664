"""librvk as applications use it: from C, through its CMake package or its pkg-config file."""

import os
import re
import shutil

import numpy as np
import pytest
from tvm.relax import op

from benchmarks.cases import normal, small_case
from benchmarks.networks import NETWORKS
from targets import vulkan
from targets.vulkan.runtime import abi, native
from tests.processes import ROOT
from tests.vulkan.graphs import make_module, random
from tests.vulkan.plan.released import RELEASED
from tests.vulkan.runtime.building import PREFIX, SOURCES, build_loader, build_program, run

device, one_driver = pytest.mark.device, pytest.mark.one_driver


def test_the_library_exports_only_its_functions_and_needs_only_the_system():
    library = native.library_path(native.CORE)
    headers = "".join(path.read_text() for path in (ROOT / "targets/vulkan/runtime").rglob("*.h"))
    declared = set(re.findall(r"^RVK_API [^(]*\b(rvk_\w+)\(", headers, re.MULTILINE))
    assert {line.split()[-1] for line in run("nm", "-D", "--defined-only", library).splitlines()} == declared
    assert {f"rvk_{name}" for name in abi.FUNCTIONS} <= declared
    needed = re.findall(r"NEEDED\s+(\S+?)\.so", run("objdump", "-p", library))
    assert "libc" in needed and not [name for name in needed if re.search("python|tvm|vulkan", name)]


@device
def test_the_checks_from_c(tmp_path):
    assert "checks passed" in run(build_program(SOURCES / "checks.c", tmp_path), RELEASED, tmp_path)


@device
@one_driver
@pytest.mark.parametrize("memory", ["unified", pytest.param("staging", marks=pytest.mark.slow)])
def test_no_failure_ends_the_process_or_leaks(tmp_path, memory):
    switches = {"RELAX_VULKAN_MEMORY": memory, "RELAX_VULKAN_VALIDATE": "0"}
    environment = os.environ | build_loader("failing_loader", tmp_path) | switches
    lines = run(
        build_program(SOURCES / "faults.cc", tmp_path), RELEASED, tmp_path, env=environment
    ).splitlines()
    assert len(lines) == 2
    for line in lines:
        allocations, calls, losses, *left = map(int, re.findall(r"-?\d+", line))
        assert allocations > 500 and calls > 20 and losses > 20 and left == [0, 0], line


@device
@one_driver
def test_the_example_in_the_manual(tmp_path):
    (code,) = re.findall(
        r"^```c\n(.*?)^```$", (ROOT / "docs" / "c-api.md").read_text(), re.MULTILINE | re.DOTALL
    )
    (tmp_path / "example.c").write_text(code)
    shutil.copy(RELEASED / "version1.rvk", tmp_path / "model.rvk")
    assert run(build_program(tmp_path / "example.c", tmp_path), cwd=tmp_path).split() == list("204032")


@device
@one_driver
def test_the_lines_in_the_readme(tmp_path):
    (lines,) = re.findall(r"^```c\n(.*?)^```$", (ROOT / "README.md").read_text(), re.MULTILINE | re.DOTALL)
    (tmp_path / "example.c").write_text(f"""
        #include <rvk.h>
        #include <stdio.h>
        int main(void) {{
          const rvk_array input = {{RVK_FLOAT32, 2, (int64_t[]){{2, 3}}, (float[]){{1, 1, 1, -5, 5, -1}}}};
          rvk_model* model; rvk_device* device; rvk_session* session; const rvk_array* outputs;
          {lines}
          for (int i = 0; i < 6; ++i) printf("%g\\n", ((const float*)outputs->data)[i]);
        }}
    """)
    shutil.copy(RELEASED / "version1.rvk", tmp_path / "model.rvk")
    assert run(build_program(tmp_path / "example.c", tmp_path), cwd=tmp_path).split() == list("204032")


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    run("cmake", "-S", ROOT / "examples" / "c", "-B", folder, f"-DCMAKE_PREFIX_PATH={PREFIX}")
    run("cmake", "--build", folder)
    return folder


def assert_classifies_as_python(examples, folder, model, image):
    model.save(folder / "model.rvk")
    image.tofile(folder / "pixels")
    logits = model(image)
    assert (
        run(examples / "classify", "model.rvk", "pixels", "logits", cwd=folder)
        == f"class {logits.argmax()}\n"
    )
    assert (folder / "logits").read_bytes() == logits.tobytes()


def assert_embeds_as_python(examples, folder, model, lengths):
    model.save(folder / "model.rvk")
    sentences = [np.random.default_rng(n).integers(30, size=(1, n)) for n in lengths]
    run(examples / "embed", "model.rvk", "states", *(" ".join(map(str, s[0])) for s in sentences), cwd=folder)
    states = []
    for tokens in sentences:
        others = {"attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
        states.append(model(*(others.get(port.name, tokens) for port in model.inputs)).tobytes())
    assert (folder / "states").read_bytes() == b"".join(states)


@device
@one_driver
def test_the_examples_give_the_bits_that_python_gives(examples, tmp_path):
    case = small_case("y = MatMul (x, w)", normal({"x": (1, 12)}), normal({"w": (12, 10)}))
    assert_classifies_as_python(examples, tmp_path, vulkan.compile(case.model), case.feeds["x"])
    types = [([1, "n"], "int64"), ([30, 8], "float32")]
    encoder = make_module(lambda tokens, table: op.nn.softmax(op.take(table, tokens, 0), 1), types, 1)
    assert_embeds_as_python(
        examples, tmp_path, vulkan.compile(encoder, weights=[random(30, 8)]), [3, 1, 40, 3]
    )


@device
@pytest.mark.slow
def test_resnet50_and_minilm_give_the_bits_that_python_gives(examples, tmp_path):
    resnet = NETWORKS["resnet50"]()
    model = vulkan.compile(resnet.path, resnet.shapes)
    assert_classifies_as_python(examples, tmp_path, model, resnet.feeds["input"])
    assert_embeds_as_python(
        examples, tmp_path, vulkan.compile(NETWORKS["minilm"]().path), [1, 7, 128, 33, 512, 7]
    )
