import pytest

from examples import demo
from targets.vulkan.compiler.driver import compile_plan


@pytest.mark.device
@pytest.mark.one_driver
@pytest.mark.parametrize("with_dlight", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_every_pass_of_the_demo_has_work_and_both_answers_are_right(with_dlight, capsys, monkeypatch):
    """TVM takes 20 s to lower this network's dlight kernels, so the quick case runs ours in their place."""
    if not with_dlight:
        monkeypatch.setattr(demo, "compile_plan", lambda model, device, baseline: compile_plan(model, device))
    demo.main()  # It exits if an answer is wrong.
    rows = {line.split()[0]: line.split() for line in capsys.readouterr().out.splitlines() if line.strip()}
    for name in demo.PASSES:
        assert rows[name][1] != rows[name][3]
    assert {"relax-vulkan", "dlight"} <= rows.keys()
