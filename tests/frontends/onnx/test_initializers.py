"""Initializers that are read around the protobuf parser, against what that parser gives."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from relax_passes import Error
from relax_passes.frontends.onnx import import_onnx
from relax_passes.frontends.onnx.initializers import read_apart

VALUES = np.random.default_rng(0).integers(-100, 100, (64, 80))


def model_with(*initializers):
    outputs = [helper.make_empty_tensor_value_info(tensor.name) for tensor in initializers]
    return helper.make_model(helper.make_graph([], "weights", [], outputs, initializers))


@pytest.mark.parametrize("is_external", [False, True])
def test_each_kind_of_initializer(tmp_path, is_external):
    arrays = [VALUES.astype(dtype) for dtype in ("float32", "float16", "int8", "int64", "bool")]
    arrays.insert(1, np.float32(VALUES[0]))
    tensors = [numpy_helper.from_array(array, f"w{i}") for i, array in enumerate(arrays)]
    tensors.append(helper.make_tensor("listed", onnx.TensorProto.FLOAT, VALUES.shape, VALUES.ravel()))
    onnx.save(model_with(*tensors), path := tmp_path / "model.onnx", save_as_external_data=is_external)
    assert list(read_apart(path)[1]) == [0, 2, 3, 4, 5]
    for actual, expected in zip(import_onnx(path).weights, [*arrays, np.float32(VALUES)], strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_the_weights_are_held_once(tmp_path):
    tensors = [numpy_helper.from_array(np.ones(1 << 20, np.float32), f"w{i}") for i in range(4)]
    onnx.save(model_with(*tensors), path := tmp_path / "model.onnx")
    tracemalloc.start()
    model, arrays = read_apart(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(arrays) == 4 and model.ByteSize() < 1000 and peak < 1.1 * path.stat().st_size


def test_a_damaged_file_is_refused_as_the_parser_would(tmp_path):
    tensor, path = numpy_helper.from_array(np.float32(VALUES), "w"), tmp_path / "model.onnx"
    path.write_bytes(model_with(tensor).SerializeToString()[:5000])
    with pytest.raises(Error, match="is cut short"):
        import_onnx(path)
    tensor.dims[0] += 1
    onnx.save(model_with(tensor), path)
    with pytest.raises(Error, match="the tensor 'w' is damaged"):
        import_onnx(path)
