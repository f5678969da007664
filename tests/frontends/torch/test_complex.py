"""Complex numbers and Fourier transforms."""

import pytest
import torch
from torch import fft
from torch.export import Dim
from torch.nn import functional as F

from relax_passes import Error
from relax_passes.frontends.torch import import_torch
from tests.frontends.torch.programs import assert_table_matches, export, normal

pytestmark = [pytest.mark.device, pytest.mark.one_driver]


def complex_normal(*shape, seed=0):
    return torch.complex(normal(*shape, seed=seed), normal(*shape, seed=seed + 1))


WINDOW, WEIGHT = torch.hann_window(12), complex_normal(6, 5)
INPUTS = {"x": normal(3, 6, seed=4), "z": complex_normal(3, 6), "w": complex_normal(6, seed=2)}
COMMON = {
    "rotary": lambda x, w: torch.view_as_real(torch.view_as_complex(x.view(3, 3, 2)) * w[:3]).flatten(1),
    "polar": lambda x, z: torch.polar(x.exp(), z.angle()) / z.conj() + 2j,
    "moves": lambda x, z: F.pad(torch.cat([z.t()[1:], x.t()]), (1, 0), value=2.0).sum(0).abs(),
    "product": lambda z: (z @ WEIGHT).conj().imag,
    "fft": lambda x: fft.irfft(fft.rfft(x, norm="ortho") * 1j, 7),
}
RARE = {
    **{f.__name__: (f, "z") for f in (torch.exp, torch.log, torch.sqrt, torch.rsqrt, torch.reciprocal)},
    **{f.__name__: (f, "z") for f in (torch.sin, torch.cos, torch.tan, torch.sinh, torch.cosh, torch.tanh)},
    **{f.__name__: (f, "z") for f in (torch.sgn, torch.sigmoid, torch.log2, torch.isfinite, torch.var)},
    "powers": lambda x, z, w: (z**2, z**w, z**0.3, 2**z, (z * 0) ** 0, (z * 0) ** 1.5),
    "scaled": lambda z, w: (torch.sub(z, w, alpha=2 - 1j), 1 - z, -z, z * 1e25 / (w * 1e25)),
    "compared": lambda x, z: (z == z.flip(0), z != z.real, torch.where(x > 0, z, x), z.bool()),
    "casts": lambda x, z: (x.to(torch.complex64), z.view(torch.float32), x.view(torch.complex64)),
    "indexed": lambda x, z, w: (z[x > 0], z[x.argmax(0)], z.index_put([x.argmax(0)[:1]], w), z.split(4, 1)),
    "filled": lambda z: (
        torch.zeros_like(z) + z,
        torch.full_like(z, 1 - 2j) * z,
        z.masked_fill(z.real > 0, 1j),
    ),
    "sums": lambda z: (z.mean(), z.cumsum(1), z.norm()),
    "layers": lambda z, w: (F.linear(z, WEIGHT.t(), w[:5]), torch.addmm(w[:5], z, WEIGHT, beta=1j, alpha=2)),
    "convolution": lambda z, w: F.conv1d(z[None], WEIGHT.view(2, 3, 5), w[:2], padding=1),
    "branch": lambda x, z: torch.cond(x.sum() > 0, lambda z: z * 2j, lambda z: z + 1, (z,)) * z,
    "planes": lambda x, z: (fft.fft2(z), fft.ifftn(z, norm="forward"), fft.rfft2(x, (4, 5)), fft.irfft2(z)),
    "hermitian": lambda x, z: (fft.hfft(z), fft.ihfft(x), fft.fftshift(fft.fft(x, 17, dim=0))),
}


@pytest.mark.parametrize(
    "cases", [COMMON, pytest.param(RARE, marks=pytest.mark.slow)], ids=["common", "rare"]
)
def test_complex_operators(cases):
    assert_table_matches(cases, INPUTS)


def test_a_signal_of_any_length_goes_to_a_spectrogram_and_back():
    def filtered(x):
        spectra = torch.stft(x, 12, 5, window=WINDOW, return_complex=True)
        return spectra.abs() ** 2, torch.istft(spectra * spectra.abs(), 12, 5, window=WINDOW)

    dynamic = {"x": {1: Dim.DYNAMIC}}
    assert_table_matches({"filtered": filtered}, {"x": normal(2, 40)}, dynamic, [{"x": normal(2, 73)}])


@pytest.mark.slow
def test_a_convolution_by_transforms_of_a_dynamic_length():
    def convolved(x):
        length = 2 * x.shape[1]
        return fft.irfft(fft.rfft(x, length) * fft.rfft(x.flip(0), length), length)

    others = [{"x": normal(2, length)} for length in (3, 64, 1001)]
    assert_table_matches({"convolved": convolved}, {"x": normal(2, 10)}, {"x": {1: Dim.DYNAMIC}}, others)


def test_an_operator_that_lacks_a_complex_form_is_named():
    with pytest.raises(Error, match="aten.cumprod.default on complex numbers"):
        import_torch(export({"products": lambda z: z.cumprod(0)}, INPUTS))
