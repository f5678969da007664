import errno
import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from tvm.relax import op

from targets import vulkan
from targets.vulkan.compiler.fusion.choices import config_for
from targets.vulkan.compiler.kernels.gemm.config import GemmConfig
from targets.vulkan.compiler.kernels.matmul import Matmul
from targets.vulkan.compiler.kernels.winograd import Winograd
from targets.vulkan.device import records
from targets.vulkan.device.info import DeviceClass, DeviceInfo
from targets.vulkan.device.profiles import PROFILES
from targets.vulkan.plan.request import Precision
from targets.vulkan.support.measure import relative_error
from targets.vulkan.tools.tuning import search
from targets.vulkan.tools.tuning.subjects import subjects_of
from targets.vulkan.tools.tuning.trial import Trial
from tests.processes import run_script
from tests.vulkan.graphs import assert_matches, compile_graph, device_as, make_module, random

device = pytest.mark.device


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RELAX_VULKAN_TUNING", str(tmp_path))


def module_of(function, *shapes):
    return make_module(function, [(shape, "float32") for shape in shapes])


SOFTMAX = module_of(op.nn.softmax, (6, 40))


def test_records_are_kept_by_device_and_driver():
    one = DeviceInfo(name="a GPU", driver="1.0")
    records.store(one, {"first": {"rows": 1}})
    records.store(one, {"second": {"rows": 2}})
    assert records.load(one) == {"first": {"rows": 1}, "second": {"rows": 2}}
    assert records.load(replace(one, driver="2.0")) == {}


def test_processes_that_store_at_once_lose_nothing(tmp_path):
    script = """
        from concurrent.futures import ProcessPoolExecutor
        from targets.vulkan.device.info import DeviceInfo
        from targets.vulkan.device import records

        def store(number):
            records.store(DeviceInfo(), {f"kernel {number}": {"rows": number}})

        if __name__ == "__main__":
            with ProcessPoolExecutor(4) as pool:
                list(pool.map(store, range(60)))
    """
    run_script(script, folder=tmp_path)
    assert records.load(DeviceInfo()) == {f"kernel {number}": {"rows": number} for number in range(60)}


def test_records_that_cannot_be_read_are_not_overwritten(monkeypatch):
    def refuse(path):
        raise PermissionError(errno.EACCES, "Permission denied")

    records.store(DeviceInfo(), {"first": {"rows": 1}})
    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", refuse)
        with pytest.warns(UserWarning, match="Permission denied"):
            assert records.load(DeviceInfo()) == {}
        with pytest.raises(vulkan.InputError, match="Permission denied"):
            records.store(DeviceInfo(), {"second": {"rows": 2}})
    assert records.load(DeviceInfo()) == {"first": {"rows": 1}}


def recorded(module, info, precision=Precision.FP32):
    """The config of the module's last kernel."""
    subject = subjects_of(module, info, precision)[-1]
    return config_for(subject.kernel, subject.scenario, records.load(info))


def test_format_1_migrates_to_the_nearest_configs_and_survives_a_store():
    info = PROFILES["nvidia"].with_tensor_cores(*PROFILES["nvidia"].optional_mma_shapes)
    text = Path(__file__).with_name("format1.json").read_text()
    records.path_for(info).write_text(text)
    records.store(info, {"new": {"rows": 1}})
    assert json.loads(records.path_for(info).read_text())["version"] == 2
    assert records.load(info).keys() == {"new", *json.loads(text)["configs"]}

    softmax = recorded(SOFTMAX, info)
    assert (softmax.rows, softmax.threads_per_row) == (2, 32)
    linear = make_module(op.matmul, [((256, 2048), "float32"), ((2048, 512), "float32")], num_input=1)
    # In format 1, quantized weights shared the record of float32 ones.
    for precision in (Precision.FP32, Precision.INT4):
        assert recorded(linear, info, precision) == GemmConfig(128, 32, 16, 16, 8, stages=1, split_k=2)
    halves = recorded(linear, info, Precision.FP16)
    assert (halves.block_m, halves.block_n, halves.block_k, halves.mma[:3]) == (64, 64, 32, (16, 16, 16))
    gemv = recorded(module_of(op.matmul, (1, 2048), (2048, 512)), info)
    assert (gemv.block_n, gemv.workers_k, gemv.stages) == (32, 16, 0)
    attention = recorded(module_of(lambda q: op.nn.attention(q, q, q), (1, 128, 2, 32)), info)
    assert (attention.block_q, attention.block_k, attention.staged) == (16, 32, True)


@pytest.mark.parametrize(
    "text", ["", "{", "[]", '{"version": 1, "configs": {"a": 3}}', pytest.param("[" * 10**5, id="deep")]
)
def test_damaged_records_are_rebuilt(text):
    records.path_for(DeviceInfo()).write_text(text)
    with pytest.warns(UserWarning, match="damaged"):
        records.store(DeviceInfo(), {"a": {"rows": 1}})
    assert records.load(DeviceInfo()) == {"a": {"rows": 1}}


def test_newer_records_are_refused_and_kept():
    path = records.path_for(DeviceInfo())
    path.write_text('{"version": 3}')
    with pytest.raises(vulkan.Error, match="format 3"):
        records.store(DeviceInfo(), {})
    assert json.loads(path.read_text()) == {"version": 3}


def test_config_that_the_family_does_not_offer_is_ignored():
    (subject,) = subjects_of(SOFTMAX, DeviceInfo())
    records.store(DeviceInfo(), {subject.signature: {"rows": 1, "threads_per_row": 3}})
    assert recorded(SOFTMAX, DeviceInfo()) == subject.configs[0]


def test_a_config_for_tensor_cores_is_found_again():
    info = PROFILES["amd"].with_tensor_cores(*PROFILES["amd"].optional_mma_shapes)
    module = make_module(op.matmul, [((256, 256), "float16")] * 2)
    (subject,) = subjects_of(module, info)
    config = [config for config in subject.configs if config.mma][-1]
    records.store(info, {subject.signature: asdict(config)})
    assert recorded(module, info) == config != subject.configs[0]


def test_each_weight_format_has_records_of_its_own():
    module = make_module(op.matmul, [((4, 64), "float32"), ((64, 64), "float32")], num_input=1)
    signatures = {
        subjects_of(module, PROFILES["desktop"], precision)[-1].signature for precision in Precision
    }
    assert len(signatures) == len(Precision)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tune": -1}, "seconds to search"),
        ({"tune": "60"}, "seconds to search"),
        ({"tune": float("nan")}, "seconds to search"),
        ({"tune": 5}, "'mobile' is a profile"),
        ({"typical": {"m": 8}}, "names 'm', .* Those are: n"),
        ({"typical": {"n": 0}}, "whole number from 1"),
        ({"typical": {"n": 2.5}}, "whole number from 1"),
        ({"typical": [8]}, "Pass a dict"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(vulkan.InputError, match=message):
        vulkan.compile(module_of(op.nn.softmax, ("n", 8)), device="mobile", **arguments)


def favour_widest(monkeypatch):
    monkeypatch.setattr(Trial, "seconds", lambda trial: 1 / trial.config.threads_per_row)


@device
@pytest.mark.one_driver
def test_later_compiles_use_the_fastest_config(monkeypatch):
    favour_widest(monkeypatch)
    info = replace(vulkan.devices()[0], max_invocations=64)
    (outcome,) = search.tune(SOFTMAX, info, 0, budget=600)
    assert outcome.after_ms < outcome.before_ms
    model = compile_graph(op.nn.softmax, [random(6, 40)], device=info)
    assert records.load(info)[outcome.signature]["threads_per_row"] == 64
    assert model._plan.kernels[0].workgroup_size == (64, 1, 1)
    assert_matches(model(random(6, 40)).sum(1), [1] * 6)


@device
@pytest.mark.one_driver
@pytest.mark.parametrize("precision", [Precision.FP16, Precision.INT4])
def test_a_compile_at_the_tuned_precision_uses_the_record(precision, monkeypatch):
    config = GemmConfig(3, 32, 8, workers_m=3, workers_n=8)
    configs = Matmul.configs
    monkeypatch.setattr(Matmul, "configs", lambda *given: [configs(*given)[0], config])
    monkeypatch.setattr(Trial, "seconds", lambda trial: 1 if trial.config == config else 2)
    x, weight = random(3, 32), random(32, 8)
    module = make_module(op.matmul, [(x.shape, "float32"), (weight.shape, "float32")], num_input=1)
    search.tune(module, vulkan.devices()[0], 0, budget=600, precision=precision)
    model = compile_graph(op.matmul, [x], [weight], precision=precision)
    assert model._plan.kernels[-1].workgroup_size == (24, 1, 1)
    assert_matches(model(x), x @ weight, 1e-3 if precision == Precision.FP16 else 0.15)


@device
@pytest.mark.one_driver
def test_fast_but_wrong_config_is_rejected_and_gains_survive_an_interruption(monkeypatch):
    favour_widest(monkeypatch)
    run = Trial.__init__

    def faulty(trial, subject, config, *rest):
        if config.threads_per_row == 128:
            raise KeyboardInterrupt
        run(trial, subject, config, *rest)
        trial.result = trial.result * (1.01 if config.threads_per_row == 64 else 1)

    monkeypatch.setattr(Trial, "__init__", faulty)
    with pytest.raises(KeyboardInterrupt):
        search.tune(SOFTMAX, vulkan.devices()[0], 0, budget=600)
    assert [config["threads_per_row"] for config in records.load(vulkan.devices()[0]).values()] == [32]


@device
@pytest.mark.one_driver
def test_compile_tunes_a_symbolic_model_at_its_typical_size_in_the_order_of_the_ranking(monkeypatch):
    configs, timed = Matmul.configs, []
    monkeypatch.setattr(Matmul, "configs", lambda *given: configs(*given)[:3])
    monkeypatch.setattr(Trial, "seconds", lambda trial: timed.append(trial) or 1 / trial.config.block_n)
    module, weight = make_module(op.matmul, [(("n", 8), "float32"), ((8, 48), "float32")], 1), random(8, 48)
    model = vulkan.compile(module, weights=[weight], typical={"n": 24}, tune=600)
    subject = timed[0].subject
    assert list(dict.fromkeys(trial.config for trial in timed)) == subject.configs
    assert {trial.result.shape for trial in timed} == {(24, 48)}
    widest = max(config.block_n for config in subject.configs)
    assert subject.signature.endswith(" at n=24") and widest > subject.configs[0].block_n
    assert records.load(vulkan.devices()[0])[subject.signature]["block_n"] == widest
    assert_matches(model(random(5, 8)), random(5, 8) @ weight)


@device
@pytest.mark.one_driver
def test_the_tuner_chooses_the_algorithm(monkeypatch):
    configs = Matmul.__base__.configs
    monkeypatch.setattr(Matmul.__base__, "configs", lambda *given: configs(*given)[:1])

    def seconds(trial):
        anchor = trial.subject.kernel.anchor
        return 1 if isinstance(anchor, Winograd) and anchor.tile == 2 else 2

    monkeypatch.setattr(Trial, "seconds", seconds)
    x, weight = random(1, 32, 4, 4), random(32, 32, 3, 3)
    module = make_module(op.nn.conv2d, [(x.shape, "float32"), (weight.shape, "float32")], num_input=1)
    assert subjects_of(module, vulkan.devices()[0])[0].kernel.anchor.family == "convolution"
    model = vulkan.compile(module, weights=[weight], tune=600)
    assert "winograd" in model._plan.sources[0].operators
    assert sum(array.size for array in model._weights.values()) == weight.size // 9 * 16
    assert_matches(model(x), torch.conv2d(torch.from_numpy(x), torch.from_numpy(weight)))


FAMILIES = {
    "matmul": module_of(op.matmul, (3, 515), (515, 21)),
    "attention": module_of(lambda q, k: op.nn.attention(q, k, k), (1, 19, 2, 20), (1, 37, 2, 20)),
    "softmax": module_of(op.nn.softmax, (5, 1003)),
    "pooling": module_of(lambda x: op.nn.max_pool2d(x, 3, 2), (1, 3, 19, 17)),
}


@device
@pytest.mark.slow
@pytest.mark.parametrize("device_class", DeviceClass)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_candidate_agrees_with_the_default(family, device_class):
    """The families' own tests hold the defaults to PyTorch."""
    (subject,) = subjects_of(FAMILIES[family], device_as(device_class))
    inputs = subject.sample_inputs()
    expected = Trial(subject, subject.configs[0], 0, inputs).result
    assert np.isfinite(expected).all()
    for config in subject.configs[1:]:
        assert relative_error(Trial(subject, config, 0, inputs).result, expected) < 1e-5, asdict(config)


@device
@pytest.mark.one_driver
def test_a_kernel_that_is_too_large_at_its_typical_sizes_is_left_untuned():
    module = make_module(op.negative, [(("a", "b", "c", "d", "e", "f"), "float32")])
    with pytest.warns(UserWarning, match="negative is not tuned.*`typical`"):
        model = vulkan.compile(module, tune=60)
    assert model(np.ones([1] * 6)).item() == -1


def test_records_stay_where_an_earlier_release_put_them(tmp_path, monkeypatch):
    monkeypatch.delenv("RELAX_VULKAN_TUNING")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    records.store(DeviceInfo(), {"first": {"rows": 1}})
    assert records.path_for(DeviceInfo()).parent == tmp_path / "relax-vulkan" / "tuning"
    monkeypatch.setattr(records.platformdirs, "user_data_path", lambda *_, **__: tmp_path / "Library")
    assert records.load(DeviceInfo()) == {"first": {"rows": 1}}
    assert records.path_for(DeviceInfo(name="another")).parent == tmp_path / "Library" / "tuning"
