"""Models and inputs for the command's tests, and checks of its output."""

import json

import numpy as np

HEADER = '<ir_version: 8, opset_import: ["" : 17, "custom" : 1]>'
MODELS = {
    "model.onnx": """g (float[n, 4] x, int64[n] ids) => (float[n, 4] y, float[n, 4] file)
        { file = Gather (x, ids)  y = Softmax (file) }""",
    "double.onnx": "g (double[4] x) => (double[4] y) { y = Neg (x) }",
    "custom.onnx": "g (float[4] x) => (float[4] y) { y = custom.Warp (x) }",
}
X, IDS = np.arange(12, dtype=np.float32).reshape(3, 4) ** 0.5, np.array([2, 0, 2])


def report(command, line):
    status, output, errors = command(f"{line} --json")
    assert status == 0, errors
    return json.loads(output)


def assert_refused(result, message):
    status, output, errors = result
    assert (status, output) == (1, "")
    assert errors.startswith("error: ") and message in errors and "\n" not in errors
