"""ONNX graphs written as Python calls, and their comparison with ONNX Runtime."""

import copy

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from targets import vulkan

INF, NAN = np.inf, np.nan


def normal(*shape, seed=0, dtype="float32"):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def integers(low, high, *shape, seed=0, dtype="int64"):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def type_code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def run_reference(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return dict(zip((output.name for output in model.graph.output), session.run(None, feeds), strict=True))


def differences(actual, expected, tolerance):
    """Floats may differ by `tolerance` times the largest finite value, or 1; all else must be equal."""
    for name, wanted in expected.items():
        found = actual[name]
        if (found.dtype, found.shape) != (wanted.dtype, wanted.shape):
            yield f"{name} is {found.dtype}{list(found.shape)}, not {wanted.dtype}{list(wanted.shape)}"
            continue
        is_right = found == wanted
        if wanted.dtype.kind == "f":
            share = max(tolerance, 2 * np.finfo(wanted.dtype).eps) if tolerance else 0
            allowed = share * np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=1)
            is_right = np.isclose(found.astype(float), wanted.astype(float), 0, allowed, equal_nan=True)
        if not np.all(is_right):
            wrong = ~np.asarray(is_right)
            yield f"{name} has {wrong.sum()} wrong: {found[wrong][:6]}, not {wanted[wrong][:6]}"


class Graph:
    """`graph.Add(x, 1.5)` adds a node and gives its output's name.

    An operand is a name, None, or a constant: Python floats are float32 and integers int64. Every result that
    nothing reads is an output, so that one compile serves many cases.
    """

    def __init__(self, opset=19):
        self.opset = opset
        self.nodes = []
        self.weights = []
        self.inputs = []
        self.feeds = {}

    def input(self, array, *symbols):
        """`symbols` name the first sizes; None leaves one fixed."""
        name, array = f"x{len(self.inputs)}", np.asarray(array)
        shape = [(symbols[axis:] or [None])[0] or size for axis, size in enumerate(array.shape)]
        self.inputs.append(helper.make_tensor_value_info(name, type_code(array.dtype), shape))
        self.feeds[name] = array
        return name

    def name(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        array = np.asarray(operand)
        if array.dtype == np.float64 and not isinstance(operand, np.ndarray | np.generic):
            array = array.astype(np.float32)
        self.weights.append(onnx.numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def add(self, op_type, *operands, outputs=1, domain="", **attributes):
        names = [f"{op_type}_{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(
            helper.make_node(op_type, map(self.name, operands), names, domain=domain, **attributes)
        )
        return names[0] if outputs == 1 else names

    def microsoft(self, op_type, *operands, **attributes):
        return self.add(op_type, *operands, domain="com.microsoft", **attributes)

    def __getattr__(self, op_type):
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *operands, **attributes: self.add(op_type, *operands, **attributes)

    def model(self, also=()):
        read = {name for node in self.nodes for name in node.input}
        names = [
            name for node in self.nodes for name in node.output if name and (name not in read or name in also)
        ]
        outputs = list(map(helper.make_empty_tensor_value_info, names))
        graph = helper.make_graph(self.nodes, "test", self.inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def check(self, *other_feeds, tolerance=1e-5):
        """Runs its own feeds, and then those with each of `other_feeds` in their place."""
        assert_matches(
            self.model(), *({**self.feeds, **feeds} for feeds in ({}, *other_feeds)), tolerance=tolerance
        )


def with_weights(model, feeds):
    """A copy whose inputs are weights, so that the host computes all that it can while compiling."""
    result = copy.deepcopy(model)
    result.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in feeds.items())
    del result.graph.input[:]
    return result


def assert_matches(model, *all_feeds, tolerance=1e-5):
    compiled = vulkan.compile(model)
    for feeds in all_feeds:
        found = list(differences(compiled.run(feeds), run_reference(model, feeds), tolerance))
        assert not found, "\n".join(found)
