"""Every Python block of the README and the docs runs. A page's blocks share one namespace and folder."""

import re
import runpy

import onnx
import onnx.parser
import pytest

from tests.frontends.onnx.graphs import normal
from tests.processes import ROOT

BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text())
]
# Examples may read this from `model.onnx`.
CLASSIFIER = """
<ir_version: 8, opset_import: ["" : 17]>
classifier (float[1, 3, 96, 96] image) => (float[1, 10] logits) {
    patches = Conv <strides = [4, 4]> (image, filters)
    active = Relu (patches)
    pooled = GlobalAveragePool (active)
    features = Flatten (pooled)
    logits = MatMul (features, dense)
}
"""


@pytest.mark.device
@pytest.mark.one_driver
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = onnx.parser.parse_model(CLASSIFIER)
    for name, shape in {"filters": (32, 3, 4, 4), "dense": (32, 10)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(normal(*shape), name))
    onnx.save(model, "model.onnx")
    # One file, because TVMScript reads the source of what it decorates.
    script = tmp_path / f"{page.stem}.py"
    script.write_text("\n".join(BLOCK.findall(page.read_text())))
    runpy.run_path(str(script), run_name="__main__")
