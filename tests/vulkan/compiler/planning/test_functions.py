"""Each distinct function is built once, and it makes no difference where."""

import pickle
import sys
from dataclasses import replace

import numpy as np
import pytest
from tvm import relax
from tvm.relax import op

from targets.vulkan.compiler import driver
from targets.vulkan.compiler.importing import import_model
from targets.vulkan.compiler.planning import functions, workers
from targets.vulkan.compiler.planning.routine import Routine
from targets.vulkan.device.profiles import PROFILES
from targets.vulkan.support import cache
from tests.vulkan.graphs import assert_matches, compile_graph, emitted_kernels, make_module, random, softmax

SCALES = [2.0, 2.0, 3.0, 2.0]


def layers(x):
    for scale in SCALES:
        x = op.nn.softmax(x) * relax.const(scale, "float32")
    return op.cumsum(x, 1)


def compiled(device=PROFILES["mobile"]):
    return driver.compile_plan(import_model(make_module(layers, [(("n", 8), "float32")])), device)[0]


@pytest.fixture
def built(monkeypatch):
    """The names of the functions that this process builds."""
    names, build = [], functions.build_routine
    monkeypatch.setattr(
        functions, "build_routine", lambda name, *rest: names.append(name) or build(name, *rest)
    )
    return names


def test_equal_layers_are_built_once(built):
    plan = compiled()
    assert sum("softmax" in source.name for source in plan.sources) == len(SCALES)
    assert sum("softmax" in name for name in built) == len(set(SCALES))


def test_workers_give_the_same_plan_and_their_kernels_are_observed(monkeypatch):
    alone = compiled()
    monkeypatch.setattr(workers, "_process_count", lambda jobs: 3)
    with emitted_kernels() as kernels:
        assert compiled() == alone
    assert tuple(kernels) == alone.kernels


def test_the_cache_spares_the_functions_that_are_unchanged(built, monkeypatch, tmp_path):
    def softmaxes_built(*device):
        built.clear()
        return compiled(*device), sum("softmax" in name for name in built)

    fresh = compiled()
    monkeypatch.setenv("RELAX_VULKAN_CACHE", str(tmp_path))
    assert softmaxes_built() == (fresh, 2)
    assert softmaxes_built() == (fresh, 0) and not built
    for entry in tmp_path.rglob("*.kernel"):
        entry.write_bytes(entry.read_bytes()[:-1])
    assert softmaxes_built() == (fresh, 2)
    assert softmaxes_built(replace(PROFILES["mobile"], max_push_constant_bytes=256))[1] == 2
    monkeypatch.setattr(sys.modules[__name__], "SCALES", [2.0, float(np.nextafter(np.float32(3), 4))])
    assert softmaxes_built()[1] == 1
    monkeypatch.setattr(functions, "compiler_digest", lambda: b"edited")
    assert softmaxes_built()[1] == 2


def test_the_kernel_cache_is_bounded(monkeypatch, tmp_path):
    monkeypatch.setenv("RELAX_VULKAN_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "KERNEL_CAPACITY", 300)
    cache.write_kernels({cache.kernel_entry_name(bytes(count)): bytes(100) for count in range(5)})
    assert len(list(tmp_path.rglob("*.kernel"))) == 2


@pytest.mark.device
@pytest.mark.one_driver
def test_layers_that_differ_only_in_a_constant_or_in_wiring_stay_apart():
    def network(x, y):
        return op.nn.softmax(op.nn.softmax(layers(x) - y) - op.nn.softmax(y - layers(x))) - op.nn.softmax(
            y - y
        )

    x, y = random(3, 8), random(3, 8, seed=1)
    inner = x
    for scale in SCALES:
        inner = softmax(inner) * scale
    inner = np.cumsum(inner, 1)
    expected = softmax(softmax(inner - y) - softmax(y - inner)) - softmax(y - y)
    assert_matches(compile_graph(network, [x, y], shapes=[("n", 8)] * 2)(x, y), expected)


def test_a_stored_routine_cannot_run_code():
    with pytest.raises(pickle.UnpicklingError, match="no part of a plan"):
        Routine.decode(pickle.dumps(print))
