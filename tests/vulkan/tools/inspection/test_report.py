"""The profile's page, in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest

from targets.vulkan.api.model import DispatchTime, MemoryUsage
from targets.vulkan.plan.steps import Source
from targets.vulkan.runtime.model_file import ModelFile
from targets.vulkan.tools.inspection.limits import Limits
from targets.vulkan.tools.inspection.report import page
from tests.vulkan.plan.released import RELEASED

HOSTILE = "</script><!--<script><img src=x onerror=\"document.title='run'\">&amp; $data ${1} \u2028é"

# It holds the page in a frame, uses it as a person would, and writes down what it sees.
VISITOR = """<pre id="seen"></pre><iframe src="page.html"></iframe><script>
onload = () => {
  const page = frames[0].document, all = (query) => [...page.querySelectorAll(query)];
  const texts = (query) => all(query).map((element) => element.textContent);
  const order = () => texts("tr.kernel button"), seen = { first: order(), title: page.title };
  const sort = (title) => (all("th button").find((b) => b.textContent == title).click(), order());
  Object.assign(seen, { byMs: sort("ms"), byName: sort("kernel"), byRate: sort("GFLOP/s") });
  seen.widths = all("#timeline rect").map((rect) => rect.getBBox().width);
  seen.points = all("#roofline circle").map((circle) => [circle.cx.baseVal.value, circle.cy.baseVal.value]);
  seen.roof = [...all(".roof")[0].points].map((point) => [point.x, point.y]);
  all("#timeline rect")[1].dispatchEvent(new Event("click"));
  seen.details = texts(".details pre");
  sort("kernel");
  seen.detailsOf = all(".details")[0].previousSibling.firstChild.textContent;
  seen.markup = [all("img").length, all("script").length];
  all(".details")[0].previousSibling.click();
  seen.closed = !all(".details").length;
  document.getElementById("seen").textContent = JSON.stringify(seen);
};
</script>"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder, plan = tmp_path_factory.mktemp("report"), ModelFile.open(RELEASED / "version1.rvk").compiled()[0]
    plan = replace(plan, kernels=(replace(plan.kernels[0], name=HOSTILE),))
    # "product" runs at the device's limit, where the roof bends.
    calls = [("product", "matmul", 10**8, 0.001), (HOSTILE, HOSTILE, 10**6, 0.002), ("sum", "add", 0, 0.004)]
    times = [
        DispatchTime(HOSTILE, Source(name, (operator,), flops, (name,)), seconds, call, bytes=10**7)
        for call, (name, operator, flops, seconds) in enumerate(calls)
    ]
    about = {"model": HOSTILE, "device": HOSTILE, "driver": HOSTILE}
    text = page(about, plan, times, Limits(100, 10), MemoryUsage(1, 2, 3), {HOSTILE: f"# {HOSTILE}"})
    assert not re.search(r"https?:|\b(href|src)=[\"']", text)
    (folder / "page.html").write_text(text, "utf-8")
    (folder / "visitor.html").write_text(VISITOR)

    browser = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert browser, "Put chromium on PATH, or its path in CHROMIUM. `make test` installs it."
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--allow-file-access-from-files",
        "--dump-dom",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    # The libraries beside the local lavapipe are not those that the browser was built for.
    environment = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    command = [browser, *flags, f"--user-data-dir={folder / 'profile'}", (folder / "visitor.html").as_uri()]
    result = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", timeout=120)
    found = re.search(r'id="seen">(.+?)</pre>', result.stdout)
    assert found, result.stderr
    return json.loads(html.unescape(found[1]))


def test_the_table_sorts(seen):
    assert seen["first"] == seen["byMs"][::-1] == seen["byRate"][::-1] == ["sum", HOSTILE, "product"]
    assert seen["byName"] == [HOSTILE, "product", "sum"]


def test_the_plots_show_the_times(seen):
    assert seen["widths"] == pytest.approx([1000 / 7, 2000 / 7, 4000 / 7], abs=1)
    slow, fast = seen["points"]
    assert fast == pytest.approx(seen["roof"][1])
    assert slow[0] < fast[0] and slow[1] > fast[1]


def test_a_kernel_opens_and_closes(seen):
    operators, nodes, tir, spirv = seen["details"]
    assert (operators, nodes, tir) == (HOSTILE, HOSTILE, f"# {HOSTILE}") and "OpEntryPoint" in spirv
    assert seen["detailsOf"] == HOSTILE and seen["closed"]


def test_names_stay_text(seen):
    assert seen["markup"] == [0, 2] and seen["title"] == HOSTILE
