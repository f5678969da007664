"""The ways in which the kit compiles each case."""

from dataclasses import dataclass

from benchmarks.kit.checks import CHECKS
from targets.vulkan.device import DeviceInfo
from targets.vulkan.measure import TOLERANCE
from targets.vulkan.profiles import PROFILES
from targets.vulkan.request import Precision


@dataclass(frozen=True)
class Variant:
    device: DeviceInfo
    baseline: bool = False
    precision: Precision = Precision.FP32
    # The variant whose weights and answers it shares, where the building machine cannot run it.
    answers_like: str | None = None

    @property
    def tolerance(self) -> float:
        """Another order of sums rounds some float16 tensors the other way."""
        return 1e-2 if self.precision == Precision.FP16 else TOLERANCE


_DESKTOP, _NVIDIA = PROFILES["desktop"], PROFILES["nvidia"]
_MATRIX_UNITS = _NVIDIA.with_tensor_cores(*_NVIDIA.optional_mma_shapes)
_PLAIN = {"desktop": Variant(_DESKTOP), "mobile": Variant(PROFILES["mobile"])}
_NARROW = {
    "fp16": Variant(_DESKTOP, precision=Precision.FP16),
    "fp16-matrices": Variant(_MATRIX_UNITS, precision=Precision.FP16, answers_like="fp16"),
    "int8": Variant(_DESKTOP, precision=Precision.INT8),
    "int4": Variant(_DESKTOP, precision=Precision.INT4),
}
# Every case in every precision would make the kit too large to carry.
_IN_EVERY_PRECISION = {"matmul 128x1536x384, weight", "matmul 1x1000x2048, weight", "resnet50", "minilm"}
# The peers run these in fp16, so we do too.
_ALSO_IN_FP16 = {"vit_b16"}


def variants_of(case_name: str) -> dict[str, Variant]:
    if case_name in CHECKS:
        return _PLAIN | ({"dot-product": Variant(_NVIDIA)} if "quantized" in case_name else {})
    narrow = _NARROW if case_name in _IN_EVERY_PRECISION else {}
    if case_name in _ALSO_IN_FP16:
        narrow = {name: variant for name, variant in _NARROW.items() if variant.precision == Precision.FP16}
    return _PLAIN | {"dlight": Variant(_DESKTOP, baseline=True)} | narrow
