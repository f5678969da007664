"""`torch.compile`, through PyTorch's entry point."""

import gc
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from targets import vulkan
from targets.vulkan.api import functions as api
from tests.frontends.torch.programs import normal, trained

pytestmark = [pytest.mark.device, pytest.mark.one_driver]


@pytest.fixture
def compiles(monkeypatch):
    """The models that the back end compiles."""
    models, compile = [], api.compile

    def recorded(*arguments, **options):
        models.append(compile(*arguments, **options))
        return models[-1]

    monkeypatch.setattr(api, "compile", recorded)
    torch.compiler.reset()
    return models


def test_one_compile_serves_every_batch_and_no_gradient(compiles):
    model = trained(nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.LeakyReLU(0.2)))
    compiled = torch.compile(model, backend="relax_vulkan", dynamic=True, fullgraph=True)
    for batch in (3, 9, 2):
        assert_close(compiled(normal(batch, 6)), model(normal(batch, 6)))
    assert [len(each.inputs) for each in compiles] == [1]
    with pytest.raises(vulkan.UnsupportedError, match="computes no gradients"):
        compiled(normal(3, 6)).sum().backward()


@torch.inference_mode()
def test_a_changed_weight_is_noticed_and_compiled_for_once(compiles):
    model, x = trained(nn.Linear(6, 8)), normal(3, 6)
    compiled = torch.compile(model, backend="relax_vulkan", fullgraph=True)
    for _ in range(3):
        assert_close(compiled(x), model(x))
        model.weight.data.numpy()[1, 2] += 1  # which no version counter sees
    assert [len(each.inputs) for each in compiles] == [1, 2]


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x, count, factor):
        self.total += x.mul_(factor) + torch.sym_min(count, 0) + count
        return self.total * 2


def test_numbers_may_change_and_tensors_be_written(compiles):
    ours, eager = Accumulator(), Accumulator()
    compiled = torch.compile(ours, backend="relax_vulkan", dynamic=True, fullgraph=True)
    for count, factor in [(5, 0.5), (6, 0.5), (-7, 0.5), (3, 1.5)]:
        x, y = normal(4), normal(4)
        assert_close((compiled(x, count, factor), x, ours.total), (eager(y, count, factor), y, eager.total))
    assert len(compiles) <= 3


def assert_same_memory(actual, expected):
    """The tensors agree in values and strides, and in which of them share a storage at what offsets."""

    def layouts(tensors):
        storages = [tensor.untyped_storage().data_ptr() for tensor in tensors]
        return [
            (t.stride(), t.storage_offset(), storages.index(s))
            for t, s in zip(tensors, storages, strict=True)
        ]

    assert_close(actual, expected)
    assert layouts(actual) == layouts(expected)


def _views_and_layouts(x, image):
    y = x + 1
    row = y[1]
    y[:, 0] *= 2
    spread = x.sum(0).expand(3, -1)
    bits = x.view(torch.int32)
    return (
        y.t(),
        row,
        y[:, 1::2],
        spread,
        image.relu(),
        x,
        x.t()[1:],
        bits,
        x.data * 2,
        (x * 3).unfold(1, 2, 1),
    )


@pytest.mark.parametrize("dynamic", [pytest.param(False, marks=pytest.mark.slow), True])
def test_results_keep_their_strides_and_what_they_share(compiles, dynamic):
    compiled = torch.compile(_views_and_layouts, backend="relax_vulkan", dynamic=dynamic, fullgraph=True)
    # Dynamo does not notice that an input starts elsewhere in its storage.
    for rows, first in [(5, 2), (8 if dynamic else 5, 3)]:
        x = normal(rows + first, 6)[first:]
        image = normal(2, 3, rows + 4, 4).to(memory_format=torch.channels_last)
        assert_same_memory([x, *compiled(x, image)], [x, *_views_and_layouts(x, image)])
    assert len(compiles) == 1


def test_a_graph_break_passes_on_views_and_the_grad_mode(compiles):
    def work(x):
        torch.set_grad_enabled(False)
        y = x + 1
        flipped, row = y.t(), y[0]
        torch._dynamo.graph_break()
        row.mul_(5)
        return flipped.t().view(-1), torch.is_grad_enabled()

    with torch.enable_grad():
        assert_close(torch.compile(work, backend="relax_vulkan")(normal(2, 3)), work(normal(2, 3)))
    assert len(compiles) == 2


def _write_then_read(a, b):
    a[1:].mul_(2)
    return a + b


OVERLAPS = {
    "apart": lambda w: (w[:3, :3], w[3:6, :3]),
    "interleaved": lambda w: (w[:3, :3], w[:3, 3:]),
    "later": lambda w: (w[:3, :3], w[1:4, 1:4]),
    "earlier": lambda w: (w[2:5, 2:5], w[1:4, 1:4]),
    "two_storages": lambda w: (w[:3, :3], torch.from_numpy(w.numpy()[2:5, :3])),
}


def test_each_call_sees_how_its_own_inputs_overlap(compiles):
    compiled = torch.compile(_write_then_read, backend="relax_vulkan", fullgraph=True)
    for name, cut in OVERLAPS.items():
        ours, eager = normal(6, 6), normal(6, 6)
        assert_close((compiled(*cut(ours)), ours), (_write_then_read(*cut(eager)), eager), msg=name)
    assert len(compiles) <= 3


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "cut",
    [
        lambda w: (w[:4, :4], w[:4, :4].t()),
        lambda w: (w[:, ::2], w[2, ::2].expand(len(w), -1)),
        lambda w: (w, w[1, 1]),
        lambda w: (w[:, None, 1], w[1, None, None, :]),
        lambda w: (w[0, 1:], w[0].unfold(0, w.shape[1] - 1, 1)),
        lambda w: (w, w),
    ],
)
def test_overlapping_inputs_may_have_any_strides(compiles, cut, dynamic):
    compiled = torch.compile(_write_then_read, backend="relax_vulkan", dynamic=dynamic, fullgraph=True)
    for size in (5, 7):
        ours, eager = normal(size, size), normal(size, size)
        assert_close((compiled(*cut(ours)), ours), (_write_then_read(*cut(eager)), eager))


def test_overlapping_inputs_of_two_types_are_refused(compiles):
    x = normal(4)
    with pytest.raises(vulkan.UnsupportedError, match="as a different type"):
        torch.compile(_write_then_read, backend="relax_vulkan")(x, x.view(torch.int32))


@pytest.mark.slow
def test_sizes_that_depend_on_data_and_branches(compiles):
    def work(x, count):
        length = count.item()
        torch._check(length >= 0)
        torch._check(length <= x.shape[0])
        branch = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        return x[:length], (x > 0).nonzero(), (x[x > 0] * x[0, 0].item()).expand(2, -1), branch

    compiled = torch.compile(work, backend="relax_vulkan", fullgraph=True)
    for x, count in [(normal(4, 3), torch.tensor(2)), (-normal(4, 3), torch.tensor(3))]:
        assert_same_memory([x, *compiled(x, count)], [x, *work(x, count)])
    assert len(compiles) == 1


@pytest.mark.slow
def test_strides_given_by_hand_count_from_the_start_of_the_storage(compiles):
    def work(x):
        return x.as_strided((2, 2), (3, 1), 4) + 1

    compiled, whole = torch.compile(work, backend="relax_vulkan", fullgraph=True), normal(16)
    for x in (whole[:12], whole[3:15]):
        assert_close(compiled(x), work(x))


@pytest.mark.slow
def test_an_input_may_be_as_long_as_the_product_of_two_numbers(compiles):
    def work(x, rows, columns):
        return x.view(rows, columns).sum(1), rows * columns

    compiled = torch.compile(work, backend="relax_vulkan", dynamic=True, fullgraph=True)
    for rows, columns in [(2, 3), (5, 4)]:
        x = normal(rows * columns)
        assert_close(compiled(x, rows, columns), work(x, rows, columns))
    assert len(compiles) == 1


@pytest.mark.parametrize("check_weights", [True, False])
@torch.no_grad()
def test_each_instance_has_its_own_weights_for_as_long_as_it_lives(compiles, check_weights):
    def compiled(module):
        return torch.compile(module, backend="relax_vulkan", options={"check_weights": check_weights})

    first, second, x = nn.Linear(6, 8), nn.Linear(6, 8), normal(3, 6)
    for _ in range(2):
        assert_close((compiled(first)(x), compiled(second)(x)), (first(x), second(x)))
    assert [len(each.inputs) for each in compiles] == [1, 1]

    second.bias = nn.Parameter(normal(8))
    assert_close(compiled(second)(x), second(x))
    assert [len(each.inputs) for each in compiles] == [1, 1, 2]

    models = list(map(weakref.ref, compiles))
    compiles.clear()
    del first
    gc.collect()
    assert [model() is not None for model in models] == [False, False, True]


@torch.no_grad()
def test_parameters_that_are_new_in_each_call_become_inputs(compiles):
    compiled, x = torch.compile(lambda x, w: x * w, backend="relax_vulkan"), normal(20)
    for seed in range(6):
        assert_close(compiled(x, nn.Parameter(normal(20, seed=seed))), x * normal(20, seed=seed))
    assert len(compiles) <= 4 and len(compiles[-1].inputs) == 2


def test_only_what_depends_on_a_parameter_needs_a_gradient(compiles):
    def work(x, total, scale):
        total += x * scale
        return x + 1, (x * scale).t(), scale.t(), scale.detach()

    x, total, scale = normal(2, 3), normal(2, 3), nn.Parameter(normal(2, 3))
    results = torch.compile(work, backend="relax_vulkan", fullgraph=True)(x, total, scale)
    assert [result.requires_grad for result in results] == [False, True, True, False]
    for tracked in (total, results[1].add_(1)):
        with pytest.raises(vulkan.UnsupportedError, match="computes no gradients"):
            tracked.sum().backward()


@pytest.mark.slow
@torch.no_grad()
def test_attention_and_norms_stay_whole_under_autocast(compiles):
    def work(x, weight):
        y = F.linear(F.layer_norm(x, [8]), weight)
        return F.scaled_dot_product_attention(y, y, y, is_causal=True)

    x, weight = normal(1, 2, 5, 8), nn.Parameter(normal(8, 8) / 4)
    with torch.autocast("cpu", torch.float16):
        actual = torch.compile(work, backend="relax_vulkan", fullgraph=True)(x, weight)
        assert_close(actual, work(x, weight), rtol=1e-2, atol=1e-2)
    assert any("attention" in kernel.name for kernel in compiles[0]._plan.kernels)


@torch.library.custom_op("tests::halves", mutates_args=())
def _halves(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return x / 2, x.sum(0) / 2


_halves.register_fake(lambda x: (torch.empty_like(x), x.new_empty(x.shape[1:])))


def _lacking(caught):
    return [str(each.message).split()[2].rstrip(",") for each in caught if "lacks" in str(each.message)]


@torch.no_grad()
def test_an_operator_that_we_lack_runs_in_pytorch_with_one_warning(compiles):
    layer = trained(nn.Linear(4, 4))

    def work(x, total):
        half, sums = _halves(layer(x).exp())
        total += torch.lgamma(layer(half + sums).exp()).sum(0) + torch.lgamma(x.abs()).sum(0)
        return (half * total).view(x.shape[0] * 2, 2).t()

    compiled = torch.compile(work, backend="relax_vulkan", dynamic=True, fullgraph=True)
    ours, eager = normal(4), normal(4)
    with pytest.warns(UserWarning) as caught:
        for rows in (3, 5):
            assert_same_memory([compiled(normal(rows, 4), ours), ours], [work(normal(rows, 4), eager), eager])
    assert _lacking(caught) == ["prims.lgamma.default", "tests.halves.default"]
    assert len(compiles) == 3


@torch.no_grad()
def test_side_effects_and_types_that_we_lack_run_in_pytorch_and_a_new_graph_is_silent(compiles):
    def work(x):
        return torch.linalg.inv(x).to(torch.float8_e4m3fn)

    compiled = torch.compile(work, backend="relax_vulkan", dynamic=False, fullgraph=True)
    with pytest.warns(UserWarning) as caught:
        for size in (2, 3):
            assert_close(compiled(normal(size, size)), work(normal(size, size)))
    lacking = ["aten._linalg_check_errors.default", "aten._to_copy.default", "aten.linalg_inv_ex.default"]
    assert _lacking(caught) == lacking
    with pytest.raises(torch.linalg.LinAlgError, match="singular"):
        compiled(torch.zeros(2, 2))


@pytest.mark.slow
@torch.no_grad()
def test_numbers_and_branches_pass_between_the_device_and_pytorch(compiles):
    def work(x):
        largest, is_positive, kept = x.max().item(), (x.sum() > 0).item(), x[x > 0]
        branch = torch.cond(x.sum() > 0, torch.digamma, torch.cos, (x.abs(),))
        chosen = torch.cond(is_positive, torch.sin, torch.neg, (branch,))
        return torch.lgamma(kept).sum() * largest + chosen, kept.shape[0]

    compiled = torch.compile(work, backend="relax_vulkan", fullgraph=True)
    with pytest.warns(UserWarning) as caught:
        for x in (normal(6), -normal(6)):
            assert_close(compiled(x), work(x))
    assert _lacking(caught) == ["prims.digamma.default", "prims.lgamma.default"]


@pytest.mark.slow
@torch.no_grad()
def test_a_form_of_an_operator_that_we_refuse_runs_in_pytorch_too(compiles):
    def work(x):
        return (x + 1)[:, ::2].as_strided((2, 2), (4, 2)) * 2

    with pytest.warns(UserWarning, match="lacks aten.as_strided.default .its operand is a view with gaps"):
        assert_close(torch.compile(work, backend="relax_vulkan")(normal(3, 4)), work(normal(3, 4)))


def test_a_branch_on_a_matrix_of_dynamic_sizes(compiles):
    def work(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    compiled = torch.compile(work, backend="relax_vulkan", dynamic=True, fullgraph=True)
    for x in (normal(3, 4).abs(), -normal(5, 2).abs()):
        assert_close(compiled(x), work(x))
    assert len(compiles) == 1


def test_complex_tensors_go_in_and_come_out(compiles):
    def work(z, total):
        total += z.sum(0)
        return (z * z.conj().exp()).t()

    z, ours, eager = (torch.complex(normal(*shape), normal(*shape, seed=1)) for shape in [(2, 3), (3,), (3,)])
    compiled = torch.compile(work, backend="relax_vulkan", fullgraph=True)
    assert_same_memory([compiled(z, ours), ours], [work(z, eager), eager])
