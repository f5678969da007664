"""Random chains of index maps between packed and plain kernels, against NumPy."""

import numpy as np
import pytest
from tvm.relax import op

from targets.vulkan.device.info import DeviceClass
from tests.vulkan.graphs import assert_matches, compile_graph, device_as, dispatched, random

pytestmark = pytest.mark.device

PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def draw_step(rng, shape):
    """A Relax function and its NumPy twin, both from rank 4 to rank 4."""
    axis = int(rng.integers(4))
    match rng.integers(8):
        case 0:
            order = rng.permutation(4).tolist()
            return lambda x: op.permute_dims(x, order), lambda x: x.transpose(order)
        case 1:
            sizes = rng.permutation(shape).tolist()
            return lambda x: op.reshape(x, sizes), lambda x: x.reshape(sizes)
        case 2:
            widths, mode = np.zeros((4, 2), int), str(rng.choice(list(PAD_MODES)))
            widths[axis] = rng.integers(0, 3, 2)
            flat = widths.ravel().tolist()
            return lambda x: op.nn.pad(x, flat, mode), lambda x: np.pad(x, widths, PAD_MODES[mode])
        case 3:
            start, step = int(rng.integers(min(2, shape[axis]))), int(rng.integers(1, 3))
            bounds, kept = ([start], [shape[axis]], [step]), range(start, shape[axis], step)
            return lambda x: op.strided_slice(x, [axis], *bounds), lambda x: x.take(kept, axis)
        case 4:
            return lambda x: op.flip(x, axis), lambda x: np.flip(x, axis)
        case 5:
            return lambda x: op.concat([x, op.negative(x)], axis), lambda x: np.concatenate([x, -x], axis)
        case 6:
            return lambda x: op.repeat(x, 2, axis), lambda x: x.repeat(2, axis)
    repeats = [1 + (other == axis) for other in range(4)]
    return lambda x: op.tile(x, repeats), lambda x: np.tile(x, repeats)


def pointwise_convolution(x, weight):
    return np.einsum("nchw,oc->nohw", x, weight[..., 0, 0])


@pytest.mark.sampled
@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(n, marks=pytest.mark.slow) for n in range(12, 200))]
)
def test_chain_between_two_kernels(seed):
    rng = np.random.default_rng(seed)
    n, c, h, w = (int(rng.choice(sizes)) for sizes in ([1, 2], [1, 2, 3, 4, 8], [1, 2, 3, 4], [2, 4, 5, 8]))
    x, first = random(n, 3, h, w), random(c, 3, 1, 1)
    value, steps = pointwise_convolution(x, first), []
    for _ in range(rng.integers(2, 6)):
        step, twin = draw_step(rng, value.shape)
        steps.append(step)
        value = twin(value)
    weight, last, expected = [
        (second := random(5, value.shape[1], 1, 1), op.nn.conv2d, pointwise_convolution(value, second)),
        (matrix := random(value.shape[3], 6), op.matmul, value @ matrix),
        (bias := random(value.shape[3]), op.add, value + bias),
    ][seed // 3 % 3]

    def network(x, first, weight):
        x = op.nn.conv2d(x, first)
        for step in steps:
            x = step(x)
        return last(x, weight)

    model = compile_graph(network, [x], [first, weight], device_as(list(DeviceClass)[seed % 3]))
    assert_matches(model(x), expected)


@pytest.mark.one_driver
@pytest.mark.parametrize(
    ("shape", "stays_in_the_product"),
    [
        (lambda a, b: (a * 6, b, 4), True),
        (lambda a, b: (a, 2, 1, 3, b * 2, 2), True),
        (lambda a, b: (a, b, 6, 4), False),
        (lambda a, b: (b * a, 24), False),
    ],
)
def test_a_reshape_of_symbolic_sizes_divides_only_where_it_must(shape, stays_in_the_product):
    """A division by a symbolic size is kept out of a product's main loop."""
    weight = random(shape(1, 1)[-1], 8)

    def network(x, weight):
        a, _, b, _ = x.ty.shape.values
        return op.matmul(op.reshape(op.flip(x, 3), shape(a, b)), weight)

    model = compile_graph(network, [random(2, 6, 5, 4)], [weight], shapes=[("a", 6, "b", 4)])
    for a, b in [(2, 5), (1, 1), (3, 7)]:
        x = random(a, 6, b, 4)
        assert_matches(model(x), x[..., ::-1].reshape(shape(a, b)) @ weight)
    product = next(operators for operators in dispatched(model, x) if "matmul" in operators)
    assert ("reshape" in product) == stays_in_the_product
