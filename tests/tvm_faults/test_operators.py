"""Faults of TVM's lowerings of Relax operators. The workarounds are those that our `LegalizeOps` lists."""

import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm import relax, tirx
from tvm.relax import op

from tests.tvm_faults.support import assert_wrong, find_all, legalized, prim_funcs, run_relax, size, tensor


def test_attention_mixes_up_shared_key_heads():
    """Once fixed, delete the lowering `attention`. ONNX's converter can then use `nn.attention` for them."""
    queries, keys = np.zeros((1, 1, 4, 1), np.float32), np.zeros((1, 1, 2, 1), np.float32)
    values = np.float32([1, 2]).reshape(keys.shape)
    # With one key, each head gives the value of its group.
    assert_wrong(run_relax(op.nn.attention, queries, keys, values), values.repeat(2, axis=2))


def test_a_transposed_convolution_with_channels_last_is_not_lowered():
    """Once fixed, the lowering `conv_transpose` is needed only to sum 16-bit floats in float32."""

    def lower(layout):
        operands = tensor(1, 2, 2, 2), tensor(2, 2, 2, 2)
        return prim_funcs(legalized(lambda x, w: op.nn.conv2d_transpose(x, w, data_layout=layout), *operands))

    assert lower("NCHW")
    assert not lower("NHWC")


def test_a_reflection_wider_than_its_axis_reads_outside_the_tensor():
    """Once fixed, delete the lowering `pad`."""
    [func] = prim_funcs(legalized(lambda x: op.nn.pad(x, [5, 0], "reflect"), tensor(3)))
    [load] = find_all(func.body, tvm.ir.TensorLoad)
    first = tvm_ffi.structural_map(load.indices[0], (tirx.Var, lambda axis: tirx.const(0, str(axis.ty))))
    assert int(tvm.sym.Analyzer().simplify(first)) not in range(3)


@pytest.mark.parametrize(("operator", "value"), [(op.max, -np.inf), (op.min, np.inf)], ids=["max", "min"])
def test_an_extreme_loses_infinities(operator, value):
    """Once this and the next are fixed, delete the lowering `extreme`."""
    assert_wrong(run_relax(operator, np.float32([value, value])), value)


def test_an_extreme_of_bools_cannot_be_lowered():
    """Once this and the previous are fixed, delete the lowering `extreme`."""
    with pytest.raises(tvm.error.InternalError, match="Cannot decide min_value"):
        legalized(op.max, tensor(2, dtype="bool"))


def test_argmax_of_negative_infinities_is_no_position():
    """The lowering `position_of_extreme` has to stay until this is fixed."""
    x = np.float32([-np.inf, -np.inf])
    assert_wrong(run_relax(op.argmax, x), x.argmax())


@pytest.mark.parametrize("function", [op.sum, lambda x: op.matmul(x, x)], ids=["sum", "matmul"])
def test_float16_is_summed_in_float16(function):
    """Once fixed for each operator that it lists, delete `WidenSums`."""
    assert_wrong(run_relax(function, np.ones(4096, np.float16)), 4096)


def test_a_tensor_cannot_be_filled_with_an_infinity():
    """Once fixed, delete the lowering `full`."""
    with pytest.raises(TypeError, match="not iterable"):
        legalized(lambda x: op.full_like(x, relax.const(np.inf, "float32")), tensor(2))


def test_the_mean_of_nothing_divides_by_zero():
    """Once fixed, delete the lowering `mean`."""
    with pytest.raises(tvm.error.InternalError, match="Divide by zero"):
        legalized(op.mean, tensor(0))


def test_vectors_cannot_be_concatenated_without_an_axis():
    """Once fixed, delete the lowering `concat`."""
    with pytest.raises(TypeError, match="`None` to `int`"):
        legalized(lambda x: op.concat([x, x], None), tensor(2))


@pytest.mark.parametrize("name", ["divide", "floor_divide", "mod", "floor_mod"])
def test_an_integer_cannot_be_divided_by_a_literal_zero(name):
    """Once fixed, delete the lowering `division`."""
    with pytest.raises(tvm.error.InternalError, match="Divide by zero"):
        legalized(lambda x: getattr(op, name)(x, relax.const(0, "int32")), tensor(2, dtype="int32"))


@pytest.mark.filterwarnings("ignore:Tag 'broadcast' declared")
def test_prelu_needs_a_fixed_channel_count():
    """Once fixed, delete the lowering `prelu`, and the refusal of such a count in the rule `_prelu`."""
    channels = size("channels")
    with pytest.raises(ValueError, match="constant int"):
        legalized(op.nn.prelu, tensor(2, channels), tensor(channels))


def test_prelu_takes_no_bfloat16():
    """Once fixed, delete the refusal of bfloat16 in the rule `_prelu`."""
    x, slopes = relax.Var("x", tensor(2, 3, dtype="bfloat16")), relax.Var("a", tensor(3, dtype="bfloat16"))
    with pytest.raises(TypeError, match="float dtype"):
        relax.BlockBuilder().normalize(op.nn.prelu(x, slopes))


@pytest.mark.parametrize("x", [np.float16([15]), np.float32([-20])], ids=["overflow", "underflow"])
def test_softplus_is_wrong_far_from_zero(x):
    """Once both are fixed, delete the lowering `softplus`."""
    assert_wrong(run_relax(op.nn.softplus, x), np.logaddexp(0, x.astype(float)))


def test_instance_norm_cancels_far_from_zero():
    """Once fixed, delete the lowering `instance_norm`."""
    x = np.float32([[[10000, 10001, 10002, 10003.5]]])
    actual = run_relax(lambda *args: op.nn.instance_norm(*args, 1, [2]), x, np.float32([1]), np.float32([0]))
    assert_wrong(actual, (x - x.mean(dtype=float)) / x.std(dtype=float))


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_layer_norm_takes_only_float16_and_float32(dtype):
    """Once fixed, delete the lowering `layer_norm`, and the refusal of these types in `_reduced_axes`."""
    with pytest.raises(tvm.error.InternalError, match="only support float32 and float16"):
        legalized(
            lambda x, g: op.nn.layer_norm(x, g, g, -1), tensor(2, 3, dtype=dtype), tensor(3, dtype=dtype)
        )


def test_rms_norm_computes_float64_in_float32():
    """Once fixed, delete the lowering `rms_norm`."""
    x = np.float64([[1e30, -2e30]])
    assert_wrong(run_relax(op.nn.rms_norm, x, np.ones(2)), x / np.sqrt(np.mean(x * x)))
