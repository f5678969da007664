"""`check` on both kinds of model, its search for a wrong layer, and the kinds of input file."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import pytest
import safetensors.numpy
import torch
from tvm import relax

from relax_passes.frontends.torch.converters import CONVERTERS
from targets import vulkan
from targets.vulkan.plan.steps import Port
from targets.vulkan.tools.cli.feeds import read_feeds
from tests.vulkan.tools.cli.support import HEADER, IDS, X

PORTS = [Port("x", "float32", ("n", 4), buffer="x"), Port("ids", "int64", ("n",), buffer="ids")]
CHAIN = "g (float[3, 4] x) => (float[3, 4] y) { a = Neg (x)  b = Sin (a)  c = Add (b, x)  y = Abs (c) }"


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "mes données"
    path.mkdir()
    return path


def test_every_kind_of_input_file(folder):
    safetensors.numpy.save_file({"x": X, "ids": IDS}, folder / "les deux.safetensors")
    safetensors.numpy.save_file({"tensor": X.astype(ml_dtypes.bfloat16)}, folder / "seul.safetensors")
    np.savez(folder / "a=é.npz", x=X, ids=IDS)
    np.save(folder / "x é.npy", X)
    onnx.save_tensor(onnx.numpy_helper.from_array(X, "x"), folder / "input_0.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(IDS), folder / "sans nom.pb")
    for entries in [
        [f"{folder}/les deux.safetensors"],
        [f"{folder}/a=é.npz"],
        [f"{folder}/input_0.pb", f"ids={folder}/sans nom.pb"],
        [f"x={folder}/x é.npy", f"ids={folder}/sans nom.pb"],
    ]:
        np.testing.assert_equal(read_feeds(PORTS, entries), {"x": X, "ids": IDS})
    np.testing.assert_equal(
        read_feeds(PORTS, [f"x={folder}/seul.safetensors"]), {"x": X.astype(ml_dtypes.bfloat16)}
    )


@pytest.mark.parametrize("suffix", [".safetensors", ".pb", ".npz"])
@pytest.mark.parametrize("content", [b"", b"\xff" * 99, None], ids=["empty", "junk", "missing"])
def test_a_damaged_input_file_is_refused(folder, suffix, content):
    path = folder / f"x{suffix}"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(vulkan.InputError, match="Check the path" if content is None else "is not a whole"):
        read_feeds(PORTS, [f"x={path}"])


@pytest.mark.device
@pytest.mark.one_driver
def test_a_wrong_pytorch_layer_is_named(command, monkeypatch):
    model = torch.nn.Sequential(torch.nn.Softsign(), torch.nn.Tanh(), torch.nn.ReLU())
    rows = {0: torch.export.Dim("rows", min=3)}
    torch.export.save(torch.export.export(model, (torch.tensor(X),), dynamic_shapes=(rows,)), "modèle.pt2")
    status, output, _ = command("check modèle.pt2")
    assert status == 0 and "Matches PyTorch" in output

    monkeypatch.setitem(CONVERTERS, "aten.tanh.default", lambda _node, x: relax.op.sin(x))
    status, output, _ = command("check modèle.pt2 -i x.npy --layers")
    assert status == 1 and "'1/tanh' (aten.tanh.default): 'tanh' has an error" in output


@pytest.mark.device
@pytest.mark.one_driver
@pytest.mark.parametrize("fault", ["never", "always", "when fused"])
def test_a_wrong_onnx_layer_is_named(command, monkeypatch, fault):
    """The device is made to add 1 to `c`, and so to `y`; in the last case, only if `b` is no output."""
    onnx.save(onnx.parser.parse_model(HEADER + CHAIN), Path("chain.onnx"))
    run, b = vulkan.Model.run, np.sin(-X)

    def faulty(*arguments):
        outputs = run(*arguments)
        shows_b = any(np.allclose(output, b, atol=1e-5) for output in outputs.values())
        if fault == "never" or (fault == "when fused" and shows_b):
            return outputs
        return {name: output + np.allclose(output, b + X, atol=1e-5) for name, output in outputs.items()}

    monkeypatch.setattr(vulkan.Model, "run", faulty)
    status, output, errors = command("check chain.onnx -i x.npy --layers --json")
    assert output, errors
    found = json.loads(output)["first_fault"]
    if fault == "never":
        assert (status, found) == (0, None)
    else:
        assert (status, found["operator"], found["tensor"]) == (1, "Add", "c")
        assert found["only_when_fused"] == (fault == "when fused")
