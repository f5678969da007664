import pytest

from examples import demo


@pytest.mark.device
@pytest.mark.one_driver
def test_every_pass_of_the_demo_has_work_and_both_answers_are_right(capsys):
    demo.main()  # It exits if an answer is wrong.
    rows = {line.split()[0]: line.split() for line in capsys.readouterr().out.splitlines() if line.strip()}
    for name in demo.PASSES:
        assert rows[name][1] != rows[name][3]
    assert {"relax-vulkan", "dlight"} <= rows.keys()
