"""The ways in which the kit compiles each case."""

from dataclasses import dataclass

from benchmarks.kit.checks import CHECKS
from targets.vulkan.device.info import DeviceInfo
from targets.vulkan.device.profiles import PROFILES
from targets.vulkan.plan.request import Precision
from targets.vulkan.support.measure import TOLERANCE


@dataclass(frozen=True)
class Variant:
    device: DeviceInfo
    baseline: bool = False
    precision: Precision = Precision.FP32

    @property
    def tolerance(self) -> float:
        """The allowed error. Another order of summation rounds some float16 tensors the other way."""
        return 1e-2 if self.precision.multiplies_halves else TOLERANCE


_DESKTOP, _NVIDIA = PROFILES["desktop"], PROFILES["nvidia"]
_PLAIN = {"desktop": Variant(_DESKTOP), "mobile": Variant(PROFILES["mobile"])}
# The variants with float16 products use the device's tensor cores if it has them.
_NARROW = {
    name: Variant(_DESKTOP, precision=Precision(name)) for name in ("fp16", "int8", "int4", "int4-fp16")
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
        narrow = {"fp16": _NARROW["fp16"]}
    return _PLAIN | {"dlight": Variant(_DESKTOP, baseline=True)} | narrow
