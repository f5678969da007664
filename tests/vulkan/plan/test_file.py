import json
import os
import stat
import struct
import subprocess

import ml_dtypes
import numpy as np
import pytest
from tvm import relax

from targets import vulkan
from targets.vulkan.plan.file import ALIGNMENT, VERSION, write_model
from targets.vulkan.plan.steps import Plan
from targets.vulkan.runtime.model_file import ModelFile
from tests.vulkan.graphs import make_module, random
from tests.vulkan.plan.released import RELEASED


def read_model(path):
    return ModelFile.open(path).compiled()


@pytest.fixture(scope="module")
def model():
    """It has weights, symbolic sizes, host loops and branches, and needs no device."""
    types = [(["n", 8], "float32"), ([8, 8], "float32")]
    mod = make_module(lambda x, w: relax.op.sort(relax.op.matmul(x, w), axis=0), types, num_input=1)
    return vulkan.compile(mod, weights=[random(8, 8)], device="mobile")


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "a modèle.rvk")
    return tmp_path / "a modèle.rvk"


def test_the_file_holds_the_whole_model(model, path):
    plan, weights = read_model(path)
    assert plan == model._plan
    assert weights.keys() == model._weights.keys() != set()
    for name, array in weights.items():
        np.testing.assert_array_equal(array, model._weights[name], strict=True)


def test_every_type_and_rank_comes_back_from_an_aligned_place(tmp_path):
    dtypes = [
        "bool",
        "f2",
        "f4",
        "f8",
        "c8",
        "i1",
        "i2",
        "i4",
        "i8",
        "u1",
        "u2",
        "u4",
        "u8",
        ml_dtypes.bfloat16,
    ]
    generator = np.random.default_rng(0)
    weights = {
        f"{dtype} {shape}": np.array(generator.integers(0, 100, shape)).astype(dtype).T
        for dtype in dtypes
        for shape in [(), (0, 2), (3,), (3, 5)]
    }
    write_model(tmp_path / "model.rvk", {"main": (Plan("", (), (), (), (), ()), weights)})
    found = read_model(tmp_path / "model.rvk")[1]
    assert {name: (a.shape, a.tobytes()) for name, a in found.items()} == {
        name: (a.shape, a.tobytes()) for name, a in weights.items()
    }
    # As docs/model-file.md tells another reader to find them.
    data = (tmp_path / "model.rvk").read_bytes()
    offset = 32 + struct.unpack_from("<Q", data, 16)[0]
    for blob, array in zip(json.loads(data[32:offset])["blobs"], weights.values(), strict=True):
        assert offset % ALIGNMENT == 0 and data[offset : offset + blob["size"]] == array.tobytes()
        offset += -(-blob["size"] // ALIGNMENT) * ALIGNMENT


@pytest.mark.parametrize("version", [1, 2, VERSION])
def test_no_changed_byte_and_no_cut_goes_unnoticed(path, version):
    data = (path if version == VERSION else RELEASED / f"version{version}.rvk").read_bytes()
    generator = np.random.default_rng(0)
    for position in [*range(64), *generator.integers(64, len(data), 100), len(data) - 1]:
        changed = bytearray(data)
        changed[position] ^= 1 << generator.integers(8)
        for damaged in (changed, data[:position]):
            path.write_bytes(damaged)
            with pytest.raises(vulkan.ModelError):
                read_model(path)


def test_a_thousand_corruptions_are_all_refused(path):
    data = path.read_bytes()
    for seed in range(1000):
        generator, damaged = np.random.default_rng(seed), bytearray(data)
        # A third fall in the header, which is read before the checksum is known.
        start, length = generator.integers(60 if seed % 3 == 0 else len(data)), generator.integers(1, 65)
        noise = generator.bytes(length)
        if seed % 4 == 0:
            damaged[start : start + length] = noise
        elif seed % 4 == 1:
            damaged[start] ^= 1 << generator.integers(8)
        elif seed % 4 == 2:
            damaged[start:start] = noise
        else:
            del damaged[start : start + length]
        assert damaged != data
        path.write_bytes(damaged)
        with pytest.raises(vulkan.ModelError):
            read_model(path)


def test_a_file_of_each_version_is_kept():
    for version in range(1, VERSION + 1):
        assert (RELEASED / f"version{version}.rvk").read_bytes()[8:12] == struct.pack("<I", version)


@pytest.mark.device
@pytest.mark.parametrize("saved_again", [False, True])
def test_files_of_every_version_answer_rightly(saved_again, tmp_path):
    def load(version):
        model = vulkan.load(RELEASED / f"version{version}.rvk")
        if saved_again:
            model.save(tmp_path / "again.rvk")
        return vulkan.load(tmp_path / "again.rvk") if saved_again else model

    x = np.float32([[1, 1, 1], [-5, 5, -1]])
    first, second, third = map(load, (1, 2, 3))
    np.testing.assert_array_equal(first(x), np.maximum(x + [1, -2, 3], 0))
    # It branches on a tensor, which takes the steps `read` and `alias`.
    np.testing.assert_array_equal(second(x, True), x + [1, -2, 3])
    np.testing.assert_array_equal(second(x, False), -x)
    # It has a kernel for tensor cores beside one for any device, which takes the step `prefer`.
    halves = (np.arange(16 * 256).reshape(16, 256) % 3).astype("float16")
    np.testing.assert_array_equal(third(halves), halves.astype("float32") @ halves.T)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"PK" + data, "not a relax-vulkan model"),
        (lambda data: data[:8] + struct.pack("<I", 4) + data[12:], "format version 4, .* versions up to 3"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:10], "cut short"),
        (lambda data: data + b"\0", "damaged"),
        (lambda data: data[:100] + b"\0" + data[101:], "checksum"),
    ],
)
def test_the_message_names_the_damage(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(vulkan.ModelError, match=message):
        vulkan.load(path)


@pytest.mark.device
@pytest.mark.one_driver
@pytest.mark.parametrize(
    "spoil",
    [
        os.remove,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(bytes(path.stat().st_size)),
    ],
    ids=["removed", "emptied", "written over"],
)
def test_a_loaded_model_saves_itself_whatever_became_of_its_file(path, spoil, tmp_path):
    content, loaded = path.read_bytes(), vulkan.load(path)
    spoil(path)
    loaded.save(tmp_path / "copy.rvk")
    assert (tmp_path / "copy.rvk").read_bytes() == content


@pytest.mark.device
@pytest.mark.one_driver
def test_a_damaged_weight_is_found_at_load(path):
    path.write_bytes(path.read_bytes()[:-1] + b"\1")
    with pytest.raises(vulkan.ModelError, match="checksum does not match"):
        vulkan.load(path)


def test_a_path_that_cannot_be_used_is_named(model, tmp_path):
    with pytest.raises(vulkan.ModelError, match="Cannot read .*missing.rvk"):
        vulkan.load(tmp_path / "missing.rvk")
    os.mkfifo(tmp_path / "pipe")
    for no_file in (tmp_path, tmp_path / "pipe", "a\0b"):
        with pytest.raises(vulkan.ModelError, match="Cannot read"):
            vulkan.load(no_file)
    with pytest.raises(vulkan.ModelError, match="Cannot write .*missing"):
        model.save(tmp_path / "missing" / "model.rvk")


def test_a_failed_save_keeps_the_old_file_and_leaves_nothing(model, path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(vulkan.ModelError, match="No space left"):
        model.save(path)
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


def test_a_save_follows_a_link_and_keeps_the_mode(model, path, tmp_path):
    content, link = path.read_bytes(), tmp_path / "latest.rvk"
    path.write_bytes(b"old")
    path.chmod(0o600)
    link.symlink_to(path.name)
    model.save(link)
    assert link.is_symlink() and path.read_bytes() == content and stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_save_writes_into_a_pipe(model, path, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with subprocess.Popen(["timeout", "20", "cat", pipe], stdout=(tmp_path / "copy").open("wb")):
        model.save(pipe)
    assert pipe.is_fifo() and (tmp_path / "copy").read_bytes() == path.read_bytes()
