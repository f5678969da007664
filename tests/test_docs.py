"""Every Python block of the README and the docs runs. A page's blocks share one namespace and folder."""

import re
import runpy

import onnx
import pytest

from examples import network
from tests.processes import ROOT

BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text())
]


@pytest.mark.device
@pytest.mark.one_driver
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Examples may read this: float32 `image` of shape (1, 3, 96, 96) in, `logits` of shape (1, 10) out.
    onnx.save(network.build()[0], "model.onnx")
    # One file, because TVMScript reads the source of what it decorates.
    script = tmp_path / f"{page.stem}.py"
    script.write_text("\n".join(BLOCK.findall(page.read_text())))
    runpy.run_path(str(script), run_name="__main__")
