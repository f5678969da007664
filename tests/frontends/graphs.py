"""Small ONNX models, and their comparison with ONNX Runtime."""

import collections

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import relax_passes as rp
from relax_passes.ir.exprs import op_name
from targets import cpu
from tests.passes.support import assert_close


def parse(text, opset=17, **weights):
    """A model from ONNX's text form, given from the signature on."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> test {text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in weights.items()
    )
    return model


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def operators(func):
    names = (op_name(binding.value) for block in func.body.blocks for binding in block.bindings)
    return collections.Counter(filter(None, names))


def prepared(imported):
    """The module after the passes, and the weights that its `main` takes."""
    mod = rp.LiftTransformParams(keep_compact=True)(rp.optimize()(imported.module))
    return mod, cpu.run(mod, "main_transform_params", imported.weights)


def assert_matches_onnx_runtime(backend, model, imported, *all_feeds, tolerance=1e-5):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source)
    mod, weights = prepared(imported)
    call = backend.load(mod)
    for feeds in all_feeds:
        results = call("main", [*(feeds[name] for name in imported.input_names), *weights])
        expected = session.run(imported.output_names, feeds)
        assert_close(results if isinstance(results, tuple) else (results,), tuple(expected), tolerance)
