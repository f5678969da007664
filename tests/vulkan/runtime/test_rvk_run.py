import shutil
import subprocess

import ml_dtypes
import numpy as np
import pytest

from targets.vulkan.plan.file import write_model
from targets.vulkan.plan.steps import Plan, Port
from tests.vulkan.plan.released import RELEASED
from tests.vulkan.runtime.building import PREFIX, run

pytestmark = [pytest.mark.device, pytest.mark.one_driver]
COMMAND = PREFIX / "bin" / "rvk-run"
X = np.float32([[1, 1, 1], [-5, 5, -1]])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(RELEASED / "version1.rvk", "a modèle.rvk")
    np.save("x.npy", X)
    return tmp_path


def write_identity(name, dtype, rank):
    port = Port(name, dtype, tuple("abc"[:rank]), "x")
    write_model("identity.rvk", {"main": (Plan("", (port,), (port,), (), (), ()), {})})


def test_released_files_give_their_old_answers(folder):
    assert run(COMMAND, "a modèle.rvk", "--input", "x.npy", "--output", "out/1").endswith("float32[2, 3]\n")
    (result,) = (folder / "out" / "1").iterdir()
    np.testing.assert_array_equal(np.load(result), np.maximum(X + np.float32([1, -2, 3]), 0), strict=True)
    second = RELEASED / "version2.rvk"
    x, flag = (line.split()[1].rstrip(":") for line in run(COMMAND, second, "--describe").splitlines()[1:3])
    np.save("no.npy", False)
    assert " ms " in run(COMMAND, second, "-i", f"{flag}=no.npy", f"--input={x}=x.npy", "-o", "2", "--times")
    np.testing.assert_array_equal(np.load(*(folder / "2").iterdir()), -X, strict=True)
    run(COMMAND, RELEASED / "version3.rvk", "--entry", "total", "-o", "3", "-d", "0", "--cache", "cache")
    assert np.load("3/total.npy").tolist() == [1, -2, 3]


@pytest.mark.parametrize(
    "array",
    [
        np.array(True),
        np.zeros((2, 0), "i8"),
        np.arange(5, dtype="u2"),
        np.arange(24, dtype=">f8").reshape(2, 3, 4).T,
        np.arange(3, dtype=">c8") * np.complex64(1 + 2j),
        np.arange(3).astype(ml_dtypes.bfloat16),
    ],
    ids=lambda array: array.dtype.name,
)
def test_arrays_as_numpy_saves_them(array):
    write_identity("x", array.dtype.name, array.ndim)
    np.save("in.npy", array)
    run(COMMAND, "identity.rvk", "-i", "in.npy", "-o", ".")
    native = array.astype(array.dtype.newbyteorder("="))
    np.testing.assert_array_equal(np.load("x.npy").view(native.dtype), native, strict=True)


def test_a_name_stays_text_and_its_file_stays_in_the_folder(folder):
    write_identity("../a=\x1b[2J", "float32", 2)
    assert run(COMMAND, "identity.rvk", "-i", "../a=\x1b[2J=x.npy", "-o", "out").startswith("../a=\\x1b[2J: ")
    assert [path.name for path in (folder / "out").iterdir()] == ["..%2fa=%1b[2J.npy"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "No file was given for 'x'. Pass these inputs: x: float32[a, b]."),
        ("-i y=x.npy", "names no input"),
        ("-i x.npy -i x.npy", "given twice"),
        ("-i missing.npy", "Cannot read missing.npy: No such file"),
        ("-i identity.rvk", "it is no .npy file"),
        ("-i short.npy", "it is cut short"),
        ("-i text.npy", "is no number"),
        ("-i doubles.npy", "has the dtype float64, but the model takes float32"),
        ("-i x.npy -o .", "would replace x.npy"),
        ("-i x.npy -o x.npy", "Cannot make x.npy"),
        ("-i x.npy -d 99", "no Vulkan device 99"),
        ("-i x.npy -d -1", "Give an index"),
        ("--entry decode", "Choose one of: main"),
        ("--fast", "Unexpected argument '--fast'"),
        ("--input", "needs a value"),
    ],
)
def test_a_mistake_is_one_line(folder, arguments, message):
    write_identity("x", "float32", 2)
    (folder / "short.npy").write_bytes((folder / "x.npy").read_bytes()[:-1])
    np.save("text.npy", ["a"])
    np.save("doubles.npy", X.astype("f8"))
    result = subprocess.run([COMMAND, "identity.rvk", *arguments.split()], capture_output=True, text=True)
    assert result.returncode == 1 and message in result.stderr and result.stderr.count("\n") == 1
    np.testing.assert_array_equal(np.load("x.npy"), X)
