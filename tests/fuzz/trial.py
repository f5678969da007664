"""What a seed stands for, and the verdict on it."""

import traceback
from dataclasses import replace

import numpy as np

import relax_passes as rp
from targets import vulkan
from targets.vulkan.api.compile_cache import compile_cached
from targets.vulkan.api.loose_plan import LoosePlan
from targets.vulkan.api.model import CompiledModel
from targets.vulkan.device.info import Feature
from targets.vulkan.device.profiles import PROFILES
from targets.vulkan.plan.request import Precision, Request
from tests.frontends.onnx.graphs import differences
from tests.fuzz import onnx_programs, torch_programs
from tests.fuzz.program import NotExportable

SOUND = ("passed", "refused", "not exportable")
_TOLERANCE, _NARROW_TOLERANCE = 2e-4, 3e-2


def settings(seed):
    """The precision, and the profile or None for the device itself."""
    rng = np.random.default_rng([seed, 1])
    precisions = [Precision.FP32] * 4 + list(Precision)
    precision = precisions[rng.integers(len(precisions))]
    profiles = [
        name for name in PROFILES if name not in ("minimum", "mobile") or not precision.multiplies_halves
    ]
    return precision, str(rng.choice(profiles)) if rng.random() < 0.7 else None


def program_of(seed):
    return (torch_programs if seed % 2 else onnx_programs).draw_program(seed, settings(seed)[0])


def _device(profile):
    """The profile, as far as the device at hand can run what is built for it. Programs may need float64."""
    local = vulkan.devices()[0]
    if profile is None:
        return local
    wanted = PROFILES[profile]
    return replace(
        wanted,
        features=(wanted.features | {Feature.FLOAT64}) & local.features,
        subgroup_size=min(wanted.subgroup_size, local.subgroup_size),
        max_shared_bytes=min(wanted.max_shared_bytes, local.max_shared_bytes),
        max_storage_buffer_bytes=min(wanted.max_storage_buffer_bytes, local.max_storage_buffer_bytes),
        optional_mma_shapes=local.mma_shapes[:1] if wanted.optional_mma_shapes else (),
    )


def verdict(seed, program=None):
    """One of `SOUND`, "wrong", "internal" and "crashed", and the reason."""
    program, (precision, profile) = program or program_of(seed), settings(seed)
    tolerance = _NARROW_TOLERANCE if program.has_halves or precision != Precision.FP32 else _TOLERANCE

    def compile(source):
        request, device = Request(source, precision=precision), _device(profile)
        file = compile_cached(request, device)
        return CompiledModel.opened(file, 0, LoosePlan(file, request, device))

    try:
        run = program.build(compile)
    except NotExportable as error:
        return "not exportable", str(error)
    except Exception as error:
        return _failure(error, "compiling")
    outcome = "passed", ""
    for call in program.calls:
        try:
            results = run(call.inputs)
        except Exception as error:
            if (outcome := _failure(error, call.about))[0] not in SOUND:
                break
            continue
        for number, (actual, (expected, is_exact)) in enumerate(zip(results, call.expected, strict=True)):
            name = f"output {number}"
            for found in differences(
                {name: np.asarray(actual)}, {name: expected}, 0 if is_exact else tolerance
            ):
                return "wrong", f"{call.about}: {found}"
    return outcome


def _failure(error, stage):
    error = getattr(error, "inner_exception", error)  # torch.compile wraps what a back end raises
    if isinstance(error, rp.errors.InternalError | vulkan.errors.InternalError):
        return "internal", f"{stage}: {error}"
    if isinstance(error, rp.Error | vulkan.Error):
        return "refused", f"{stage}: {error}"
    return "crashed", f"{stage}: {''.join(traceback.format_exception(error, limit=-2))}"
