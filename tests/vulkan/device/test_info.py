from dataclasses import replace

import pytest
from tvm.target import Target

from targets import vulkan
from targets.vulkan.compiler.target import from_target, to_target
from targets.vulkan.device.info import DeviceClass, Feature, MmaShape
from targets.vulkan.device.profiles import PROFILES
from tests.vulkan.reports import REPORT, describe


@pytest.mark.parametrize("device", [*PROFILES.values(), replace(describe(REPORT), loop_budget=9, cores=3)])
def test_a_target_holds_the_whole_record(device):
    target = to_target(device)
    assert from_target(Target(str(target))) == device
    assert target.attrs["thread_warp_size"] == 1
    assert target.attrs["max_num_threads"] <= device.max_invocations


def test_a_plain_target_has_only_the_features_that_it_states():
    assert from_target(Target("vulkan")).features == set()
    stated = Target({"kind": "vulkan", "supports_float16": True})
    assert from_target(stated).features == {Feature.FLOAT16}


@pytest.mark.parametrize(("independence", "offered"), [(0, False), (1, True), (2, False)])
def test_fp16_rounding_is_offered_only_if_it_can_be_set_alone(independence, offered):
    features = describe(REPORT | {"roundingModeIndependence": independence}).features
    assert (Feature.ROUND_TO_EVEN16 in features) == offered
    assert Feature.ROUND_TO_EVEN in features
    assert Feature.ROUND_TO_EVEN not in describe(REPORT | {"shaderRoundingModeRTEFloat64": 0}).features


@pytest.mark.parametrize("name", ["shaderSMCount", "activeComputeUnitCount", "shaderCoreCount"])
def test_each_vendors_core_count_is_read(name):
    assert describe(REPORT | {name: 84}).cores == 84
    assert describe(REPORT).cores is None


def test_tensor_core_shapes_come_with_their_types():
    device = describe(REPORT)
    assert device.mma_shapes[1:] == (MmaShape(16, 8, 16), MmaShape(16, 16, 32, "int8", "int8", "int32"))
    assert device.to_json()["matrix_shapes"] == ((16, 16, 16), (16, 8, 16))
    assert describe(REPORT | {"computeFullSubgroups": 0}).mma_shapes == ()


RDNA3 = {"integerDotProduct4x8BitPackedMixedSignednessAccelerated": 1}


@pytest.mark.parametrize(
    ("report", "is_trusted"),
    [
        pytest.param({"driverID": 1}, False, id="AMD's own on RDNA2"),
        pytest.param({"driverID": 2}, False, id="AMDVLK on RDNA2"),
        pytest.param({"driverID": 1} | RDNA3, True, id="AMD's own on RDNA3"),
        pytest.param({"driverID": 3}, True, id="RADV"),
        pytest.param({"driverID": 5, "minSubgroupSize": 8}, False, id="Intel's own on Alchemist"),
        pytest.param({"driverID": 6, "minSubgroupSize": 8}, False, id="Mesa on Alchemist"),
        pytest.param({"driverID": 6, "minSubgroupSize": 16}, True, id="Mesa on Xe2"),
        pytest.param({"driverID": 8}, False, id="Adreno"),
    ],
)
def test_tensor_cores_are_left_alone_where_drivers_misreport_them(report, is_trusted):
    device = describe(REPORT | report)
    assert (Feature.COOPERATIVE_MATRIX in device.features) == bool(device.mma_shapes) == is_trusted


@pytest.mark.parametrize(
    ("kind", "vendor", "expected"),
    [(2, 1, "desktop"), (1, 0x8086, "desktop"), (1, 0x5143, "mobile"), (4, 0x8086, "cpu")],
)
def test_device_classes(kind, vendor, expected):
    assert describe(REPORT | {"deviceType": kind, "vendorID": vendor}).device_class == DeviceClass(expected)


@pytest.mark.parametrize(
    ("name", "version", "budget"),
    [("llvmpipe", "Mesa 22.3.6", 65535), ("llvmpipe", "Mesa 26.2.3", None), ("radv", "Mesa 22.3.6", None)],
)
def test_only_old_lavapipe_has_a_loop_budget_and_loses_int64(name, version, budget):
    device = describe(REPORT | {"driverName": name, "driverInfo": version})
    assert (device.loop_budget, Feature.INT64 in device.features) == (budget, budget is None)


@pytest.mark.parametrize(("version", "expected"), [("Mesa 22.3.6", "mobile"), ("Mesa 26.2.3", "cpu")])
def test_old_lavapipe_takes_the_mobile_configs(version, expected):
    device = describe(REPORT | {"deviceType": 4, "driverName": "llvmpipe", "driverInfo": version})
    assert device.device_class == DeviceClass(expected)


def test_an_unknown_profile_lists_the_known_ones():
    with pytest.raises(vulkan.InputError, match="minimum, mobile, desktop"):
        vulkan.target("laptop")


@pytest.mark.device
@pytest.mark.parametrize("index", [-1, 99])
def test_an_unknown_index_lists_the_devices(index):
    with pytest.raises(vulkan.DeviceError, match=f"no Vulkan device {index}. .* 0: "):
        vulkan.target(index)
