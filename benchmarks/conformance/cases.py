"""Which node tests count, and the verdict on one."""

import re
import warnings
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import relax_passes as rp
from relax_passes.frontends.onnx.model import all_nodes
from targets import vulkan
from targets.vulkan import onnx_backend

_LEFT_OUT_OPERATORS = re.compile(r"Loss$|^Random|^Bernoulli$|^Multinomial$")
_LEFT_OUT_TYPES = re.compile(r"STRING|FLOAT[468]E|INT[24]$")
# These expect the rounding errors of one FFT library where the true value is 0.
_DISPUTED = ("test_dft_inverse", "test_dft_inverse_opset19")


def counted_cases() -> list[TestCase]:
    """Those on plain numeric tensors, without `_expanded` ones, losses, training, random and `ai.onnx.ml`
    operators, types under 8 bits and 8-bit floats.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # making the cases overflows on purpose
        return sorted(filter(_counts, load_model_tests(kind="node")), key=lambda case: case.name)


def _counts(case: Any) -> bool:
    graph = case.model.graph
    if "_expanded" in case.name or "training" in case.name:
        return False
    for node in all_nodes(graph):
        if node.domain.endswith((".ml", ".training")) or _LEFT_OUT_OPERATORS.search(node.op_type):
            return False
    return all(
        value.type.HasField("tensor_type")
        and not _LEFT_OUT_TYPES.search(onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type))
        for value in (*graph.input, *graph.output)
    )


def operator_of(case: Any) -> str:
    return case.model.graph.node[-1].op_type


def arrays(values: Any) -> list[np.ndarray]:
    return [
        onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else np.asarray(v) for v in values
    ]


def verdict(case: Any) -> tuple[str, str]:
    """One of "passed", "refused", "disputed", "wrong" and "crashed", and the reason.

    The comparison is ONNX's own.
    """
    try:
        prepared = onnx_backend.prepare(case.model)
        results = [(arrays(expected), prepared.run(arrays(inputs))) for inputs, expected in case.data_sets]
    except (rp.errors.InternalError, vulkan.errors.InternalError) as error:
        return "crashed", str(error)
    except (rp.Error, vulkan.UnsupportedError) as error:
        return "refused", str(error)
    except Exception as error:
        return "crashed", f"{type(error).__name__}: {error}"
    try:
        for expected, actual in results:
            Runner.assert_similar_outputs(expected, actual, case.rtol, case.atol)
    except AssertionError as error:
        if case.name in _DISPUTED and _matches_numpy(case, results[0][1][0]):
            return "disputed", "the test expects 1.9e-7 for a true 0, and ours agrees with NumPy in float64"
        return "wrong", " ".join(str(error).split())
    return "passed", ""


def _matches_numpy(case: Any, actual: np.ndarray) -> bool:
    pairs = arrays(case.data_sets[0][0])[0].astype(np.float64)
    exact = np.fft.ifft(pairs[..., 0] + 1j * pairs[..., 1], axis=1)
    return np.allclose(actual, np.stack([exact.real, exact.imag], -1), case.rtol, case.atol)
