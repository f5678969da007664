import sys

import numpy as np
import onnx
import onnx.parser
import pytest

from targets.vulkan.tools import cli
from tests.vulkan.tools.cli.support import HEADER, IDS, MODELS, X


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder of models and inputs. Gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    for name, text in MODELS.items():
        onnx.save(onnx.parser.parse_model(HEADER + text), name)
    for name, array in {"x": X, "ids": IDS, "wide": np.zeros((3, 5), "f4")}.items():
        np.save(name, array)
    np.savez("both", x=X, ids=IDS)
    for name in ("junk.onnx", "junk.rvk", "junk.npy"):
        (tmp_path / name).write_bytes(b"\xff" * 99)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["relax-vulkan", *line.split()])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        captured, code = capsys.readouterr(), stop.value.code
        return (1, captured.out, code) if isinstance(code, str) else (code, captured.out, captured.err)

    return run
