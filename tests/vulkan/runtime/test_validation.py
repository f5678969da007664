"""Files whose checksum is right, and whose plan is not."""

import base64
import hashlib
import json
import struct
import zlib

import numpy as np
import pytest
import safetensors.numpy

from targets import vulkan
from targets.vulkan.plan.file import MAGIC
from targets.vulkan.runtime import open_device
from targets.vulkan.runtime.model_file import ModelFile
from tests.vulkan.plan.released import RELEASED


def parts(version):
    data = (RELEASED / f"version{version}.rvk").read_bytes()
    end = 60 + struct.unpack_from("<Q", data, 12)[0]
    return json.loads(data[60:end]), data[end:]


def sealed(folder, plan, tensors):
    text = plan if isinstance(plan, bytes) else json.dumps(plan).encode()
    header = struct.pack("<8sIQQ", MAGIC, 2, len(text), len(tensors))
    digest = hashlib.sha256(struct.pack("<I", 2) + text + tensors).digest()
    (folder / "model.rvk").write_bytes(header + digest + text + tensors)
    return folder / "model.rvk"


def parts3():
    data = (RELEASED / "version3.rvk").read_bytes()
    end = 32 + struct.unpack_from("<Q", data, 16)[0]
    return json.loads(data[32:end]), data[end:]


def sealed3(plan, blobs):
    text = json.dumps(plan).encode()
    text += b" " * (-(32 + len(text)) % 256)
    return [struct.pack("<8sIIQQ", MAGIC, 3, zlib.crc32(text), len(text), len(blobs)), text, blobs]


def record(plan, kind):
    """The first kernel, port or step of a kind."""
    return plan[kind][0] if kind in plan else next(step for step in plan["steps"] if step["kind"] == kind)


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("dispatch", {"kernel": 7}, "no kernel 7"),
        ("dispatch", {"kernel": -1}, "no kernel -1"),
        ("dispatch", {"kernel": "0"}, "the kernel of a dispatch has a wrong type"),
        ("dispatch", {"source": 7}, "no source 7"),
        ("dispatch", {"numbers": []}, "wrong count of arguments"),
        ("dispatch", {"buffers": ["a", "b", "c"]}, "nothing defines the buffer 'a'"),
        ("dispatch", {"kind": "shell"}, "'shell' is no kind of step"),
        ("dispatch", {"kind": "break"}, "a break is in no loop"),
        ("allocate", {"size": "__import__('os')"}, "nothing defines the value"),
        ("allocate", {"size": ["eval", 1]}, "is no expression"),
        ("allocate", {"size": ["+", 1]}, "is no expression"),
        ("allocate", {"size": ["+", 1, None]}, "null is no expression"),
        ("allocate", {"size": 1.5}, "is no integer"),
        ("inputs", {"dtype": "object"}, "'object' is no type of a tensor"),
        ("outputs", {"dtype": "f4,O"}, "is no type of a tensor"),
        ("outputs", {"shape": [-3]}, "is no shape"),
        ("outputs", {"buffer": "nowhere"}, "nothing defines the buffer 'nowhere'"),
        ("kernels", {"spirv": base64.b64encode(bytes(64)).decode()}, "not a whole SPIR-V module"),
        ("kernels", {"features": ["telepathy"]}, "telepathy"),
        ("kernels", {"workgroup_size": [1, 1]}, "the workgroup_size of a kernel has a wrong type"),
        ("kernels", {"workgroup_size": [0, 1, 1]}, "empty workgroup"),
        ("kernels", {"argument_bytes": 4}, "argument outside its block"),
        ("kernels", {"launch_params": ["blockIdx.w"]}, "unknown launch parameter"),
        ("kernels", {"loop_iterations": "stranger"}, "a scalar that it lacks"),
    ],
)
def test_the_fault_is_named(tmp_path, kind, change, message):
    plan, tensors = parts(1)
    record(plan, kind).update(change)
    with pytest.raises(vulkan.ModelError, match=f"model.rvk does not hold a valid plan: .*{message}"):
        vulkan.load(sealed(tmp_path, plan, tensors))


@pytest.mark.parametrize("text", [b"", b"[]", b"{}", b"\xff", b"{} {}", b'"\\'], ids=range(6))
def test_what_is_no_plan_is_refused(tmp_path, text):
    with pytest.raises(vulkan.ModelError, match="does not hold a valid plan"):
        vulkan.load(sealed(tmp_path, text, parts(1)[1]))


@pytest.mark.parametrize(
    ("text", "message"),
    [(b"[" * 100_000, "nested more than 512 deep"), (b"[" + b"0," * (1 << 23), "more than 8388608 values")],
    ids=["deep", "wide"],
)
def test_a_plan_past_the_limits_is_refused(tmp_path, text, message):
    with pytest.raises(vulkan.ModelError, match=message):
        vulkan.load(sealed(tmp_path, text, parts(1)[1]))


def test_a_plan_too_long_is_refused_unread(tmp_path):
    with (tmp_path / "model.rvk").open("wb") as sparse:
        sparse.write(struct.pack("<8sIIQQ", MAGIC, 3, 0, 1 << 36, 0))
        sparse.truncate(32 + (1 << 36))
    with pytest.raises(vulkan.ModelError, match="it passes 256 MiB"):
        vulkan.load(tmp_path / "model.rvk")


@pytest.mark.parametrize(
    ("offsets", "shape"), [([0, 16], [2]), ([-4, 8], [1]), ([8, 0], [0]), ([0, 8], [3]), ([0, 7], [1])]
)
def test_a_weight_that_its_bytes_do_not_hold_is_refused(tmp_path, offsets, shape):
    table = json.dumps({"w": {"dtype": "F32", "shape": shape, "data_offsets": offsets}}).encode()
    with pytest.raises(vulkan.ModelError, match="the weight 'w' (lies outside|does not fit)"):
        vulkan.load(sealed(tmp_path, parts(1)[0], len(table).to_bytes(8, "little") + table + bytes(8)))


def test_old_weights_of_every_type_read_as_safetensors_wrote_them(tmp_path):
    dtypes = ["bool", "f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
    weights = {dtype: np.arange(7 * i).reshape(i, 7).astype(dtype) for i, dtype in enumerate(dtypes)}
    plan = dict.fromkeys(("inputs", "outputs", "kernels", "sources", "steps"), ()) | {"compiled_for": ""}
    found = ModelFile.open(sealed(tmp_path, plan, safetensors.numpy.save(weights))).compiled()[1]
    assert found.keys() == weights.keys()
    for name, array in found.items():
        np.testing.assert_array_equal(array, weights[name], strict=True)


def test_old_files_of_every_length_have_the_checksum_that_hashlib_gives(tmp_path):
    plan, tensors = parts(1)
    for spaces in range(130):
        ModelFile.open(sealed(tmp_path, json.dumps(plan).encode() + b" " * spaces, tensors))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda plan: plan["entries"].clear(), "no entry point"),
        (lambda plan: plan["entries"].append(plan["entries"][0]), "two entry points have one name"),
        (lambda plan: plan["blobs"].pop(), "do not fill the file"),
        (lambda plan: plan["blobs"][0].update(size=-1), "lies outside the file"),
        (lambda plan: plan["blobs"][0].update(size=1 << 62), "lies outside the file"),
        (lambda plan: plan["entries"][0]["kernels"][0].update(spirv=99), "no blob 99"),
        (lambda plan: plan["entries"][0]["weights"][0].update(shape=[5]), "does not fit its bytes"),
        (lambda plan: plan["entries"][0]["state"][0].update(shape=[5]), "a weight of another size"),
        (lambda plan: plan["entries"][1]["state"][0].update(initial=None), "disagree on the state"),
    ],
)
def test_the_fault_of_a_file_with_entry_points_is_named(change, message):
    plan, blobs = parts3()
    change(plan)
    with pytest.raises(vulkan.ModelError, match=f"does not hold a valid plan: .*{message}"):
        ModelFile.from_pieces(sealed3(plan, blobs), "model.rvk")


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def test_a_wrong_type_anywhere_is_refused(tmp_path):
    plan, tensors = parts(2)
    ModelFile.open(sealed(tmp_path, plan, tensors))
    for node, key in list(places(plan)):
        original, node[key] = node[key], {"no": "field takes this"}
        with pytest.raises(vulkan.ModelError):
            ModelFile.open(sealed(tmp_path, plan, tensors))
        node[key] = original


@pytest.mark.device
@pytest.mark.one_driver
def test_what_the_device_lacks_is_refused_before_anything_is_allocated(tmp_path):
    def opened(kind, change):
        plan, tensors = parts(1)
        record(plan, kind).update(change)
        return vulkan.load(sealed(tmp_path, plan, tensors))

    grows = opened("allocate", {"size": ["*", parts(1)[0]["inputs"][0]["shape"][0], 1 << 50]})
    reserved = open_device().reserved_bytes
    with pytest.raises(vulkan.UnsupportedError, match=r"needs at least \d+ MiB, but .* has \d+ MiB"):
        grows(np.zeros((1, 3)))
    with pytest.raises(vulkan.UnsupportedError, match="needs at least"):
        opened("allocate", {"size": 1 << 50})
    with pytest.raises(vulkan.UnsupportedError, match="needs cooperative matrices"):
        opened("kernels", {"matrix_shape": [3, 5, 7]})
    assert open_device().reserved_bytes == reserved
