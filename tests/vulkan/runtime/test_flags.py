"""An index out of range fails the run, as in ONNX Runtime and PyTorch."""

import numpy as np
import onnx
import pytest
import torch
from tvm import relax
from tvm.relax import op

import relax_passes as rp
from targets import vulkan
from tests.frontends.onnx.graphs import Graph, normal, run_reference
from tests.vulkan.graphs import compile_graph, statistics

pytestmark = pytest.mark.device
DATA = normal(5, 3)


def test_each_onnx_operator_is_named_and_the_model_still_works(tmp_path):
    g = Graph()
    data, rows = g.input(DATA, "n"), np.int64([[4], [-5]])
    spoiled = {}
    for op_type, indices, *updates in [
        ("Gather", rows),
        ("GatherElements", rows.astype(np.int32)),
        ("GatherND", np.int64([[4, 2], [-5, -3]])),
        ("ScatterElements", rows, normal(2, 1)),
        ("ScatterND", rows, normal(2, 3)),
    ]:
        spoiled[op_type] = g.input(indices)
        g.add(op_type, data, spoiled[op_type], *updates)
    vulkan.compile(g.model()).save(tmp_path / "model.rvk")
    model, expected = vulkan.load(tmp_path / "model.rvk"), run_reference(g.model(), g.feeds)
    for op_type, name in spoiled.items():
        for bad in (5, -6, 2**40 if g.feeds[name].dtype == np.int64 else 2**30):
            indices = g.feeds[name].copy()
            indices[1, 0] = bad
            with pytest.raises(vulkan.InputError, match=rf"\({op_type}\) is out of range"):
                model.run(g.feeds | {name: indices})
        np.testing.assert_equal(model.run(g.feeds), expected)
    with pytest.raises(vulkan.InputError, match=r"\(GatherND\)"):
        model.run(g.feeds | {spoiled["GatherND"]: np.int64([[0, 3], [0, 0]])})
    assert statistics(model).segments <= 1


@pytest.mark.one_driver
def test_a_constant_index_is_checked_against_the_size_without_a_kernel():
    g = Graph()
    g.Gather(g.input(DATA, "n"), 3)
    model = vulkan.compile(g.model())
    np.testing.assert_array_equal(model(DATA), DATA[3])
    assert len(model._plan.kernels) == 1
    with pytest.raises(vulkan.InputError, match=r"\(Gather\) is out of range.* Here n is 3"):
        model(DATA[:3])
    with pytest.raises(rp.Error, match="between -3 and 2"):
        vulkan.compile(g.model(), {"x0": (3, 3)})


@pytest.mark.one_driver
def test_only_the_branch_that_is_taken_is_checked():
    model = vulkan.compile(
        onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 19]>
        g (float[5, 3] x, int64[2] i, bool looks_up) => (float[2, 3] y) <int64[2] first = {0, 1}> {
            y = If(looks_up) <
                then_branch = a () => (float[2, 3] p) {p = Gather(x, i)},
                else_branch = b () => (float[2, 3] q) {q = Gather(x, first)}>
        }""")
    )
    np.testing.assert_array_equal(model(DATA, [9, 0], False), DATA[:2])
    np.testing.assert_array_equal(model(DATA, [4, 0], True), DATA[[4, 0]])
    with pytest.raises(vulkan.InputError, match="between -5 and 4"):
        model(DATA, [9, 0], True)


@pytest.mark.one_driver
def test_iterations_and_branches_that_never_happen_are_not_checked():
    source = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 19]>
        g (float[n] x, int64 stride, bool far) => (int64 end, float total, float y)
        <int64 most = {6}, bool go = {1}, int64 start = {0}, float zero = {0}, int64 nine = {9}> {
            end, total = Loop(most, go, start, zero) <
                body = b (int64 i, bool c, int64 at, float sum) => (bool again, int64 next, float more) {
                    by_data = Gather(x, at)  by_count = Gather(x, i)  both = Add(by_data, by_count)
                    more = Add(sum, both)  next = Add(at, stride)  again = Greater(by_data, zero)
                }>
            three = Constant<value = float[3] {1, 2, 3}>()  shifted = Add(three, total)
            y = If(far) <
                then_branch = a () => (float p) {p = Gather(shifted, nine)},
                else_branch = b () => (float q) {q = Gather(shifted, start)}>
        }""")
    model, feeds = (
        vulkan.compile(source),
        {"x": np.float32([1, 2, 0]), "stride": np.array(1), "far": np.array(False)},
    )
    np.testing.assert_equal(model.run(feeds), run_reference(source, feeds))
    for changed, node in (({"stride": 5}, "by_data"), ({"stride": 0}, "by_count"), ({"far": True}, "p")):
        with pytest.raises(vulkan.InputError, match=f"node '{node}'"):
            model.run(feeds | changed)


@pytest.mark.one_driver
def test_a_sequence_longer_than_its_tensor():
    g = Graph()
    g.RNN(
        g.input(normal(3, 2, 4)),
        normal(1, 5, 4),
        normal(1, 5, 5),
        None,
        g.input(np.int32([3, 1])),
        hidden_size=5,
    )
    g.check()
    with pytest.raises(vulkan.InputError, match="between 0 and 3"):
        vulkan.compile(g.model()).run(g.feeds | {"x1": [4, 1]})


class Lookups(torch.nn.Module):
    def forward(
        self, x, embedding, index_select, gather, index, scatter_add, index_put, one_hot, unpool, add, copy
    ):
        return [
            torch.nn.functional.embedding(embedding, x),
            x.index_select(0, index_select),
            x.gather(0, gather[:, None]),
            x[index, 1],
            x.scatter_add(0, scatter_add[:, None], x),
            x.index_put([index_put], x[:2]),
            torch.nn.functional.one_hot(one_hot, 5),
            torch.nn.functional.max_unpool1d(x[:2, :1], unpool.flip(0)[:, None], 5),
            x.index_add(0, add, x[:2]),
            x.index_copy(0, copy, x[:2]),
        ]


@pytest.mark.one_driver
def test_pytorchs_operators_fail_where_they_do_in_pytorch():
    x, good = torch.tensor(DATA), [torch.tensor([4, 0]) for _ in range(10)]
    model = vulkan.compile(torch.export.export(Lookups(), (x, *good)))
    for position in range(len(good)):
        for value in (-6, -1, 5):
            given = [*good[:position], torch.tensor([0, value]), *good[position + 1 :]]
            try:
                expected = Lookups()(x, *given)
            except (IndexError, RuntimeError):
                with pytest.raises(vulkan.InputError, match="out of range|assertion"):
                    model(x, *given)
            else:
                np.testing.assert_equal(list(model(x, *given)), [tensor.numpy() for tensor in expected])


@pytest.mark.one_driver
def test_relaxs_take_is_checked_unless_it_has_a_mode():
    def function(x, free, strict, places):
        modes = [op.take(x, free, 0, mode) for mode in ("wrap", "clip")]
        return relax.Tuple([*modes, op.take(x, strict, 0), op.index_tensor(x, [places, places])])

    far, near = np.int64([7, -9]), np.int64([2, 0])
    model = compile_graph(function, [DATA, far, near, near])
    expected = [DATA.take(far, 0, mode="wrap"), DATA.take(far, 0, mode="clip"), DATA[near], DATA[near, near]]
    np.testing.assert_equal(list(model(DATA, far, near, near)), expected)
    with pytest.raises(vulkan.InputError, match="'take' is out of range"):
        model(DATA, far, far, near)
    with pytest.raises(vulkan.InputError, match="'index_tensor' is out of range. Keep it between -3 and 2"):
        model(DATA, far, near, near + 1)


@pytest.mark.one_driver
def test_a_label_is_checked_unless_it_is_ignored():
    labels = np.int64([0, 2, -100, 1, 1])
    model = compile_graph(op.nn.nll_loss, [DATA, labels])
    np.testing.assert_allclose(model(DATA, labels), -DATA[[0, 1, 3, 4], [0, 2, 1, 1]].mean(), rtol=1e-6)
    with pytest.raises(vulkan.InputError, match="'nll_loss' is out of range"):
        model(DATA, labels + 1)


@pytest.mark.one_driver
def test_an_offset_past_the_last_index():
    bags, ids, offsets = torch.nn.EmbeddingBag(5, 3).eval(), torch.tensor([1, 4, 0]), torch.tensor([0, 3])
    model = vulkan.compile(torch.export.export(bags, (ids, offsets)))
    np.testing.assert_allclose(model(ids, offsets), bags(ids, offsets).detach(), atol=1e-6)
    with pytest.raises(vulkan.InputError, match="the offsets"):
        model(ids, [0, 7])
