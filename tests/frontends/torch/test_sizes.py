"""Symbolic sizes: from inputs, from arithmetic on those, and from data."""

import math
from fractions import Fraction

import pytest
import torch
from torch.export import Dim
from torch.nn import functional as F
from tvm.ir import Var

from relax_passes import Error
from relax_passes.frontends.torch import import_torch
from relax_passes.frontends.torch.scaled_sizes import scaled_size
from targets import vulkan
from targets.vulkan.compiler.planning.scope import SymbolTable
from targets.vulkan.plan.expression import evaluate
from tests.frontends.torch.programs import assert_table_matches, export, normal

attend = F.scaled_dot_product_attention
FROM_INPUTS = {
    "as_numbers": lambda x: (x / math.prod(x.shape), x * x.shape[1] ** -0.5, x.shape[1] // 2),
    "positions": lambda x: x + torch.arange(x.shape[1]),
    "last": lambda x: torch.cat([x[:, -1:], x], 1),
    "derived": lambda x, pairs: pairs.view(-1, 2).sum(1) + x[0, 0],
    "longer_keys": lambda x: attend(
        x[..., None], *[torch.cat([x, x[:, :1]], 1)[..., None]] * 2, x[0, :, None] > 0
    ),
    "pad": lambda x: F.pad(x, (0, x.shape[1])),
    "crop_and_wrap": lambda x: F.pad(torch.cat([x, -x, x, x], 1)[None], (-2, x.shape[1]), "circular"),
    "crop_and_reflect": lambda x: F.pad(torch.cat([x, -x, x, x], 1)[None], (-2, x.shape[1]), "reflect"),
    "resize": lambda x: F.interpolate(x[None], scale_factor=2.0),
}
FROM_DATA = {
    "mask": lambda x: x[x > 0] * 2,
    "item": lambda x: x * x.max().item() + x.argmax().sub(9).item(),
    "tail": lambda x: x[(x[0] > 0).sum().item() - 2 :],
    "branch": lambda x: torch.cond(x.sum() > 0, lambda x: x + 1, lambda x: x * 2, (x,)),
}
RARE_FROM_DATA = {
    "nonzero": lambda x: ((x > 0).nonzero(), x.masked_select(x < 0), x[x[:, 0] > 0]),
    "put": lambda x: x.index_put((x > 0,), x[x > 0].sqrt()),
    "unique": lambda x: x.round().unique(return_inverse=True, return_counts=True),
    "repeats": lambda x: x.repeat_interleave((x[0] > 0) + 1, dim=1),
    "length": lambda x: x.new_ones((x > 0).sum().item()),
}


def sized(batch, length, pairs):
    return {"x": normal(batch, length), "pairs": normal(2 * pairs)}


@pytest.mark.device
@pytest.mark.one_driver
def test_one_compile_serves_every_size_that_was_exported_and_refuses_others():
    dynamic = {"x": {0: Dim("batch"), 1: Dim("length", max=40)}, "pairs": {0: 2 * Dim("half")}}
    model = assert_table_matches(FROM_INPUTS, sized(3, 5, 4), dynamic, [sized(1, 1, 1), sized(2, 40, 9)])
    with pytest.raises(vulkan.InputError, match="given_x_1 <= 40"):
        model(*sized(2, 41, 2).values())
    with pytest.raises(vulkan.InputError, match="given_pairs_0 must be 2"):
        model(normal(2, 3), normal(5))


@pytest.mark.device
@pytest.mark.one_driver
@pytest.mark.parametrize("cases", [FROM_DATA, pytest.param(RARE_FROM_DATA, marks=pytest.mark.slow)])
def test_sizes_and_branches_that_depend_on_data(cases):
    x = normal(3, 4)
    assert_table_matches(cases, {"x": x}, others=[{"x": -x}, {"x": -x.abs()}])


def test_a_branch_that_the_export_took_holds_in_a_saved_program(tmp_path):
    cases = {"even": lambda x: x + 1 if x.shape[0] % 2 == 0 else x - 1}
    torch.export.save(export(cases, {"x": normal(4)}, {"x": {0: Dim.AUTO}}), tmp_path / "even.pt2")
    assert import_torch(tmp_path / "even.pt2", {"given_x": [6]}).output_names == ["even_0"]
    with pytest.raises(Error, match="exported only for sizes with"):
        import_torch(tmp_path / "even.pt2", {"given_x": [5]})


def test_a_size_of_1_is_refused_where_the_graph_needs_2():
    program = export({"first": lambda x: x[:2]}, {"x": normal(4)}, {"x": {0: Dim.AUTO}})
    with pytest.raises(Error, match="does not hold for these sizes"):
        import_torch(program, {"given_x": [1]})


def test_shapes_fix_and_name_sizes():
    program = export({"y": lambda x: -x}, {"x": normal(2, 3, 4)}, {"x": {0: Dim("a"), 1: Dim("b")}})
    (x,) = import_torch(program, {"given_x": [7, "length", 4]}).module["main"].params
    assert [getattr(size, "name", None) or size.value for size in x.ty.shape] == [7, "length", 4]
    for shapes, message in [
        ({"x": [1, 2, 4]}, "not an input"),
        ({"given_x": [1, 2]}, "give 3 sizes"),
        ({"given_x": [1, 2, 5]}, "axis 2 cannot be 5"),
        ({"given_x": [1, -2, 4]}, "list of sizes"),
    ]:
        with pytest.raises(Error, match=message):
            import_torch(program, shapes)


@pytest.mark.device
@pytest.mark.one_driver
def test_an_axis_whose_size_stays_is_resized_as_pytorch_does():
    def resized(mode, antialias=False):
        return lambda x: F.interpolate(x, scale_factor=(1.25, 1.125), mode=mode, antialias=antialias)

    cases = {
        mode.replace("-", "_"): resized(mode) for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")
    }
    cases["smoothed"] = resized("bilinear", antialias=True)
    others = [{"x": normal(1, 1, 4, 6)}, {"x": normal(1, 1, 3, 6)}]
    assert_table_matches(cases, {"x": normal(1, 1, 11, 6)}, {"x": {2: Dim.DYNAMIC}}, others)


@pytest.mark.device
@pytest.mark.one_driver
@pytest.mark.parametrize("extreme", [torch.amax, torch.argmin], ids=["amax", "argmin"])
def test_an_empty_axis_has_no_extreme(extreme):
    model = assert_table_matches(
        {"y": lambda x: extreme(x, 1)}, {"x": normal(2, 3)}, {"x": {1: Dim("n", min=0)}}
    )
    with pytest.raises(vulkan.InputError, match="along an empty axis"):
        model(normal(2, 0))


@pytest.mark.device
@pytest.mark.one_driver
def test_dynamic_sizes_are_scaled_and_pooled():
    cases = {
        "frames": lambda x: F.interpolate(x[0], scale_factor=1 / 30, mode="linear"),
        "rounded_down": lambda x: x.new_ones(torch.sym_int(x.shape[3] * 0.7)),
        "pooled": lambda x: (F.adaptive_avg_pool2d(x, (None, 4)), F.adaptive_avg_pool2d(x, (6, None))),
    }
    # In doubles, 90 * 0.7 is less than 63.
    others = [{"x": normal(1, 2, 4, 90)}, {"x": normal(1, 2, 13, 121)}]
    assert_table_matches(cases, {"x": normal(1, 2, 7, 150)}, {"x": {2: Dim.DYNAMIC, 3: Dim.DYNAMIC}}, others)


@pytest.mark.parametrize("factor", [0.7, 1 / 49, 1.1, 16000 / 22050])
@pytest.mark.parametrize("divides", [False, True])
@pytest.mark.parametrize("rounding", [math.floor, math.ceil])
def test_a_scaled_size_rounds_as_python_does(factor, divides, rounding):
    size, scope = Var("size", "int64"), SymbolTable()
    scope.values[size] = "size"
    scaled = scope.translate(scaled_size(size, factor, divides, rounding is math.ceil))
    # The whole results are the ones at risk.
    simple = Fraction(factor).limit_denominator(1000)
    step = simple.numerator if divides else simple.denominator
    for n in (*range(20), *range(0, 130 * step, step), *(step * 3**power for power in range(14))):
        assert evaluate(scaled, {"size": n}) == rounding(n / factor if divides else n * factor)


def test_a_scale_that_is_no_simple_fraction_is_refused():
    cases = {"y": lambda x: x.new_ones(torch.sym_int(x.shape[0] * math.pi))}
    with pytest.raises(Error, match="rounds unpredictably"):
        import_torch(export(cases, {"x": normal(5)}, {"x": {0: Dim.DYNAMIC}}))
