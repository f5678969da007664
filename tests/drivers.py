"""Targets that keep the tests quick."""

from dataclasses import replace

from tvm.target import Target

from targets.vulkan.device.profiles import PROFILES

# For a case that is compiled once and run on all drivers.
# The limits of SwiftShader, the least able of the three, and no optional feature.
EVERY_DRIVER = replace(PROFILES["mobile"], name="every software driver", max_shared_bytes=32768)
# Optimizing a fixture's host code takes longer than running it.
QUICK_LLVM = Target({"kind": "llvm", "opt-level": 0})
