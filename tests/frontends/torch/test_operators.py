"""Each converter against eager PyTorch. The rarer forms are `slow`."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.frontends.torch.programs import assert_table_matches, normal, trained

pytestmark = [pytest.mark.device, pytest.mark.one_driver]

INPUTS = {
    "i": torch.tensor([-3, 5]),
    "j": torch.tensor([[2, -2], [-7, 3]], dtype=torch.int32),
    "u": torch.tensor([200, 7], dtype=torch.uint8),
    "m": torch.tensor([True, False]),
    "h": torch.tensor([0.001, -0.5], dtype=torch.float16),
    "odd": torch.tensor([math.nan, -math.inf, math.inf, 0.0, -2.5, 3.5, 1.0]),
    "x": normal(3, 5),
    "y": normal(3, 5, seed=1),
    "t": normal(2, 4, 6),
    "image": normal(2, 4, 7, 9),
    "volume": normal(1, 2, 4, 5, 6),
    "ties": torch.tensor([[1.0, 3, 3, 0, 0], [2, 2, -1, 2, -1]]),
    "ids": torch.tensor([[2, 0, 2], [1, 1, 0]]),
    "q": normal(2, 4, 5, 8),
    "k": normal(2, 4, 7, 8),
    "v": normal(2, 4, 7, 6),
    "keep": (normal(2, 1, 5, 7) > -0.5) & (torch.arange(5) != 3)[:, None],
    "wide": normal(1, 4, 3, 260),
}
attend = F.scaled_dot_product_attention

PROMOTION = {
    "times_half": lambda i: i * 0.5,
    "true_divide": lambda i: i / 2,
    "floor_divide": lambda i: i // 2,
    "compare": lambda i: (i >= 5.5, i == 5.0),
    "where": lambda m: (torch.where(m, 3, -7.0), torch.where(m, 3.0, -7), torch.where(m, 16777217, -7)),
    "rank_0_is_weak": lambda j, i: j + i[0],
    "remainders": lambda i, j: (i % j, torch.fmod(i, j), torch.div(i, j, rounding_mode="trunc")),
    "bytes_wrap": lambda u: u + 100,
    "bools": lambda m, i: (m + (i > 0), m * 2.5, m.sum()),
    "half_by_large_number": lambda h: h * 70000.0,
    "integer_power": lambda i: (i**3, 2 ** i.abs()),
    "clamp_by_floats": lambda i: i.clamp(-1.5, 2.5),
}
TENSORS = {
    "views": lambda t: t.transpose(0, 2).reshape(8, 6)[1::3, -4:].flip(0).repeat(2, 1),
    "split_and_join": lambda t: torch.cat([*t.chunk(2, -1)[::-1], t[..., :1].long()], -1),
    "assignment": lambda x, y: x.slice_scatter(y[:, :2], 1, 1, 5, 2).select_scatter(y[0], 0, -1),
    "index": lambda t, ids: (t[:, ids - 1], t[ids % 2, :, ids], t[0].gather(1, ids)),
    "put": lambda t, ids: torch.ops.aten.index_put(t, [None, ids[0]], t[:, :3], True),
    "masked_put": lambda x: x.index_put((x > 0,), torch.tensor(7.0)),
    "scatter": lambda x, y, ids: x.scatter_reduce(0, ids, y, "amax", include_self=False),
    "sums": lambda t: (t.mean((0, 2)), t.var(1), t.cumsum(1), (t > 1).any(1)),
    "extremes": lambda ties, odd: (ties.max(1), odd[1:2].amax(), odd.argmin()),
    "sort": lambda ties: ties.sort(dim=1, descending=True, stable=True),
    "pads": lambda image: (F.pad(image, (1, -2, 0, 3), value=2), F.pad(image, (2, 1, 1, 0), "circular")),
    "replicate": (nn.ReplicationPad3d((1, 2, 3, 0, 2, 1)), "volume"),
}
LAYERS = {
    "convolution": (
        trained(nn.Sequential(nn.Conv2d(4, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.PReLU(8))),
        "image",
    ),
    "norms": (trained(nn.Sequential(nn.GroupNorm(2, 4), nn.InstanceNorm1d(4), nn.RMSNorm(6))), "t"),
    "bfloat16": lambda t: (F.group_norm(t.bfloat16(), 2), F.prelu(t.bfloat16(), t[0, :, 0].bfloat16())),
    "pools": lambda image: (
        F.max_pool2d(image, 3, 2, 1, ceil_mode=True),
        F.adaptive_avg_pool2d(image, (3, 4)),
    ),
    "resize": lambda image: F.interpolate(image, scale_factor=1.7, mode="bilinear"),
    "row_with_no_key": lambda q, k, v, keep: attend(q, k, v, keep),
    "causal_shared_keys": lambda q, k, v: attend(
        q, k[:, :2], v[:, :2], is_causal=True, scale=0.3, enable_gqa=True
    ),
    "float_mask": lambda q, k, v: attend(q[0], k[0], v[0], k[0, 0, :, 0]),
    "lstm": (trained(nn.LSTM(6, 5, batch_first=True)), "t"),
}
RARE_CORNERS = {
    "remainder_by_zero": lambda x: (x % 0.0, x.fmod(0)),
    "variance_of_nothing": lambda x: (x[:0].var(), torch.std_mean(x[:0], 0), x[:0].var(1)),
    "average_of_integers": lambda image: (
        F.avg_pool2d((image * 9).long(), 2),
        F.avg_pool2d((image * 9).long(), 3, 2, 1, True, False),
    ),
    "output_padding_past_the_stride": lambda image, t: F.conv_transpose2d(
        image, t[0, :, :4].reshape(4, 1, 2, 2), t[0, 0, :1], (2, 1), (1, 0), (3, 2), dilation=(4, 3)
    ),
    "scatter_of_bools": lambda x, y, ids: [
        (x > 0).scatter_reduce(0, ids, y > 0, how, include_self=how == "sum")
        for how in ("amax", "amin", "sum")
    ],
    "antialias_with_corners": lambda image: [
        F.interpolate(image, size, mode=mode, antialias=True, align_corners=True)
        for size, mode in [((3, 12), "bilinear"), ((1, 4), "bicubic")]
    ],
    "scale_beside_a_size": lambda t: torch.ops.aten.upsample_linear1d(t, [3], False, 1.7),
    "write_to_a_diagonal": lambda t, x: (
        t.diagonal_scatter(x[:2, :4].T, -3, 2, 0),
        x.clone().fill_diagonal_(7),
    ),
    "write_by_strides": lambda x, y: (x.T * 2).as_strided_scatter(y[:2, :3], (2, 3), (6, 2), 1),
    "rank_0": lambda x, ids: (x.take(ids[0, 0]), x[0, 0].kthvalue(1), x[0, 0].median(0)),
    "gather_nothing": lambda x, ids: x[0].gather(0, ids[:, :0]),
    "mask_larger_than_data": lambda x, y: x[0].masked_scatter(y > 0, y),
}
_UNARY = (
    "acos asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor frac log1p neg reciprocal round"
)
_ACTIVATIONS = (
    "celu elu hardshrink hardsigmoid hardswish logsigmoid mish relu6 selu softplus softshrink softsign"
)
RARE_ARITHMETIC = {
    **{name: (getattr(torch, name), "x") for name in f"{_UNARY} sign sin sinc sinh tan tanh trunc".split()},
    **{name: (getattr(F, name), "x") for name in f"{_ACTIVATIONS} leaky_relu tanhshrink".split()},
    "logarithms": lambda x: (x.log(), x.log2(), x.log10(), x.rsqrt(), (x.abs() + 1).acosh()),
    "specials": lambda odd: (
        odd.isnan(),
        odd.isinf(),
        odd.isfinite(),
        odd.nan_to_num(),
        odd.relu(),
        odd.bool(),
    ),
    "not_of_nan": lambda odd: (~(odd < 1), odd != odd, odd.clamp(0, 1), odd.sign()),
    "pairs": lambda x, y: (x.atan2(y), x.hypot(y), x.copysign(y), x.logaddexp(y), x.fmax(y), x.lerp(y, 0.3)),
    "float_remainders": lambda x, y: (x % y, x.fmod(y), x // y, 2 % y),
    "powers": lambda x, y, i, j: (x.abs() ** y, x**-2, x**0, 2**x, j**j, i**5),
    "alpha": lambda x, i, j: (torch.add(x, x, alpha=2), torch.sub(i, j, alpha=3), 1 - i),
    "bits": lambda i, j, m: (i & j, i | 1, i ^ j, ~i, ~m, m ^ True, i << 2, j >> 1, m > ~m),
    "logic": lambda x, y: (
        torch.logical_and(x.relu(), y),
        torch.logical_not(x.relu()),
        torch.isclose(x, y, 1),
    ),
    "casts": lambda x, i: ((x * 3).int(), x.half(), i.to(torch.uint8), x.type_as(i)),
    "function_of_integers": lambda i: i.sigmoid(),
    "gelus": lambda x: (F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.glu(x[:, :4])),
    "erfc_tail": lambda x: (x.abs() + 4).erfc().log(),
}
RARE_TENSORS = {
    "diagonals": lambda t, x: (t.diagonal(1, 2, 0), x.tril(1), x.triu(), x.trace(), x[0].diag()),
    "windows": lambda t, image: (t.unfold(2, 3, 2), F.unfold(image, 3, padding=1, stride=2)),
    "fold": lambda t: F.fold(t, (3, 4), 2),
    "strided": lambda t: (t + 1).as_strided((3, 4), (5, 2), 1),
    "rearranged": lambda image: (
        F.pixel_shuffle(image, 2),
        image.roll((1, -2), (2, 3)),
        image.rot90(1, (2, 3)),
    ),
    "stacks": lambda x, y: (torch.stack([x, y], 1), x.unbind(0), torch.cat([x[:0], y]), x.T.expand(2, 5, 3)),
    "empty": lambda x: (x[:, :0].sum(1), x[:0].reshape(5, 0), x[:, :0] @ x.T[:0], x[:0].prod()),
    "rank_0": lambda x: (x[0, 0].sum(), x[0, 0].softmax(0), x[0, 0].argmax(), x[0, 0].cumsum(0)),
    "made": lambda x: (torch.full_like(x, 2), x.new_ones(300, 300).sum(), torch.linspace(0, 1, 5) + x),
    "statistics": lambda t: (
        t.std(),
        torch.var_mean(t, 1, correction=0),
        t.prod(2),
        t.logsumexp(1),
        t.amin((0, 1)),
    ),
    "vector_norms": lambda t, x, y: (
        t.norm(),
        F.normalize(t, 1),
        F.cosine_similarity(x, y),
        torch.cdist(x, y),
    ),
    "truths": lambda x: ((x > -3).all(), (x > 0).all(1), x.count_nonzero(), x.max(), x.min(0)),
    "orders": lambda x, y: (
        x.topk(2),
        x.topk(2, 0, False),
        x.argsort(),
        x.median(1),
        x.kthvalue(2),
        y.median(),
    ),
    "scans": lambda x, ties: (
        x.cumprod(1),
        x.logcumsumexp(1),
        ties.cummax(1),
        ties.cummin(1),
        (x > 0).cumsum(1),
    ),
    "searches": lambda x, y: (
        torch.bucketize(x, y[0].sort()[0]),
        torch.searchsorted(y.sort()[0], x, side="right"),
    ),
    "scatters": lambda x, y, ids: (
        x.scatter(0, ids, 2.0),
        x.scatter_add(0, ids, y),
        x.index_add(0, ids[0], y),
    ),
    "scatter_mean": lambda x, y, ids: x.scatter_reduce(0, ids, y, "mean"),
    "selections": lambda x, ids: (
        x.index_select(1, ids[0]),
        x.take(ids),
        F.one_hot(ids, 4),
        F.embedding(ids, x),
    ),
    "put_apart": lambda t, ids: torch.ops.aten.index_put(t, [ids[1, 1:], None, ids[0, 1:]], t[0, :, 0]),
    "masked_scatter": lambda x, y: x.masked_scatter(x > 0, y),
    "bags": lambda x, ids: [
        F.embedding_bag(ids, x, mode=mode, padding_idx=1) for mode in ("sum", "mean", "max")
    ],
    "products": lambda x, y, t: (x @ y[0], x[0] @ y.T, x[0] @ y[0], torch.einsum("bij,bkj->ik", t, t)),
    "added_product": lambda x, y: torch.addmm(x[:, 0], x, y.T, beta=0.5, alpha=2),
    "losses": lambda x, y, ids: (F.cross_entropy(x, ids[0]), F.mse_loss(x, y), x.log_softmax(0)),
}
_RESIZES = {
    "nearest": {},
    "nearest-exact": {},
    "area": {},
    "bilinear": {"align_corners": True},
    "bicubic": {},
}
RARE_LAYERS = {
    "conv1d": (trained(nn.Conv1d(4, 6, 4, padding="same", dilation=2, groups=2)), "t"),
    "conv3d": (trained(nn.Conv3d(2, 3, 2, padding=1, padding_mode="reflect")), "volume"),
    "depthwise": (trained(nn.Conv2d(4, 8, 3, groups=4, bias=False)), "image"),
    "transposed1d": (trained(nn.ConvTranspose1d(4, 3, 3, 2, 1, 1)), "t"),
    "transposed2d": (trained(nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2, dilation=2)), "image"),
    "transposed3d": (trained(nn.ConvTranspose3d(2, 3, 2, 2)), "volume"),
    "weight_norm": (trained(nn.utils.parametrizations.weight_norm(nn.Linear(5, 7))), "x"),
    "batch_norm1d": (trained(nn.BatchNorm1d(5, affine=False)), "x"),
    "own_statistics": (trained(nn.BatchNorm2d(4, track_running_stats=False)), "image"),
    "instance_norm": (trained(nn.InstanceNorm2d(4, affine=True, track_running_stats=True)), "image"),
    "layer_norm": (trained(nn.LayerNorm((4, 6), bias=False)), "t"),
    "local_norm": (nn.LocalResponseNorm(3), "image"),
    "max_pools": lambda t, image, volume: (
        F.max_pool1d(t, 2),
        F.max_pool2d(image[0], 2, dilation=2, return_indices=True),
        F.max_pool3d(volume, 2, return_indices=True),
        F.adaptive_max_pool2d(image, (3, 4), return_indices=True),
    ),
    "average_pools": lambda t, image, volume: (
        F.avg_pool1d(t, 3, 2, 1),
        F.avg_pool2d(image, 3, 2, 1, True, False),
        F.avg_pool3d(volume, 2, divisor_override=3),
        F.adaptive_avg_pool1d(t, 4),
        F.adaptive_avg_pool3d(volume, (None, 2, 4)),
        F.lp_pool2d(image, 2, 2),
    ),
    "resizes": lambda image: [
        F.interpolate(image, (10, 6), mode=mode, **rest) for mode, rest in _RESIZES.items()
    ],
    "scales": lambda image: [F.interpolate(image, None, 1.3, mode) for mode in ("nearest", "bicubic")],
    "antialias": lambda image: [
        F.interpolate(image, (3, 4), mode=m, antialias=True) for m in ("bilinear", "bicubic")
    ],
    "other_ranks": lambda t, volume: (
        F.interpolate(t, 1, mode="linear"),
        F.interpolate(volume, 3, mode="trilinear"),
    ),
    "sample": lambda image, t: F.grid_sample(
        image, F.affine_grid(t[:, :2, :3], (2, 4, 3, 3), False), align_corners=False
    ),
    "gru": (trained(nn.GRU(6, 5, 2, bidirectional=True)), "t"),
    "rnn": (trained(nn.RNN(6, 5, nonlinearity="relu", bias=False)), "t"),
    "cell": (trained(nn.LSTMCell(5, 4)), "x"),
    "multihead": (trained(nn.MultiheadAttention(6, 2, batch_first=True)), "t", "t", "t"),
    "encoder": (trained(nn.TransformerEncoderLayer(6, 2, 8, batch_first=True)), "t"),
    "broadcast_attention": lambda q, k, v, keep: attend(q[:, None], k[:1, :1], v[:1, :1], keep[0, 0]),
    "wide_heads": lambda wide: attend(wide, wide[:, :2], wide[:, 2:], is_causal=True, enable_gqa=True),
}
TABLES = {"promotion": PROMOTION, "tensors": TENSORS, "layers": LAYERS}
RARE = {
    "rare_arithmetic": RARE_ARITHMETIC,
    "rare_tensors": RARE_TENSORS,
    "rare_layers": RARE_LAYERS,
    "rare_corners": RARE_CORNERS,
}


@pytest.mark.parametrize("name", [*TABLES, *(pytest.param(name, marks=pytest.mark.slow) for name in RARE)])
def test_operators_match_pytorch(name):
    assert_table_matches((TABLES | RARE)[name], INPUTS, tolerance=0 if name == "promotion" else 1e-5)


def test_bytes_are_viewed_as_other_types():
    cases = {
        "narrower": lambda x: [x.view(to) for to in (torch.int16, torch.uint8, torch.int32)],
        "wider": lambda x: (x.view(torch.int64), x.half().view(torch.int32), (x > 0).view(torch.int32)),
        "floats": lambda x: [(x.to(to).view(torch.int8) ^ 1).view(to) for to in (torch.half, torch.bfloat16)],
        "words": lambda x: (x * 1e9).long().view(torch.int16),
    }
    assert_table_matches(cases, {"x": normal(3, 4)}, tolerance=0)
