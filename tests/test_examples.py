import numpy as np
import pytest

from examples import compile_script, custom_pass, network
from targets.vulkan.support.measure import TOLERANCE, relative_error
from targets.vulkan.tools.inspection.reference import run_reference
from tests.processes import run_script

pytestmark = [pytest.mark.device, pytest.mark.one_driver]

REMOTE = """
    import os
    import numpy as np
    from tvm import rpc
    from tvm.rpc.tracker import Tracker
    from examples.remote import run_remotely

    tracker = Tracker("127.0.0.1", 29190, 29290, silent=True)
    server = rpc.Server("127.0.0.1", 29300, 29400, key="gpu", tracker_addr=("127.0.0.1", tracker.port))
    # Only the server can reach a device.
    os.environ["RELAX_VULKAN_LOADER"] = "missing"
    try:
        logits, seconds = run_remotely("127.0.0.1", tracker.port, "gpu", "mobile")
    finally:
        server.terminate()
        tracker.terminate()
    np.savez("result.npz", logits=logits, seconds=seconds)
"""


def assert_is_the_networks_answer(logits):
    assert relative_error(logits, run_reference(*network.build())["logits"]) <= TOLERANCE


def test_the_compile_script():
    assert_is_the_networks_answer(compile_script.main())


def test_the_custom_pass(capsys):
    x = np.array([-1, 0, 1, 2])
    np.testing.assert_allclose(custom_pass.main(), (x / (1 + np.exp(-x))) ** 2, rtol=1e-5)
    script = capsys.readouterr().out
    assert "R.nn.silu" in script and "R.power" not in script


def test_a_module_runs_and_is_timed_through_rpc(tmp_path):
    run_script(REMOTE, folder=tmp_path)
    result = np.load(tmp_path / "result.npz")
    assert_is_the_networks_answer(result["logits"])
    assert result["seconds"] > 0


@pytest.mark.slow
def test_classifying_an_image(tmp_path):
    import torch
    from PIL import Image

    from examples import classify_image

    path = tmp_path / "fractal.png"
    Image.effect_mandelbrot((300, 260), (-2, -1.3, 1, 1.3), 50).save(path)
    reference = classify_image.ResNetForImageClassification.from_pretrained(classify_image.CHECKPOINT)
    best = reference(torch.from_numpy(classify_image.pixels_of(path))).logits[0].softmax(0).topk(5)
    labels = [reference.config.id2label[index] for index in best.indices.tolist()]
    expected = dict(zip(labels, best.values.tolist(), strict=True))
    assert classify_image.classify(path) == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
def test_embedding_text():
    from examples.embed_text import embed

    query, near, far = embed(
        ["How do I bake bread?", "Knead the dough and put it in the oven.", "GPUs are fast."]
    )
    assert query @ near > 0.4 > 0.2 > query @ far
