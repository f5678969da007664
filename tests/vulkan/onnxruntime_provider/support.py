"""Models in ONNX's text form, sessions on the provider, and their comparison with ONNX Runtime's CPU."""

import warnings

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from targets.vulkan import onnxruntime_provider
from targets.vulkan.onnxruntime_provider.report import Report
from targets.vulkan.support.measure import relative_error
from tests.frontends.onnx.graphs import integers

HEADER = '<ir_version: 9, opset_import: ["": 20, "com.microsoft": 1, "ai.onnx.ml": 3, "local": 1]>'
# Whole numbers, so that products are exact and survive the way through text.
W, V, X = (integers(-3, 4, rows, 32, seed=seed, dtype="float32") for seed, rows in enumerate((32, 32, 5)))
DENSE = "g (float[n, 32] x) => (float[n, 32] y) { product = MatMul(x, w)  y = Relu(product) }"
# A string operator between two matmuls.
SPLIT = """g (float[n, 32] x) => (float[n, 32] y) {
    first = MatMul(x, w)
    whole = Cast<to = 7>(first)
    text = Cast<to = 8>(whole)
    zero = Constant<value = string {"0"}>()
    tenfold = StringConcat(text, zero)
    numbers = Cast<to = 1>(tenfold)
    y = MatMul(numbers, v)
}"""


def parse(text, **weights):
    """The model, with those of `w`, `v` and the given weights that it mentions."""
    model = onnx.parser.parse_model(HEADER + text)
    words = set("".join(c if c.isalnum() else " " for c in text).split())
    arrays = {name: array for name, array in ({"w": W, "v": V} | weights).items() if name in words}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in arrays.items())
    return model


def options_with(**entries):
    """Session options. Two underscores in a key stand for a dot."""
    options = onnxruntime.SessionOptions()
    # `run_async` needs a second thread.
    options.intra_op_num_threads = 2
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    for key, value in entries.items():
        options.add_session_config_entry(key.replace("__", "."), str(value))
    return options


def only_vulkan():
    return options_with(session__disable_cpu_ep_fallback=1)


def source_of(model):
    return model.SerializeToString() if isinstance(model, onnx.ModelProto) else model


def open_session(model, options=None, min_partition_work=0, **arguments):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* on the CPU")
        return onnxruntime_provider.InferenceSession(
            source_of(model), options or options_with(), min_partition_work=min_partition_work, **arguments
        )


def report_of(session):
    return Report.from_metadata(session.get_modelmeta().custom_metadata_map)


def placed(session):
    """The number of partitions, and the names of the nodes on the CPU."""
    report = report_of(session)
    return len(report.partitions), [node.name for node in report.cpu_nodes]


def assert_agrees(session, model, *feeds, tolerance=1e-5):
    reference = onnxruntime.InferenceSession(source_of(model), options_with(), ["CPUExecutionProvider"])
    for each in feeds:
        for actual, expected in zip(session.run(None, each), reference.run(None, each), strict=True):
            if isinstance(expected, np.ndarray) and expected.dtype != object:
                assert relative_error(actual, expected) <= tolerance
            else:
                np.testing.assert_array_equal(actual, expected)
