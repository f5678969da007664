import numpy as np
import pytest
import torch

from relax_passes.frontends.torch.arrays import to_array
from targets import vulkan
from targets.vulkan.plan.steps import Port
from targets.vulkan.runtime.inputs import convert_input
from targets.vulkan.runtime.model_file import checked_inputs

PORTS = [Port("x", "float32", (("*", "n", 2), 3), buffer="x"), Port("ids", "int32", ("n",), buffer="ids")]
GOOD = {"x": np.zeros((4, 3), np.float32), "ids": np.zeros(2, np.int32)}


@pytest.mark.parametrize(
    "x",
    [
        np.arange(6.0).reshape(2, 3),
        np.arange(6, dtype=">f4").reshape(2, 3),
        np.asfortranarray(np.arange(6, dtype="f4").reshape(2, 3)),
        [[0, 1, 2], [3, 4, 5]],
    ],
)
def test_inputs_are_converted_where_no_meaning_changes(x):
    x, ids = checked_inputs(PORTS, {"ids": np.int64([-(2**31)]), "x": x})
    np.testing.assert_array_equal(x, np.float32([[0, 1, 2], [3, 4, 5]]), strict=True)
    np.testing.assert_array_equal(ids, np.int32([-(2**31)]), strict=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": 1}, r"no input named 'image'. Pass these inputs: x: float32\[\(n \* 2\), 3\]; ids"),
        ({"x": np.zeros((4, 5), "f4")}, r"'x' has the shape \[4, 5\], but the model takes \[\(n \* 2\), 3\]"),
        ({"x": np.zeros(12, "f4")}, r"has the shape \[12\]"),
        ({"x": np.zeros((6, 3), "f4")}, r"\(n \* 2\) is 4 and not 6"),
        ({"x": np.zeros((4, 3), "u1")}, "dtype uint8, but the model takes float32"),
        ({"ids": [0.5, 1]}, "dtype float64, but the model takes int32"),
        ({"ids": np.array([True, False])}, "dtype bool"),
        ({"ids": [0, 2**31]}, "2147483648, which does not fit"),
        ({"ids": [0, 2**70]}, "does not fit"),
        ({"ids": "12"}, "dtype <U2"),
        ({"x": [[1.0], [1.0, 2.0]]}, "no host array"),
    ],
)
def test_a_wrong_input_is_refused_by_name(change, message):
    with pytest.raises(vulkan.InputError, match=message):
        checked_inputs(PORTS, GOOD | change)


def test_a_missing_input_is_named():
    with pytest.raises(vulkan.InputError, match="No value was given for 'ids'"):
        checked_inputs(PORTS, {"x": GOOD["x"]})


def test_arrays_of_other_libraries_and_integers_beyond_64_bits():
    import torch

    (floats, integers) = (Port("x", dtype, (2, 2), buffer="x") for dtype in ("float32", "int64"))
    values = torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
    for given in (values.T, values.bfloat16().T, values.double().T):
        np.testing.assert_array_equal(convert_input(floats, given), np.float32([[1, 3], [2, 4]]), strict=True)
    assert convert_input(floats, [[2**70, 1]]).tolist() == [[2.0**70, 1]]
    with pytest.raises(vulkan.InputError, match=f"holds {2**70}, which does not fit"):
        convert_input(integers, [[2**70, 1]])


def test_a_lazily_negated_tensor_keeps_its_sign():
    negated = torch.complex(torch.zeros(2, 3), torch.ones(2, 3)).conj().imag
    assert (
        negated.is_neg()
        and (convert_input(PORTS[0], negated) == -1).all()
        and (to_array(negated) == -1).all()
    )
